from ipaddress import ip_network
from pathlib import Path
from xml.etree import ElementTree

import pytest
import zmq

from spkstream.bus.address import bus_endpoint, check_exposure
from spkstream.bus.settings import ServerSettings, read_settings
from spkstream.bus.sockets import listen
from spkstream.errors import BusError, SettingsError

ROOT = Path(__file__).parents[2]


def test_a_file_saved_on_windows_is_read_and_options_override_it(tmp_path):
    file = tmp_path / "server.toml"
    text = 'store = "voices.db"\r\nworkers = 3\r\nidle_seconds = 9\r\n[policy]\r\nfalse_accept_rate = 0.02\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    settings = read_settings(file, workers=5, store=None, policy={"scorers": ["gmm-ubm"], "false_accept_rate": None})
    assert (settings.store, settings.workers, settings.idle_seconds) == (str(tmp_path / "voices.db"), 5, 9)
    assert (settings.policy.false_accept_rate, settings.policy.scorers) == (0.02, ("gmm-ubm",))


def test_every_path_starts_at_the_folder_of_the_file(tmp_path):
    (file := tmp_path / "server.toml").write_text(
        'bus_keys = "keys"\nmodel = "/models/a"\nshadow = {model = "~/b"}\ntls = {certificate = "c", key = "../k"}'
    )
    settings = read_settings(file)
    assert (settings.bus_keys, settings.model) == (tmp_path / "keys", Path("/models/a"))
    assert (settings.shadow.model, settings.tls.key) == (Path.home() / "b", tmp_path / "../k")
    assert read_settings(file, bus_keys=Path("typed")).bus_keys == Path("typed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("wokers = 2", "wokers"),
        ("workers = 0", "workers"),
        ("workers = two", "line 1"),
        ("tick_ms = nan", "tick_ms"),
        ('allow = ["10.0.0.1/8"]', "allow"),
        ("policy = 3", "policy"),
        ("[policy]\nfalse_accept_rate = 2", "policy.false_accept_rate"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (file := tmp_path / "server.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"server.toml.*{cause}"):
        read_settings(file)


def test_the_example_file_is_valid_and_every_setting_is_documented():
    assert read_settings(ROOT / "deploy" / "spkstream.toml").workers == 2
    manual = (ROOT / "docs" / "server.md").read_text()
    assert [name for name in ServerSettings.model_fields if f"| `{name}`" not in manual] == []


def test_the_phone_system_snippets_are_well_formed_and_twilio_needs_its_token():
    folder = ROOT / "deploy" / "phone-systems"
    assert read_settings(folder / "siprec.toml").siprec.speaker_from == "caller"
    with pytest.raises(SettingsError, match=r"^\S+ websocket\.twilio_auth_token[^;]*$"):
        read_settings(folder / "twilio.toml")
    url = ElementTree.parse(folder / "twilio.xml").find("Start/Stream").get("url")
    assert f'twilio_url = "{url}"' in (folder / "twilio.toml").read_text()
    assert "/pcm?rate=8000&id=" in ElementTree.parse(folder / "freeswitch.xml").find(".//action").get("data")


def test_endpoints_as_people_type_them():
    assert {bus_endpoint(text) for text in ("localhost:9", " TCP://127.0.0.1:9")} == {"tcp://127.0.0.1:9"}
    for text in ("8571", "tcp://127.0.0.1", "127.0.0.1:99999", "http://127.0.0.1:9", "ipc://@abstract"):
        with pytest.raises(SettingsError):
            bus_endpoint(text)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "*:1", "[::]:1", "192.0.2.1:1"])
def test_only_loopback_needs_no_allow_list(address):
    with pytest.raises(SettingsError, match="--allow"):
        check_exposure(address, [])
    check_exposure(address, [ip_network("192.0.2.0/24")])


@pytest.mark.parametrize(("network", "heard"), [("127.0.0.0/24", True), ("127.0.0.2/32", False)])
def test_the_bus_hears_only_listed_addresses(network, heard):
    with (
        zmq.Context() as context,
        listen(context, "127.0.0.1:0", [ip_network(network)]) as server,
        context.socket(zmq.DEALER) as client,
    ):
        client.linger = 0
        client.connect(server.last_endpoint.decode())
        client.send(b"hello")
        assert bool(server.poll(10_000 if heard else 300)) == heard


def test_a_socket_path_is_private_and_is_never_taken_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").write_text("mine")
    with zmq.Context() as context, listen(context, "ipc://bus"):
        assert Path("bus").stat().st_mode & 0o777 == 0o600
        for endpoint, cause in (("ipc://bus", "another server"), ("ipc://notes", "not a socket")):
            with pytest.raises(BusError, match=cause), listen(context, endpoint):
                pass
        assert Path("bus").is_socket()
    assert (Path("bus").exists(), Path("notes").read_text()) == (False, "mine")
