import pytest

from spkstream.errors import SettingsError
from spkstream.files import private, replacing
from spkstream.settings import read_toml


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")

    with pytest.raises(KeyError), replacing(path) as file:
        file.write(b"new")
        raise KeyError

    assert [(found.name, found.read_bytes()) for found in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.parametrize(("options", "mode"), [({}, 0o664), ({"opener": private}, 0o600)])
def test_a_replaced_file_keeps_its_permissions_unless_it_is_private(tmp_path, options, mode):
    (path := tmp_path / "file").touch()
    path.chmod(0o664)

    with replacing(path, **options) as file:
        file.write(b"new")

    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


@pytest.mark.parametrize("typed", [r"C:\data\voices.db", r"C:\Users\ana\voices.db"])
def test_a_windows_path_in_toml_is_read_or_explained(tmp_path, typed):
    (path := tmp_path / "a.toml").write_text(f"store = '{typed}'\r\n", "utf-8-sig")
    assert read_toml(path) == {"store": typed}

    path.write_text(f'store = "{typed}"')
    with pytest.raises(SettingsError, match="single quotes"):
        read_toml(path)
