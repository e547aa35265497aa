import ssl

import pytest
import zmq
import zmq.auth

from spkstream.bus.access import digest
from spkstream.bus.settings import read_settings
from spkstream.cli.key_folder import KeyFolder
from spkstream.errors import SettingsError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def keys(tmp_path):
    made = KeyFolder(tmp_path / "keys")
    made.token = made.create(["Voice.Example.com.", "[2001:db8::1]"])
    return made


def test_every_file_is_owner_only_and_none_holds_a_token(keys):
    folder, token = keys.settings.parent, keys.add_token("crm", ["agent", "enroller"])
    own = keys.add_peer("client", "ivr")

    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0}
    assert not [data for data in contents(folder).values() if token.encode() in data or keys.token.encode() in data]
    settings = read_settings(keys.settings)
    assert (settings.tokens["crm"].sha256, settings.tokens["crm"].roles) == (digest(token), ("agent", "enroller"))
    assert (settings.bus_keys, settings.hosts) == (folder, ("voice.example.com", "2001:db8::1"))
    secrets = (zmq.auth.load_certificate(place / "client.key_secret")[1] for place in (folder, own))
    assert {*map(zmq.curve_public, secrets)} == {*zmq.auth.load_certificates(folder / "clients")}
    assert {path.name for path in own.iterdir()} == {"client.key_secret", "gateway.key"}
    names = {name for _, name in ssl._ssl._test_decode_cert(str(settings.tls.certificate))["subjectAltName"]}
    assert {"voice.example.com", "2001:DB8:0:0:0:0:0:1", "localhost", "127.0.0.1"} < names


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda keys: keys.create([]), "never overwritten"),
        (lambda keys: keys.create(["https://a.example:443"]), "not an IP address"),
        (lambda keys: keys.add_token("admin", ["monitor"]), "there is a token named"),
        (lambda keys: keys.add_token("a]\nb", ["monitor"]), "cannot be a name"),
        (lambda keys: keys.add_token("a", ["root"]), "no role 'root'"),
        (lambda keys: keys.add_peer("worker", "worker"), "never overwritten"),
        (lambda keys: keys.add_peer("client", "../a"), "cannot be a name"),
        (lambda keys: KeyFolder(keys.settings.parent / "a").add_token("a", ["agent"]), "first run"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(keys, change, cause):
    before = contents(keys.settings.parent)
    with pytest.raises(SettingsError, match=cause):
        change(keys)
    assert contents(keys.settings.parent) == before
