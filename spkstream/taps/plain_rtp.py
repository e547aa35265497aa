"""RTP with no signalling, as Asterisk's externalMedia and media relays fork it. Each sending address is one call.

Senders reuse their ports, and nothing says when. So whatever may be another caller starts another call, with no claim.
"""

import socket
import sys
import time
from contextlib import suppress
from functools import partial

import structlog

from spkstream.audio import rtp
from spkstream.audio.payloads import STATIC, Codecs
from spkstream.bus.address import is_allowed, join_address
from spkstream.bus.call import Claim
from spkstream.errors import AudioError, SettingsError
from spkstream.taps.feed import CALLER_CHANGED, Feed, Intake
from spkstream.taps.listening import address_of, bind, new_socket
from spkstream.taps.media import Leg, Media, Port

log = structlog.get_logger()

TAP = "rtp"
_SOCKETS = 16 if sys.platform == "linux" else 1
"""They share the port, and Linux keeps each sender to one. The system's limit on a receive buffer holds for each."""
_BUFFER_BYTES = 4 << 20


class RtpTap:
    def __init__(self, intake: Intake) -> None:
        self._intake, self._settings = intake, (settings := intake.settings.rtp)
        self._allow = settings.allow or intake.settings.allow
        try:
            self._codecs = Codecs.parse(settings.codecs)
        except AudioError as error:
            raise SettingsError(f"rtp.codecs: {error}") from None
        assert settings.listen is not None
        # Bound alone first, which fails if another server has the port.
        with bind("RTP", settings.listen, socket.SOCK_DGRAM, self._allow) as probe:
            self.addresses, place = {TAP: address_of(probe)}, probe.getsockname()
        self._ports = [Port(_sharing(place), number, self._route) for number in range(_SOCKETS)]
        self._media = Media(intake)
        self._legs: dict[tuple[str, int], Leg] = {}
        self._senders: dict[Leg, tuple[str, int]] = {}
        self._used: dict[str, tuple[float, Claim | None]] = {}
        """For each id that a call has had lately: when it was last in use, and the claim that was waiting for it."""
        self._reviewed_at = 0.0

    def tick(self) -> None:
        self._media.read(self._ports)

    def sweep(self, now: float) -> None:
        for leg in self._media.sweep(now, self._settings.idle_seconds):
            self._end(leg)
        if now - self._reviewed_at >= self._settings.idle_seconds:
            self._reviewed_at = now
            self._drop_late_claims(now)

    def _drop_late_claims(self, now: float) -> None:
        """A claim that no audio follows came too late for the port's last call, and must not wait for its next."""
        ledger, used = self._intake.table.ledger, self._used
        for leg in self._senders:
            if leg.feed.over:
                used[leg.feed.id] = now, used.get(leg.feed.id, (now, None))[1]
        self._used = {}
        for call_id, (used_at, before) in used.items():
            if (claim := ledger.expected(call_id)) is not None and claim is before:
                ledger.expected(call_id, take=True)
            if claim or now - used_at < self._intake.settings.results_seconds:
                self._used[call_id] = used_at, claim

    def close(self) -> None:
        for port in self._ports:
            port.socket.close()

    def _route(self, host: str, port: int, datagram: bytes) -> Leg | None:
        if leg := self._legs.get((host, port)):
            return leg
        if not is_allowed(host, self._allow):
            self._intake.refuse(TAP, "address", peer=host)
        elif packet := rtp.parse_packet(datagram):
            feed = Feed(self._intake, TAP, f"rtp:{join_address(host, port)}")
            if (leg := self._media.add_leg(self._codecs.copy(), feed)) is None:
                self._intake.refuse(TAP, "too many")
                return None
            self._legs[host, port], self._senders[leg] = leg, (host, port)
            leg.on_goodbye, leg.on_new_source = partial(self._end, leg), partial(self._new_source, leg)
            given, static = self._codecs.default, STATIC.get(packet.payload_type)
            if given and static and static.readable and static != given:
                self._intake.refuse(TAP, "codec setting", call=feed.id, cause=f"it sends {static}, not {given}")
        return leg

    def _new_source(self, leg: Leg) -> None:
        feed, stream = leg.feed, leg.stream
        if stream.fault and stream.fault[0] == rtp.MIXED:
            return
        if feed.call and not feed.call.finishing and self._settings.new_ssrc == "restart":
            feed.abort(CALLER_CHANGED)  # Were it finished, its accept would be told while another caller has the id.
        if feed.over or (feed.call and feed.call.finishing):
            feed.on_over = stream.fault = None
            leg.attach(Feed(self._intake, TAP, feed.id))

    def _end(self, leg: Leg) -> None:
        del self._legs[self._senders.pop(leg)]
        self._used[leg.feed.id] = time.monotonic(), None
        if leg.stream.ssrc is None:  # A few stray packets are no call.
            leg.feed.finish()
        self._media.remove_leg(leg)
        leg.feed.finish()


def _sharing(place: tuple[str, int]) -> socket.socket:
    shared = new_socket(place[0], socket.SOCK_DGRAM)
    if _SOCKETS > 1:
        shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    with suppress(OSError):
        shared.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    shared.bind(place)
    return shared
