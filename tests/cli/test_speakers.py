import gzip
import json

import msgpack
import numpy as np
import pytest

from spkstream.errors import StoreError
from spkstream.store import Recording, Store
from spkstream.store.archive import dump_all, export, read_export

SPEECH = np.random.default_rng(0).integers(-32768, 32768, 8000).astype(np.int16)


@pytest.fixture
def store():
    with Store() as opened:
        for name, watchlist in (("ana", None), ("bo", "fraud"), ("cy", None)):
            recordings = [Recording(SPEECH, 1.0, "hello")]
            opened.enrol(name, recordings, "m", {"s": name.encode()}, expected_revision=None, watchlist=watchlist)
        opened.record_consent("ana", "form 12", actor="clerk")
        yield opened


def test_list_and_show(cli, store):
    page = json.loads(cli("speakers", "list", "--json", "--limit", 1, "--after", "ana").stdout)
    assert ([(s["name"], s["watchlists"]) for s in page["speakers"]], page["more"]) == ([("bo", ["fraud"])], True)
    assert [line.split()[0] for line in cli("speakers", "list").stdout.splitlines()] == ["name", "ana", "bo", "cy"]
    shown = cli("speakers", "show", "ana").stdout
    assert "1.0 s, kept" in shown
    assert "'form 12'" in shown


def test_delete_asks_first(cli, store):
    assert cli("speakers", "delete", "ana", input="").returncode == 2
    assert store.has("ana")
    assert cli("speakers", "delete", "ana", input="y\n").returncode == 0
    again = cli("speakers", "delete", "ana", "--yes")
    assert (again.returncode, store.has("ana")) == (2, False)
    assert "no speaker named 'ana'" in again.stderr


def test_export_and_import_carry_everything_and_overwrite_nothing(cli, store, tmp_path):
    file, target = tmp_path / "voices.export", tmp_path / "other.db"
    assert cli("speakers", "export", file).returncode == 0
    assert file.stat().st_mode & 0o777 == 0o600
    assert "--force" in cli("speakers", "export", file).stderr
    assert "store itself" in cli("speakers", "export", store.path, "--force").stderr
    with Store(target) as other:
        other.enrol("cy", [Recording(None, 9.0)], "m", {}, expected_revision=None)
        assert "'cy' is already enrolled" in cli("speakers", "import", file, "--store", target).stderr
        assert other.count() == 1
        assert "2 speakers" in cli("speakers", "import", file, "--store", target, "--skip-existing").stdout
        assert other.speaker("cy").speech_seconds == 9.0
        assert "3 speakers" in cli("speakers", "import", file, "--store", target, "--replace").stdout
        [recording] = other.recordings("cy")
        assert (recording.samples.tolist(), recording.text) == (SPEECH.tolist(), "hello")
        assert (other.prints("cy", "m"), other.watchlists(), other.count()) == ({"s": b"cy"}, {"fraud": 1}, 3)
        assert other.speaker("bo").created == store.speaker("bo").created
        assert other.speaker("ana").consents == store.speaker("ana").consents != ()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a spkstream export"),
        (lambda data: b"name,speech\n", "not a spkstream export"),
        (lambda data: data[:-3], "damaged"),
        (lambda data: data[:-900] + bytes([data[-900] ^ 1]) + data[-899:], "damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-20]), "cut off"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1] + msgpack.packb({"name": "di"})), "recordings"),
        (lambda data: data + data, "more after its end"),
        (lambda data: gzip.compress(msgpack.packb({"format": "spkstream export", "version": 9})), "format 9"),
    ],
)
def test_a_damaged_export_imports_nobody(store, tmp_path, damage, cause):
    export(store, file := tmp_path / "voices.export", dump_all(store))
    file.write_bytes(damage(file.read_bytes()))
    with Store(tmp_path / "other.db") as other:
        with pytest.raises(StoreError, match=cause):
            other.restore(read_export(file))
        assert other.count() == 0
