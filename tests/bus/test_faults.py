"""Whatever goes wrong, a call gets one final result, a failure never accepts, and other calls go on."""

import os
import signal
import threading
import time

import msgpack
import numpy as np
import psutil
import pytest
import zmq

from spkstream.bus import protocol
from spkstream.bus.blocks import Block
from spkstream.bus.client import Client
from spkstream.bus.load import Plan, run_load
from spkstream.bus.worker import Worker
from spkstream.demo_clips import clip
from spkstream.errors import BusError


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def accepted_call(client, speech, name="john"):
    call = client.stream(name)
    updates = call.push(speech["john"])
    wait_for(lambda: updates.extend(call.updates()) or any(update.decision == "accept" for update in updates))
    return call


@pytest.fixture
def raw(endpoint):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(endpoint)
        yield socket


def audio(calls, offsets, payload):
    calls, offsets = np.array(calls, "<u4").tobytes(), np.array(offsets, "<u4").tobytes()
    return protocol.pack("audio", calls=calls, offsets=offsets, payload=payload)


BAD_MESSAGES = [
    ([b""], "bad_message", "msgpack"),
    ([b"\xc1"], "bad_message", "msgpack"),
    ([b"\x91" * 5000], "bad_message", "msgpack"),
    ([protocol.pack("status")[:-2]], "bad_message", "msgpack"),
    ([msgpack.packb([1])], "bad_message", "map"),
    ([b"", protocol.pack("status")], "bad_message", "one frame"),
    ([bytes(protocol.MAX_MESSAGE_BYTES + 1)], "too_large", "1048576"),
    ([msgpack.packb({"v": 2, "type": "status"})], "bad_version", "version 1"),
    ([msgpack.packb({"v": 1, "type": ["open"]})], "bad_message", "type"),
    ([protocol.pack("dance")], "bad_message", "dance"),
    ([protocol.pack("open", call=-1, encoding="ulaw")], "bad_message", "call"),
    ([protocol.pack("open", call=1, encoding="gsm")], "bad_message", "encoding"),
    ([protocol.pack("open", call=1, encoding="ulaw", speeker="john")], "bad_message", "speeker"),
    ([protocol.pack("open", call=0, encoding="ulaw")], "call_in_use", "call 0"),
    ([protocol.pack("claim", call=0, speaker="a\nb")], "refused", "control"),
    ([protocol.pack("finish", call=7)], "unknown_call", "call 7"),
    ([audio([0], [0, 9], b"1234")], "bad_message", "offsets"),
    ([audio([0, 0], [0, 9, 4], b"1234")], "bad_message", "offsets"),
    ([audio([0], [0], b"")], "bad_message", "n + 1"),
    ([audio([2**32 - 1], [0, 4], b"1234")], "unknown_call", "4294967295"),
]


def test_each_bad_message_gets_a_clear_error_and_harms_no_call(engine, raw, speech):
    raw.send(protocol.pack("open", call=0, encoding="s16le", speaker="john"))
    chunks = np.array_split(speech["john"], len(BAD_MESSAGES))
    for (frames, code, cause), chunk in zip(BAD_MESSAGES, chunks, strict=True):
        raw.send(audio([0], [0, chunk.nbytes], chunk.tobytes()))
        raw.send_multipart(frames)
        while (reply := msgpack.unpackb(raw.recv()))["type"] != "error":
            pass
        assert (reply["code"], cause in reply["message"]) == (code, True), reply
    raw.send(protocol.pack("finish", call=0))
    while not (reply := msgpack.unpackb(raw.recv())).get("final"):
        pass
    assert reply["llr"] == pytest.approx(engine.verify("john", speech["john"], sample_rate=8000).llr, abs=1e-3)


def test_a_client_that_does_not_read_stalls_nobody_and_still_gets_its_results(raw, client, speech):
    raw.send(protocol.pack("open", call=0, encoding="ulaw"))
    for _ in range(10_000):
        raw.send(protocol.pack("finish", call=1))
    raw.send(protocol.pack("finish", call=0))
    assert accepted_call(client, speech).finish().decision == "accept"
    replies = [msgpack.unpackb(raw.recv())["type"] for _ in range(10_002)]
    assert replies == ["opened", *["error"] * 10_000, "result"]


def test_deleting_a_speaker_ends_their_calls_even_if_the_name_is_enrolled_again(engine, client, speech):
    engine.enroll("leaver", clip("john", "enrol"))
    doomed, other = accepted_call(client, speech, "leaver"), accepted_call(client, speech)
    engine.store.delete("leaver")
    engine.enroll("leaver", clip("cori", "enrol"))
    wait_for(lambda: client.poll() or doomed.result)
    assert (doomed.result.decision, doomed.result.reason) == ("undecided", "speaker deleted")
    assert other.finish().decision == "accept"


def test_a_stuck_store_does_not_stall_the_audio_loop(engine, speech, monkeypatch):
    release, load = threading.Event(), engine.voiceprint
    monkeypatch.setattr(engine, "voiceprint", lambda name, text: (name == "john" or release.wait(60)) and load(name))
    worker = Worker(engine)
    claimed = worker.work(Block(open=[(10, 0), (11, 1)], claim=[(10, "cori", None), (11, "john", None)])).claimed
    assert (claimed or wait_for(lambda: worker.work(Block()).claimed)) == [(11, True)]
    block = Block(finish=[11])
    block.add_audio(np.array([1]), np.array([0]), np.array([speech["john"].nbytes]), speech["john"].tobytes())
    assert worker.work(block).results[-1][1]["decision"] == "accept"
    release.set()
    assert wait_for(lambda: worker.work(Block()).claimed) == [(10, True)]


def test_the_calls_of_a_killed_or_frozen_worker_go_to_the_spare_and_end_as_they_would_have(
    engine, start_server, speech
):
    expected = engine.verify("john", speech["john"], sample_rate=8000)
    with start_server(spare_workers=1) as endpoint, Client(endpoint) as client:
        call = client.stream("john")
        for restarts, (fault, samples) in enumerate(
            zip((signal.SIGKILL, signal.SIGSTOP), np.array_split(speech["john"], 2), strict=True)
        ):
            [spare] = wait_for(lambda: client.connection.status()["spares"])
            [victim] = client.connection.status()["workers"]
            assert (victim["calls"], victim["restarts"]) == (1, restarts)
            os.kill(victim["pid"], fault)
            call.push(samples)
            wait_for(lambda: not psutil.pid_exists(victim["pid"]))  # noqa: B023
            assert [(w["pid"], w["calls"]) for w in client.connection.status()["workers"]] == [(spare, 1)]
            wait_for(lambda: not client.connection.status()["failover"]["behind"])
        result = call.finish()
    assert (result.decision, result.points) == ("accept", expected.points)
    assert result.llr == pytest.approx(expected.llr, abs=1e-3)


def test_overload_idleness_and_shutdown_each_give_a_final_result(start_server, speech):
    with start_server(calls_per_worker=2, idle_seconds=1.5) as endpoint:
        assert run_load(endpoint, Plan(calls=5, seconds=0.2, ramp=0))["lost_by_reason"] == {"overloaded": 3}
        client = Client(endpoint)
        calls = [client.stream("john") for _ in range(3)]
        wait_for(lambda: client.poll() or all(call.result for call in calls))
        assert [call.result.reason for call in calls] == ["no audio", "no audio", "overloaded"]
        last = accepted_call(client, speech)
    with client:
        assert last.finish().decision == "accept"


def test_a_killed_gateway_leaves_no_worker_even_a_frozen_one_and_its_calls_end_undecided(start_server, speech):
    with start_server() as endpoint, Client(endpoint) as client:
        call = accepted_call(client, speech)
        worker = psutil.Process(client.connection.status()["workers"][0]["pid"])
        worker.suspend()
        worker.parent().kill()
        assert (call.finish().decision, call.result.reason) == ("undecided", "server lost")
        wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_server_that_cannot_start_says_why(start_server, tmp_path):
    with pytest.raises(BusError, match="no-such-model"), start_server(model=tmp_path / "no-such-model"):
        pass


def test_a_client_with_no_server_says_so(tmp_path):
    with pytest.raises(BusError, match="no answer"):
        Client(f"ipc://{tmp_path}/bus", timeout=0.1)
