"""The sender is a mock, written from Asterisk's source."""

import json
import random
import socket
import struct
import time
import uuid

import numpy as np
import pytest
import soxr

from spkstream.bus.client import Client
from tests.packets import damaged
from tests.serving import pieces, serving, speech, ulaw, wait_for


def message(kind, payload=b""):
    return struct.pack(">BH", kind, len(payload)) + payload


def dial(served, call_id):
    link = socket.create_connection(served.place("audiosocket"), 20)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(message(1, uuid.UUID(call_id).bytes))
    return link


def audio(data, size=320, kind=0x10):
    return b"".join(message(kind, piece) for piece in pieces(data, size))


@pytest.mark.parametrize("size", [320, 160, 333, 65535])
def test_any_messages_cut_anywhere_give_the_llr_of_a_file_and_we_say_nothing(served, call_id, size):
    served.claim(call_id, "john")
    samples = speech("john").tobytes()
    data = audio(samples[:50_000], size) + message(3, b"7") + message(0x10) + audio(samples[50_000:], size)
    with dial(served, call_id) as link:
        for piece in pieces(data, 9001):
            link.sendall(piece)
            time.sleep(0.01)
        link.shutdown(socket.SHUT_WR)
        assert link.recv(1) == b""
    served.assert_as_from_a_file(call_id, "john", speech("john"))


def test_wideband_audio_and_a_late_claim(served, call_id):
    wide = soxr.resample(speech("linda"), 8000, 16000)
    with dial(served, call_id) as link:
        link.sendall(audio(wide.tobytes(), 640, 0x12))
        served.call(call_id, lambda call: call["points"])
        served.claim(call_id, "john")
        link.sendall(message(0))
        served.assert_as_from_a_file(call_id, "john", wide, 16000)


def test_two_minutes_sent_at_once_are_paced_and_not_dropped(served, call_id):
    samples = np.tile(speech("cori", 15), 8)
    served.claim(call_id, "cori")
    with dial(served, call_id) as link:
        link.sendall(audio(samples.tobytes()))
    served.assert_as_from_a_file(call_id, "cori", samples)


def test_a_wrong_label_gets_no_score_and_silence_frees_the_call(served):
    mute, narrow, wide = ids = [str(uuid.uuid4()) for _ in range(3)]
    for each in ids:
        served.claim(each, "john")
    frames = zip(pieces(ulaw("john", 2), 160), pieces(np.repeat(speech("john"), 2).tobytes(), 640), strict=False)
    with dial(served, mute) as silent, dial(served, narrow) as first, dial(served, wide) as second:
        started = time.monotonic()
        for number, (one, two) in enumerate(frames):
            time.sleep(max(started + number / 50 - time.monotonic(), 0))
            first.sendall(message(0x10, one))
            second.sendall(message(0x10, two))
        results = [(call["reason"], call["llr"]) for call in map(served.call, ids)]
        assert results == [("no audio", None), ("unreadable audio", None), ("unreadable audio", None)]
        assert silent.recv(1) == b""
        first.setblocking(False)
        with pytest.raises(BlockingIOError):  # The phone call is not ended.
            first.recv(1)
    assert served.logged("c(slin)")


def test_garbage_costs_only_its_own_connection(served, call_id):
    chance, samples = random.Random(2), speech("john").tobytes()
    served.claim(call_id, "john")
    with dial(served, call_id) as link:
        for piece in pieces(samples, 1600):
            link.sendall(audio(piece))
            with socket.create_connection(served.place("audiosocket")) as noisy:
                noisy.sendall(
                    damaged(message(1, chance.randbytes(16)) + audio(piece, 40, chance.randint(16, 25)), chance)
                )
    served.assert_as_from_a_file(call_id, "john", speech("john"))


def test_the_codec_setting_reads_mislabelled_audio_and_an_overloaded_call_is_not_hung_up(served, tmp_path, call_id):
    settings = f"store = {json.dumps(str(served.engine.store.path))}\ncalls_per_worker = 1\n"
    (config := tmp_path / "a.toml").write_text(settings + "[audiosocket]\nlisten = '127.0.0.1:0'\ncodec = 'ulaw'")
    with serving(config, served.engine) as own, Client(own.addresses["bus"]) as client:
        client.expect(call_id, "john")
        with dial(own, call_id) as link:
            wait_for(lambda: client.connection.status()["calls"])
            with dial(own, surplus := str(uuid.uuid4())) as other:
                assert own.call(surplus)["reason"] == "overloaded"
                other.sendall(audio(bytes(1 << 23), 32000))
            link.sendall(audio(ulaw("john"), 160))
        own.assert_as_from_a_file(call_id, "john", ulaw("john"))
