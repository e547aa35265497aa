import random
import shutil
import socket
import struct
import subprocess
import time
from collections import Counter

import pytest
import soxr

from spkstream.audio import g711, rtp
from spkstream.audio.payloads import Codecs
from spkstream.bus.address import split_address
from spkstream.bus.call import Claim
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import read_settings
from spkstream.taps import media
from spkstream.taps.datagrams import Datagrams
from spkstream.taps.feed import Feed, Intake
from spkstream.taps.plain_rtp import RtpTap
from tests.packets import damaged, packetise, sdp
from tests.ports import free_port
from tests.serving import speech, ulaw, wait_for

GOODBYE = struct.pack(">BBHI", 0x80, 201, 1, 7) + struct.pack(">BBHI", 0x81, 203, 1, 7)


def bound(host="127.0.0.1"):
    link = socket.socket(type=socket.SOCK_DGRAM)
    link.bind((host, 0))
    return link


def send(link, packets, place, burst=50):
    for number, packet in enumerate(packets):
        link.sendto(packet, place)
        if number % burst == burst - 1:
            time.sleep(0.03)


@pytest.fixture
def sender():
    with bound() as link:
        yield link, f"rtp:127.0.0.1:{link.getsockname()[1]}"


def test_a_late_claim_a_jump_in_the_sequence_and_a_change_of_codec_give_the_llr_of_a_file(served, sender):
    (link, call_id), audio = sender, ulaw("john")
    packets = packetise(audio[:24000])
    packets[70:72] = packets[71], packets[70], packets[70]
    send(link, packets, served.place("rtp"))
    served.call(call_id, lambda call: call["state"] == "live")
    served.claim(call_id, "john")
    linear = g711.ULAW[[*audio[24000:]]].astype(">i2").tobytes()
    rest = packetise(linear, 320, sequence=12676, timestamp=24000 - 4000, kind=10)
    send(link, [*rest, GOODBYE], served.place("rtp"))
    served.assert_as_from_a_file(call_id, "john", audio)


@pytest.mark.parametrize(
    "header",
    [{"ssrc": 8}, {"sequence": 12676, "timestamp": 1 << 30}, {"sequence": 1500, "timestamp": 1 << 30}],
    ids=["a new SSRC", "counters that begin again", "a sequence that looks like loss"],
)
def test_a_ports_next_caller_inherits_neither_claim_nor_accept_nor_audio(served, sender, header):
    (link, call_id), audio = sender, ulaw("cori")
    served.claim(call_id, "john")
    send(link, packetise(ulaw("john")), served.place("rtp"))
    first = served.call(call_id, lambda call: call["decision"] == "accept")

    packets = packetise(audio, **header)
    send(link, packets[:5], served.place("rtp"))
    second = served.call(call_id, lambda call: call["started"] > first["started"])
    assert (second["decision"], second["speaker"], second["llr"]) == ("undecided", None, None)
    [alert] = [alert for alert in served.ask("GET", "/v1/alerts")[1]["alerts"] if alert["id"] == call_id]
    assert (alert["kind"], alert["speaker"], alert["reason"]) == ("withdrawn", "john", "caller changed")

    served.claim(call_id, "cori")
    send(link, [*packets[5:], struct.pack(">BBHI", 0x81, 203, 1, header.get("ssrc", 7))], served.place("rtp"))
    served.assert_as_from_a_file(call_id, "cori", audio)


@pytest.fixture
def tap(sender):
    """A tap on a table with no worker, and a function that plays it packets."""

    def start(**rtp):
        settings = read_settings(workers=1, calls_per_worker=4, rtp={"listen": "127.0.0.1:0", **rtp})
        (table := CallTable(settings)).add_lane("model")
        opened.append(made := RtpTap(intake := Intake(table, settings, Counter())))

        def play(packets):
            for packet in packets:
                sender[0].sendto(packet, split_address(made.addresses["rtp"]))
                made.tick()
            intake.flush()

        return made, table, play

    opened = []
    yield start
    opened[0].close()


def test_an_operator_may_keep_the_call_through_a_new_ssrc(tap):
    _, table, play = tap(new_ssrc="continue")
    play(packetise(ulaw("john", 2)[:8000]) + packetise(ulaw("john", 2)[8000:], sequence=12676, ssrc=8))
    [call] = table.calls()
    assert table.recent_audio(call).tobytes() == g711.to_linear("ulaw", ulaw("john", 2))


def test_two_sources_that_take_turns_end_as_mixed_and_open_no_more_calls(tap, sender):
    _, table, play = tap()
    one, two = packetise(ulaw("john", 2)), packetise(ulaw("cori", 2), ssrc=8)
    play(packet for at in range(0, 100, 5) for packet in one[at : at + 5] + two[at : at + 5])
    assert (table.calls(), table.ledger.ended(sender[1]).last.reason) == ([], "mixed audio")
    assert table.ledger.outcomes.total() <= 3


@pytest.mark.parametrize(("seconds", "waits"), [(9, True), (25, False)])
def test_a_claim_that_came_too_late_does_not_wait_for_the_ports_next_call(tap, sender, seconds, waits):
    made, table, play = tap()
    play([*packetise(ulaw("john", 1)), GOODBYE])
    table.expect(sender[1], Claim("john"))
    for second in range(seconds):
        made.sweep(time.monotonic() + second)
    assert table.ledger.expected(sender[1]) == (Claim("john") if waits else None)


def test_wideband_audio_ends_when_idle_and_garbage_meanwhile_harms_nothing(served, sender):
    (link, call_id), wide, chance = sender, soxr.resample(speech("cori"), 8000, 16000), random.Random(0)
    served.claim(call_id, "cori")
    with bound() as noisy, bound("127.0.0.2") as unlisted:
        send(noisy, [damaged(each, chance) for each in packetise(ulaw("john", 2))], served.place("rtp"))
        send(unlisted, packetise(ulaw("john", 1)), served.place("rtp"))
    send(link, packetise(wide.astype(">i2").tobytes(), 640, 320, kind=118), served.place("rtp"))
    served.assert_as_from_a_file(call_id, "cori", wide, 16000)
    assert served.ask("GET", "/v1/calls?search=127.0.0.2")[1]["calls"] == []


@pytest.mark.parametrize(("tag", "kind", "reason"), [(10, 0, "encrypted media"), (0, 99, "unreadable audio")])
def test_media_that_cannot_be_read_is_refused_by_name(served, sender, tag, kind, reason):
    link, call_id = sender
    send(link, [each + bytes(tag) for each in packetise(ulaw("john", 2), kind=kind)], served.place("rtp"))
    assert (served.call(call_id)["reason"], served.call(call_id)["llr"]) == (reason, None)


@pytest.mark.parametrize("seed", range(12))
def test_the_kernel_takes_what_python_alone_would(seed):
    """Two senders' packets, lost, swapped, copied and damaged, in batches of any size."""
    chance, settings = random.Random(seed), read_settings(workers=1, calls_per_worker=2)
    (table := CallTable(settings)).add_lane("model")
    intake = Intake(table, settings, Counter())
    reader, queues, expected, legs = media.Media(intake, Datagrams(batched=seed % 4 > 0)), {}, {}, {}
    with bound() as inlet, bound() as first, bound() as second:
        inlet.setblocking(False)
        for link, voice in (first, "john"), (second, "cori"):
            packets = packetise(ulaw(voice, 3)) + packetise(ulaw(voice, 2), ssrc=8, kind=8 * (seed % 2))
            for at in chance.sample(range(5, len(packets) - 20), 8):
                one, two = packets[at : at + 2]
                packets[at : at + 2] = chance.choice([[two], [two, one], [one, one, two], [damaged(one, chance), two]])
            leg = legs[link.getsockname()[1]] = reader.add_leg(Codecs(), Feed(intake, "rtp", voice))
            queues[link], expected[leg] = packets, (heard := [])
            stream = rtp.RtpStream(Codecs(), lambda *audio, heard=heard: heard.append(g711.to_linear(*audio)))
            for packet in filter(None, map(rtp.parse_packet, packets)):
                stream.push(packet)
            stream.flush()
        by_python = []
        port = media.Port(inlet, 0, lambda host, number, datagram: by_python.append(1) or legs[number])
        while waiting := [link for link, packets in queues.items() if packets]:
            link = chance.choice(waiting)
            link.sendto(queues[link].pop(0), inlet.getsockname())
            if chance.random() < 0.2:
                reader.read([port])
        reader.read([port])
    assert len(by_python) < 420
    for leg, heard in expected.items():
        reader.remove_leg(leg)
        intake.flush()
        assert table.recent_audio(leg.feed.call).tobytes() == b"".join(heard)


def ffmpeg(file, place, *options, local, raw):
    """Its RTCP goes to the same port."""
    url = f"rtp://127.0.0.1:{place[1]}?localaddr=127.0.0.1&rtcpport={place[1]}"
    url += f"&localrtpport={local}&localrtcpport={free_port()}"
    command = ["ffmpeg", "-v", "error", "-nostdin", "-readrate", "8", *raw, "-i", file, *options, "-f", "rtp", url]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_ffmpeg_in_four_codecs(served, tmp_path):
    (source := tmp_path / "call.sln").write_bytes(speech("linda").tobytes())
    files = {".ul": [], ".al": [], ".g722": ["-ar", "16000"], ".opus": ["-c:a", "libopus"]}
    outputs = [part for suffix, options in files.items() for part in (*options, tmp_path / f"call{suffix}")]
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-i", source, *outputs], check=True)
    ports, senders = {suffix: free_port() for suffix in files}, []
    for suffix, port in ports.items():
        served.claim(f"rtp:127.0.0.1:{port}", "linda")
        kind = ["-payload_type", "107"] if suffix == ".opus" else []
        raw = ["-f", "mulaw" if suffix == ".ul" else "alaw", "-ar", "8000"] if suffix in (".ul", ".al") else []
        sender = ffmpeg(tmp_path / f"call{suffix}", served.place("rtp"), "-c:a", "copy", *kind, local=port, raw=raw)
        senders.append(sender)
    assert [sender.wait(60) for sender in senders] == [0] * 4
    for suffix in (".ul", ".al", ".g722"):
        served.assert_as_from_a_file(f"rtp:127.0.0.1:{ports[suffix]}", "linda", tmp_path / f"call{suffix}", None)
    # The file's decoder drops the encoder's first 6.5 ms, of which RTP says nothing.
    opus, expected = served.call(f"rtp:127.0.0.1:{ports['.opus']}"), served.engine.verify("linda", outputs[-1])
    assert (opus["decision"], opus["llr"]) == (expected.decision, pytest.approx(expected.llr, rel=0.25))


@pytest.mark.skipif(not shutil.which("rtpengine"), reason="needs rtpengine, from Debian's rtpengine-daemon")
def test_a_call_that_rtpengine_forks(served):
    control, low, audio = free_port(), free_port(16), ulaw("john")
    options = (
        f"--config-file=none -f -E -t -1 -i 127.0.0.1 -n 127.0.0.1:{control} -m {low} -M {low + 15} --num-threads=1"
    )
    with (
        subprocess.Popen(["rtpengine", *options.split()], stderr=subprocess.DEVNULL) as relay,
        bound() as link,
        bound() as caller,
        bound() as agent,
    ):

        def command(name, port=None, direction="sendrecv", **fields):
            fields = {"command": name, "call-id": "c", "from-tag": "caller"} | fields
            if port:
                fields["sdp"] = sdp(f"m=audio {port} RTP/AVP 0", "a=rtcp-mux", f"a={direction}", "")
            body = "".join(f"{len(key)}:{key}{len(value)}:{value}" for key, value in sorted(fields.items()))
            link.sendto(f"{time.monotonic_ns()} d{body}e".encode(), ("127.0.0.1", control))
            try:
                return link.recv(9999).decode()
            except TimeoutError:
                return ""

        def port_in(answer):
            return int(answer.partition("m=audio ")[2].split()[0])

        try:
            link.settimeout(0.2)
            wait_for(lambda: "pong" in command("ping"))
            link.settimeout(10)
            command("offer", caller.getsockname()[1])
            inlet = port_in(command("answer", agent.getsockname()[1], **{"to-tag": "agent"}))
            call_id = f"rtp:127.0.0.1:{port_in(command('subscribe request', **{'to-tag': 'fork'}))}"
            assert "ok" in command("subscribe answer", served.place("rtp")[1], "recvonly", **{"to-tag": "fork"})
            served.claim(call_id, "john")
            send(caller, packetise(audio), ("127.0.0.1", inlet), burst=5)
            served.assert_as_from_a_file(call_id, "john", audio)
        finally:
            relay.kill()
