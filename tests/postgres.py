"""A real PostgreSQL server of a test's own, on loopback. Import the two fixtures into a conftest.py to use them."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.ports import free_port


def programs():
    """The folder of PostgreSQL's server programs, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


class Postgres:
    """As a context manager it starts, and at the end stops and removes its files. `settings` go to the server."""

    def __init__(self, **settings):
        self._driver = pytest.importorskip("psycopg", reason="needs psycopg, from the `postgres` extra")
        self._programs = programs() or pytest.skip("needs PostgreSQL's initdb and postgres programs")
        self.folder = Path(tempfile.mkdtemp(prefix="spkstream-postgres-"))
        self.password, self.process = secrets.token_hex(8), None
        self._settings, self._numbers = {"listen_addresses": "127.0.0.1", **settings}, itertools.count()
        self._as = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self._as |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = free_port()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, database="postgres"):
        return f"postgresql://spkstream:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        return self._driver.connect(url or self.url(), autocommit=True, connect_timeout=5)

    def fresh(self):
        """The URL of a new, empty database."""
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {(name := f'store{next(self._numbers)}')}")
        return self.url(name)

    def start(self):
        """Return when it takes connections. It keeps its port and its data from one start to the next."""
        data, log = self.folder / "data", self.folder / "log"
        if not data.exists():
            (secret := self.folder / "password").write_text(self.password)
            secret.chmod(0o644)
            options = ["--no-sync", "--no-locale", "-E", "UTF8", "-A", "md5", "-U", "spkstream", "--pwfile", secret]
            subprocess.run(
                [self._programs / "initdb", *options, data], check=True, stdout=subprocess.DEVNULL, **self._as
            )
        settings = {"port": self.port, "unix_socket_directories": "", **self._settings}
        command = [self._programs / "postgres", "-D", data, *(f"--{name}={value}" for name, value in settings.items())]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **self._as)
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.connect().close()
            except self._driver.OperationalError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start: {log.read_text()}") from None
                time.sleep(0.03)

    def stop(self, *, crash=False):
        """With `crash` nothing is written first, and the next start recovers from the write-ahead log."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait(60)
            self.process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off") as server:  # Only a power cut could tell.
        yield server


@pytest.fixture
def postgres_url(postgres, tmp_path, monkeypatch):
    """An empty database. This "machine" keeps its search indexes and its deletion log in the test's folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return postgres.fresh()
