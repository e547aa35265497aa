import base64
import contextlib
import random
import re
import shutil
import socket
import ssl
import subprocess
import time
from collections import Counter
from pathlib import Path

import pylibsrtp
import pytest

from spkstream.audio import g711
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import read_settings
from spkstream.taps import sip
from spkstream.taps.feed import Intake
from spkstream.taps.metadata import Metadata
from spkstream.taps.sip_transport import Flow
from spkstream.taps.siprec import SiprecTap
from tests.packets import damaged, metadata, packetise, request, sdp, section
from tests.ports import free_port
from tests.serving import speech, ulaw
from tests.taps.test_plain_rtp import bound, send

OFFER, PEOPLE = sdp(section(10), section(20)), metadata(customer=20, agent=10)


class Recorder:
    """A session border controller's side of one recording."""

    def __init__(self, served, call_id, kind="udp"):
        self.served, self.call_id, self.kind, self.sequence, self.tag = served, call_id, kind, 0, None
        self.media = bound()
        self.connect()

    def connect(self):
        self.link = socket.socket(type=socket.SOCK_DGRAM if self.kind == "udp" else socket.SOCK_STREAM)
        if self.kind == "tls":
            context = ssl.create_default_context(cafile=self.served.folder / "cert.pem")
            self.link = context.wrap_socket(self.link, server_hostname="127.0.0.1")
        self.link.settimeout(20)
        self.link.connect(self.served.place("siprec_tls" if self.kind == "tls" else "siprec"))

    def ask(self, method, **parts):
        self.sequence += 1
        data = request(method, self.call_id, self.sequence, self.tag, **parts)
        for piece in [data] if self.kind == "udp" else [b"\r\n" + data[:200], data[200:]]:
            self.link.sendall(piece)
        while f"CSeq: {self.sequence} " not in (answer := self.link.recv(9999).decode()):
            pass
        self.tag = re.search(r"^To: .*tag=(\w+)", answer, re.M)[1]
        if method == "INVITE":
            self.link.sendall(request("ACK", self.call_id, self.sequence, self.tag))
            self.ports = [("127.0.0.1", int(port)) for port in re.findall(r"m=\w+ (\d+)", answer)]
        return answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()
        self.media.close()


@pytest.mark.parametrize("kind", ["udp", "tcp", "tls"])
def test_only_the_caller_is_heard_through_hold_and_a_new_codec(served, call_id, kind):
    audio = ulaw("john")
    with Recorder(served, call_id, kind) as recorder:
        answer = recorder.ask("INVITE", offer=OFFER, document=PEOPLE, headers=["X-Speaker: john"])
        assert answer.startswith("SIP/2.0 200") and "+sip.srs" in answer
        assert re.findall("a=(recvonly|label:..)", answer) == ["recvonly", "label:10", "recvonly", "label:20"]
        ports = recorder.ports
        send(recorder.media, packetise(ulaw("cori", 2)), ports[0])
        send(recorder.media, packetise(audio[:24000]), ports[1])
        recorder.link.close()
        recorder.connect()
        held = recorder.ask("INVITE", offer=sdp(section(10), section(20, "inactive")))
        assert re.findall("a=(recvonly|inactive)", held) == ["recvonly", "inactive"]
        recorder.ask("INVITE", offer=sdp(section(10), section(20, "sendonly", "97", "RTP/AVP", "a=rtpmap:97 L16/8000")))
        assert recorder.ports == ports
        send(
            recorder.media,
            packetise(g711.ULAW[[*audio[24000:]]].astype(">i2").tobytes(), 320, ssrc=9, kind=97),
            ports[1],
        )
        assert recorder.ask("BYE").startswith("SIP/2.0 200")
    served.assert_as_from_a_file(call_id, "john", audio)


def test_a_transfer_withdraws_the_accept_and_the_new_caller_starts_afresh(served, call_id):
    with Recorder(served, call_id) as recorder:
        recorder.ask("INVITE", offer=OFFER, document=PEOPLE, headers=["X-Speaker: john"])
        send(recorder.media, packetise(ulaw("john")), recorder.ports[1])
        served.call(call_id, lambda call: call["decision"] == "accept")
        recorder.ask("UPDATE", document=metadata(supervisor=10, customer=20))
        assert served.call(call_id, bool)["decision"] == "accept"
        recorder.ask("UPDATE", document=metadata(supervisor=10, stranger=20), headers=["X-Speaker: john"])
        assert served.call(call_id, bool)["reason"] == "no claim"
        send(recorder.media, packetise(ulaw("linda"), ssrc=8), recorder.ports[1])
        served.claim(call_id, "linda")
        recorder.ask("BYE")
    served.assert_as_from_a_file(call_id, "linda", ulaw("linda"))
    alerts = served.ask("GET", "/v1/alerts")[1]["alerts"]
    assert [(a["speaker"], a["reason"]) for a in alerts if a["id"] == call_id] == [("john", "caller changed")]


@pytest.mark.parametrize("right_key", [True, False])
def test_srtp(served, call_id, right_key):
    key = bytes(range(30))
    cryptos = ["a=crypto:1 F8_128_HMAC_SHA1_80 inline:AAAA"]
    cryptos.append(f"a=crypto:2 AES_CM_128_HMAC_SHA1_80 inline:{base64.b64encode(key).decode()}|2^31")
    policy = pylibsrtp.Policy(key=key if right_key else key[::-1], ssrc_type=pylibsrtp.Policy.SSRC_ANY_OUTBOUND)
    packets = [*map(pylibsrtp.Session(policy).protect, packetise(ulaw("cori")))]
    offer = sdp(section(1, "sendonly", "0", "RTP/SAVP", *cryptos))
    with Recorder(served, call_id, "tls") as recorder:
        served.claim(call_id, "cori")
        assert "a=crypto:2 AES_CM_128_HMAC_SHA1_80 inline:" in recorder.ask("INVITE", offer=offer)
        send(recorder.media, packets[:200], recorder.ports[0])
        recorder.ask("INVITE", offer=offer)
        send(recorder.media, packets[200:], recorder.ports[0])
        recorder.ask("BYE")
    if right_key:
        served.assert_as_from_a_file(call_id, "cori", ulaw("cori"))
    else:
        assert served.call(call_id)["reason"] == "encrypted media"


@pytest.mark.parametrize(
    ("offer", "document", "status", "reason"),
    [
        (sdp(section(1, transport="UDP/TLS/RTP/SAVP")), None, "488", "encrypted media"),
        (sdp(section(1, formats="4")), None, "488", "unreadable audio"),
        (sdp(section(1)), metadata(customer=1, agent=1), "200", "mixed audio"),
    ],
    ids=["dtls", "codec", "mixed"],
)
def test_what_cannot_be_judged_is_named(served, call_id, offer, document, status, reason):
    with Recorder(served, call_id) as recorder:
        answer = recorder.ask("INVITE", offer=offer, document=document)
        assert (answer.split()[1], served.call(call_id)["reason"]) == (status, reason)
        assert status == "200" or reason in answer
        recorder.ask("BYE")


@pytest.mark.skipif(not shutil.which("sipp"), reason="needs sipp, from Debian's sip-tester")
@pytest.mark.parametrize("transport", ["u1", "t1"])
def test_sipp(served, call_id, tmp_path, transport):
    """sipp streams the file itself, which needs no raw socket."""
    (tmp_path / "call.al").write_bytes(g711.encode_alaw(speech("john", 4)).tobytes())
    scenario = Path(__file__).with_name("siprec.xml")
    options = "-i 127.0.0.1 -mi 127.0.0.1 -ci 127.0.0.1 -bind_local -m 1"
    options += f" -p {free_port()} -cp {free_port()} -mp {free_port(4)}"
    command = ["sipp", served.addresses["siprec"], "-sf", scenario, "-t", transport, "-cid_str", call_id, "-nostdin"]
    with subprocess.Popen([*command, *options.split()], cwd=tmp_path, stdout=subprocess.DEVNULL) as sender:
        try:
            assert sender.wait(30) == 0
        finally:
            sender.kill()
    served.assert_as_from_a_file(call_id, "john", tmp_path / "call.al")


class Bench:
    """The tap with no SIP socket and no worker."""

    def __init__(self, **options):
        settings = read_settings(workers=1, calls_per_worker=50, siprec={"listen": "127.0.0.1:0", **options})
        self.table, self.sent = CallTable(settings), []
        self.lane = self.table.add_lane("model")
        self.tap = SiprecTap(Intake(self.table, settings, Counter()))

    def ask(self, data):
        self.tap.handle(sip.take_message(data, stream=False)[0], Flow("udp", 5060, self.sent.append))
        return self.sent[-1].decode()

    def claims(self):
        return [speaker for _, speaker, _ in self.table.block(self.lane).claim]

    def close(self):
        self.tap.close()


def tag_in(answer):
    return re.search(r"^To: .*tag=(\w+)", answer, re.M)[1]


def test_a_repeated_invite_is_one_call_and_the_answer_is_resent_until_the_ack():
    with contextlib.closing(Bench()) as bench:
        invite = request("INVITE", "c", offer=OFFER, headers=["Via: SIP/2.0/UDP proxy;branch=z9hG4bKp"])
        answer, now = bench.ask(invite), time.monotonic()
        assert (bench.ask(invite), len(bench.table), answer.count("\r\nVia: ")) == (answer, 1, 2)
        for tenth in range(80):
            bench.tap.sweep(now + tenth / 10 + 0.01)
        assert len(bench.sent) in (5, 6) and {*bench.sent} == {answer.encode()}
        bench.ask(request("ACK", "c", 1, tag_in(answer)))
        bench.sent.clear()
        bench.tap.sweep(now + 20)
        assert bench.sent == []
        others = [("CANCEL", "c", 1), ("OPTIONS", "d"), ("BYE", "c", 2, "wrong"), ("REGISTER", "e")]
        assert [bench.ask(request(*each)).split()[1] for each in others] == ["200", "200", "481", "405"]
        assert "Unsupported: 100rel" in bench.ask(request("INVITE", "f", headers=["Require: 100rel"]))


@pytest.mark.parametrize("refresher", ["", ";refresher=uas"])
def test_session_timers(refresher):
    with contextlib.closing(Bench()) as bench:
        timer, now = ["Supported: timer", f"Session-Expires: 90{refresher}"], time.monotonic()
        answer = bench.ask(request("INVITE", "c", offer=sdp(section(1, "inactive")), headers=timer))
        assert f"Session-Expires: 90{refresher or ';refresher=uac'}" in answer and "Require: timer" in answer
        bench.ask(request("ACK", "c", 1, tag_in(answer)))
        bench.tap.sweep(now + 46)
        assert bench.sent[-1].startswith(b"UPDATE sip:src@127.0.0.1 ") == bool(refresher)
        assert not bench.table.get("c").finishing
        bench.tap.sweep(now + 91)
        assert bench.table.get("c").finishing


@pytest.mark.parametrize(
    ("rule", "caller"),
    [
        ({}, "customer"),
        ({"agent": "^sip:cust"}, "agent"),
        ({"caller": "agent@"}, "agent"),
        ({"caller_label": "10"}, "agent"),
    ],
)
def test_the_caller_and_the_claim_follow_the_rule(rule, caller):
    with contextlib.closing(Bench(speaker_from="caller", id_from="header:X-Call", **rule)) as bench:
        bench.ask(request("INVITE", "c", offer=OFFER, document=PEOPLE, headers=["x-call: 42"]))
        assert (bench.claims(), bench.table.get("42").source) == ([caller], "siprec")


def test_dialects_partial_updates_and_entities():
    acme = b"""<t:recording xmlns:t="urn:ietf:params:xml:ns:recording"><t:dataMode>complete</t:dataMode>
        <t:participant id="p"><t:nameID aor="sip:a@x"/><t:send>s</t:send></t:participant>
        <t:stream id="s"><t:label>16777227</t:label></t:stream><t:ucid>77</t:ucid></t:recording>"""
    first = Metadata().updated(acme)
    assert ([each.aor for each in first.senders("16777227")], first.texts["ucid"]) == (["sip:a@x"], "77")
    partial = b"""<recording><datamode>partial</datamode><participantstreamassoc participant_id="p"/>
        <participant participant_id="q"><nameID aor="tel:5"/></participant>
        <participantstreamassoc participant_id="q"><send>s</send></participantstreamassoc></recording>"""
    assert [each.aor for each in first.updated(partial).senders("16777227")] == ["tel:5"]
    with pytest.raises(ValueError, match="Entities"):
        first.updated(b'<!DOCTYPE r [<!ENTITY a "aaaa">]><r>&a;</r>')


def test_damaged_messages_raise_nothing_and_leak_no_port():
    chance, statuses = random.Random(5), Counter()
    crypto = "a=crypto:1 AES_CM_128_HMAC_SHA1_32 inline:" + "A" * 40
    offer = sdp(section(10, "sendonly", "0", "RTP/SAVP", crypto), section(20), "m=video 9 RTP/AVP 96")

    def spoil(text):
        return damaged(text.encode(), chance).decode(errors="replace") if chance.random() < 0.5 else text

    with contextlib.closing(Bench(ports=(low := free_port(16), low + 15), speaker_from="caller")) as bench:
        for number in range(300):
            tag = tag_in(answer := bench.ask(request("INVITE", f"c{number}", offer=offer, document=PEOPLE)))
            assert answer.startswith("SIP/2.0 200")
            for sequence in (2, 3, 4):
                parts = spoil(offer), spoil(chance.choice([PEOPLE, metadata(other=10, agent=20)]))
                data = request("INVITE", f"c{number}", sequence, tag, *parts, ["x: 90", "k: timer"])
                try:
                    message = sip.take_message(damaged(data, chance) if sequence == 4 else data, stream=False)[0]
                except ValueError:
                    continue
                sip.note_sender(message, "127.0.0.1", 9)
                bench.tap.handle(message, Flow("udp", 5060, lambda sent: statuses.update([sent[8:11]])))
            assert bench.ask(request("BYE", f"c{number}", 2**31, tag)).startswith("SIP/2.0 200")
            for call in bench.table.calls():
                bench.table.abort(call, "done")
    assert statuses[b"200"] > 300 and statuses[b"400"]
