"""The commands for backups, the audit log, retention and encryption, run in this process to keep them quick."""

import json
import sys

import pytest

from spkstream.cli.main import main
from spkstream.store import Store
from spkstream.store.backup import back_up
from tests.store.helpers import all_bytes, enrol, names


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, status=0, warned=False):
        monkeypatch.setattr(sys, "argv", ["spkstream", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert (exit.value.code or 0) == status, printed.err
        return printed.err if status or warned else printed.out

    with Store() as store:
        for name in "ana", "bo":
            enrol(store, name)
    return run


def test_back_up_delete_and_restore(run, tmp_path):
    assert "2 speakers" in run("backup", file := tmp_path / "backup")
    assert "--force" in run("backup", file, status=2)
    assert "new and empty" in run("backup", file, "--force", "--store", tmp_path / "mistyped.db", status=2)
    assert "for `spkstream restore`" in run("speakers", "import", file, status=2)
    proof = run("speakers", "delete", "ana", "--yes").split("`")[1].split()[1:]

    entries = [json.loads(line) for line in run(*proof, "--json").splitlines()]
    assert [(entry["action"], entry["speaker"]) for entry in entries] == [("delete", None), ("enroll", None)]
    assert "Left out 1: deleted since" in run("restore", file, "--store", tmp_path / "other.db")
    with Store(tmp_path / "other.db") as other:
        assert names(other) == ["bo"]


def test_audit_filters(run):
    assert [line.split()[4] for line in run("audit", "--since", "2020-01-01").splitlines()] == ["bo", "ana"]
    assert run("audit", "--until", "2020-01-01T09:00+01:00") == ""
    assert len(run("audit", "--limit", 1).splitlines()) == len(run("audit", "--speaker", "bo").splitlines()) == 1
    assert run("audit", "--action", "Enroll") == run("audit")
    assert "'accepted' is not one of" in run("audit", "--decision", "accepted", status=2)
    assert "not a time" in run("audit", "--since", "1/2/2027", status=2)
    assert "there are enroll" in run("audit", "--action", "enrolled", status=2)


def test_a_period_that_would_erase_anyone_is_confirmed_first(run, wait_days, monkeypatch):
    wait_days(10)
    run("store", "set", "--speaker-days", 30, "--require-consent")
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)

    assert "--yes" in run("store", "set", "--speaker-days", 3, status=2)
    assert "Erased 0 speakers, 2 recordings" in run("store", "set", "--speech-days", 3, "--yes")
    run("store", "set", "--speech-days", "forever")
    shown = json.loads(run("store", "show", "--json"))
    assert [shown[name] for name in ("speakers", "speaker_days", "speech_days", "require_consent")] == [
        2,
        30,
        None,
        True,
    ]


def test_one_command_encrypts_and_one_rotates(run, key, tmp_path, monkeypatch):
    monkeypatch.setenv("SPKSTREAM_STORE_KEY", str(key))
    assert "store encrypt" in run("speakers", "list", status=2)
    run("store", "encrypt", key)
    assert "store itself" in run("backup", key, "--force", status=2)

    made = run("store", "encrypt", new := tmp_path / "new.key")

    assert "Made the key" in made
    assert "is not the key" in run("speakers", "list", status=2)
    with Store(None, new) as store:
        assert store.prints("ana", "m1") == {"s": b"print"}


def test_an_encrypted_backup_is_not_restored_in_the_clear_unawares(run, key, tmp_path):
    with Store() as store:
        enrol(store, "cy", text="a secret phrase")
        store.encrypt(key)
        back_up(store, file := tmp_path / "backup")
    with Store(used := tmp_path / "used.db") as store:
        enrol(store, "di")
    (fresh := tmp_path / "fresh").mkdir()

    assert "encrypted too" in run("restore", file, "--key", key, "--store", fresh / "voices.db", warned=True)
    assert "is not encrypted" in run("restore", file, "--key", key, "--store", used, warned=True)

    assert b"a secret phrase" not in all_bytes(fresh)
    with Store(fresh / "voices.db", key) as store:
        assert store.recordings("cy")[0].text == "a secret phrase"
