"""Two `spkstream gateway` commands and their workers, over TCP with keys. All of it is on loopback."""

import shutil
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
import zmq
import zmq.auth

from spkstream import Engine
from spkstream.bus import dial as dialling
from spkstream.bus.blocks import Block, Hello, Refusal, Report
from spkstream.bus.client import Client
from spkstream.bus.dial import Dial, Dialler
from spkstream.bus.keys import Credentials
from spkstream.bus.settings import read_settings
from spkstream.bus.terms import read_terms, store_id
from spkstream.demo_clips import clip
from spkstream.errors import BusError, SettingsError
from tests.bus.proxy import Proxy
from tests.ports import free_port
from tests.serving import Served, start, wait_for


def make_keys(folder):
    for role in "client", "worker":
        (folder / f"{role}s").mkdir(parents=True)
        shutil.move(zmq.auth.create_certificates(folder, role)[0], folder / f"{role}s")
    zmq.auth.create_certificates(folder, "gateway")
    return folder


@pytest.fixture(scope="module")
def site(engine, tmp_path_factory):
    """One worker serves both gateways: the first through a proxy."""
    folder, ports = tmp_path_factory.mktemp("site"), [free_port(), free_port()]
    (config := folder / "site.toml").write_text(f"""
        store = "voices.db"
        bus_keys = "keys"
        bus = "127.0.0.1:0"
        http = "127.0.0.1:0"
        peers = ["localhost:{ports[0]}", "localhost:{ports[1]}"]
        tick_ms = 5
        workers = 1
        failed_attempts = 2
        drain_seconds = 1
    """)
    with ExitStack() as stack:
        own = stack.enter_context(Engine(folder / "voices.db", engine.model))
        own.store.restore(map(engine.store.dump, ["john", "linda"]))
        keys, proxy = make_keys(folder / "keys"), stack.enter_context(closing(Proxy(("127.0.0.1", ports[0]))))

        def launch(command, *options):
            process = stack.enter_context(start(command, "--config", config, *options))
            stack.callback(process.kill)
            return process

        def launch_gateway(number):
            return launch("gateway", "--worker-bus", f"127.0.0.1:{ports[number]}")

        gateways = [Served(process, own) for process in [launch_gateway(0), launch_gateway(1)]]
        options = "--gateway", proxy.address, "--gateway", f"127.0.0.1:{ports[1]}", "--http", "127.0.0.1:0"
        worker = Served(launch("worker", *options), own)
        clients = [stack.enter_context(Client(g.addresses["bus"], keys=keys, timeout=30)) for g in gateways]
        wait_for(lambda: all(len(client.connection.status()["peers"]) == 1 for client in clients))
        yield SimpleNamespace(**locals())
        assert not [line for served in (*gateways, worker) for line in served.logged("Traceback")]


@contextmanager
def posing(site, keys=None, role="worker", store=None, **terms):
    """The test in a worker's place at the second gateway. It gives the connection, which is down if it was refused."""
    with zmq.Context() as context:
        dial = Dial(context, f"tcp://127.0.0.1:{site.ports[1]}", keys and Credentials.read(keys, role))
        with closing(dial):
            wait_for(lambda: dial.changed() or "closed the connection" in dial.fault)
            dial.send(Hello("elsewhere", 1, read_terms(read_settings()) | terms, store or store_id(site.own.store)))
            yield dial


def assert_as_from_a_file(site, call, samples):
    expected, result = site.own.verify("john", samples, sample_rate=8000, audit=False), call.finish()
    assert (result.decision, result.llr) == ("accept", pytest.approx(expected.llr, abs=1e-3))


def test_any_gateway_takes_a_claim_or_a_query_for_any_call(site, speech):
    here, client = site.gateways[0], site.clients[1]
    assert here.ask("GET", "/v1/calls/early")[0] == 404
    assert here.claim("early", "john")["state"] == "expected"
    early, late = client.stream(call_id="early"), client.stream(call_id="late")
    for call in early, late:
        call.push(speech["john"])
    assert here.ask("PUT", "/v1/calls/late/claim", {"speaker": "nobody"})[0] == 404
    assert here.claim("late", "john")["state"] == "live"
    here.call("late", lambda call: call["decision"] == "accept")
    assert here.ask("DELETE", "/v1/calls/late")[0] == 204
    assert_as_from_a_file(site, early, speech["john"])
    assert [here.call(name)["llr"] for name in ("early", "late")] == pytest.approx([early.result.llr] * 2, abs=1e-3)
    assert here.ask("PUT", "/v1/calls/early/claim", {"speaker": "john"})[0] == 409


def test_a_deletion_at_one_gateway_ends_calls_and_claims_at_the_other(site):
    site.own.enroll("leaver", clip("cori", "enrol"))
    call = site.clients[1].stream("leaver")
    site.gateways[1].claim("never", "leaver")
    assert site.gateways[0].ask("DELETE", "/v1/speakers/leaver")[0] in (200, 204)
    wait_for(lambda: site.clients[1].poll() or call.result)
    assert call.result.reason == "speaker deleted"
    wait_for(lambda: site.gateways[1].ask("GET", "/v1/calls/never")[0] == 404)


def test_failed_attempts_are_logged_and_count_across_gateways(site, speech):
    for client in site.clients:
        (call := client.stream("linda")).push(speech["cori"])
        assert call.finish().decision == "reject"
        wait_for(lambda: site.own.store.audit(call=call.id))
    assert site.clients[0].stream("linda").finish().reason == "too many attempts"


def test_a_cut_link_is_a_failover_and_a_restored_one_brings_nothing_stale(site, speech):
    cut, other = (client.stream("john") for client in site.clients)
    updates = cut.push(speech["john"][:30_000])
    wait_for(lambda: updates.extend(cut.updates()) or updates)
    site.proxy.cut()
    updates += cut.push(speech["john"][30_000:60_000])
    other.push(speech["john"])
    assert_as_from_a_file(site, other, speech["john"])
    wait_for(lambda: site.clients[0].connection.status()["failover"]["stranded"])
    assert site.gateways[0].ask("GET", "/readyz")[0] == 503
    site.proxy.restore()
    updates += cut.push(speech["john"][60_000:])  # Not sooner: a sender that far ahead waits for its worker.
    assert_as_from_a_file(site, cut, speech["john"])
    assert [update.points for update in updates + cut.updates()] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("difference", "cause"),
    [
        ({"model": "0123"}, "model is 0123 on the worker"),
        ({"policy.false_accept_rate": 0.2}, "policy.false_accept_rate is 0.2 on the worker and 0.01 on the gateway"),
        ({"store": "other"}, "store is other on the worker"),
    ],
)
def test_a_worker_on_other_terms_is_refused_by_name(site, difference, cause):
    with posing(site, site.keys, **difference) as dial:
        refusal = wait_for(dial.receive)
        assert isinstance(refusal, Refusal) and cause in refusal.cause
        listed = site.gateways[1].ask("GET", "/v1/workers")[1]["workers"][-1]
        assert (listed["ready"], listed["refusal"]) == (False, refusal.cause)


def test_a_worker_that_is_only_busy_is_not_lost(site):
    with posing(site, site.keys) as dial:
        assert isinstance(wait_for(dial.receive), Block)
        time.sleep(2.2)
        dial.send(Report(leaving=True))
        assert isinstance(wait_for(dial.receive), Block)


def test_only_listed_keys_get_in_and_each_only_in_its_own_role(site, tmp_path, cli):
    stranger, bus = make_keys(tmp_path), site.gateways[1].addresses["bus"]
    shutil.copy(site.keys / "gateway.key", stranger)
    for keys, role in (None, "worker"), (stranger, "worker"), (site.keys, "client"):
        with posing(site, keys, role) as dial:
            assert not dial.up
    for keys in None, stranger:
        with pytest.raises(BusError, match=r"closed the connection.*keys"):
            Client(bus, keys=keys)
    shutil.copy(stranger / "clients" / "client.key", site.keys / "clients" / "new.key")
    assert cli("call", "john", clip("john", "call"), "--bus", bus, "--bus-keys", stranger, "--fast").returncode == 0
    (stranger / "client.key_secret").write_text("nonsense")
    with pytest.raises(SettingsError, match=r"client\.key_secret is not a ZeroMQ certificate"):
        Client(bus, keys=stranger)


def test_a_name_stands_for_all_its_addresses_as_they_change(monkeypatch):
    def look_up(host, port, **_):
        return [(socket.AF_INET, 0, 0, "", (address, port)) for address in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(dialling, "_RESOLVE_SECONDS", 0.01)
    addresses = []
    with zmq.Context() as context, closing(Dialler(context, ["gateways:9"], None, "worker")) as dialler:
        for addresses in ["127.0.0.1", "127.0.0.2"], ["127.0.0.2", "127.0.0.3"]:
            wanted = {f"tcp://{address}:9" for address in addresses}
            assert wait_for(lambda: dialler.update() or {dial.endpoint for dial in dialler} == wanted)  # noqa: B023


def test_a_gateway_that_comes_back_gets_its_worker_and_the_waiting_claims(site, speech):
    site.gateways[1].process.kill()
    site.gateways[1].process.wait()
    wait_for(lambda: not site.clients[0].connection.status()["peers"])
    site.gateways[0].claim("meanwhile", "john")
    site.gateways[1] = Served(site.launch_gateway(1), site.own)
    wait_for(lambda: site.clients[0].connection.status()["peers"])
    site.gateways[1].call("meanwhile", lambda call: call["state"] == "expected")
    with Client(site.gateways[1].addresses["bus"], keys=site.keys, timeout=30) as client:
        (call := client.stream(call_id="meanwhile")).push(speech["john"])
        assert_as_from_a_file(site, call, speech["john"])


def test_a_worker_has_probes_and_on_sigterm_takes_no_calls_and_hands_its_own_back(site):
    worker, client = site.worker, site.clients[0]
    call = client.stream("john")
    assert [worker.ask("GET", path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    wait_for(lambda: b'spkstream_worker_calls{worker="0"} 1.0' in worker.ask("GET", "/metrics")[1])
    lost = client.connection.status()["failover"]["workers_lost"]
    worker.process.terminate()
    wait_for(lambda: not client.connection.status()["ready"])
    assert worker.process.wait(30) == 0
    wait_for(lambda: client.connection.status()["failover"]["stranded"])
    assert (client.connection.status()["failover"]["workers_lost"], call.result) == (lost, None)
