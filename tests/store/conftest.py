import time

import pytest

from spkstream.store import Store
from spkstream.store.keys import create_key
from tests.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return str(tmp_path / "new" / "voices.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def store(location):
    with Store(location) as opened:
        yield opened


@pytest.fixture
def key(tmp_path):
    create_key(tmp_path / "store.key")
    return tmp_path / "store.key"


@pytest.fixture
def wait_days(monkeypatch):
    """Move this process's clock on."""

    def wait(days):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + days * 86400)

    return wait
