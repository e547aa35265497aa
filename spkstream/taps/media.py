"""RTP from UDP sockets into calls.

`RtpStream` says what every packet means. While a stream is steady G.711, its state is lent to a kernel, which takes the
packets that merely continue it, with no Python. Any other packet hands the state back.
"""

import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import structlog

from spkstream.audio import rtp
from spkstream.audio.payloads import Codecs, Encoding
from spkstream.compiled import kernel
from spkstream.taps.datagrams import BATCH, ROW_BYTES, Datagrams, sender
from spkstream.taps.feed import Feed, Intake

log = structlog.get_logger()

_ROW = np.dtype(
    [
        ("name", np.uint64, 3),
        ("port", np.int32),
        ("slot", np.int32),
        ("ssrc", np.uint32),
        ("timestamp", np.uint32),
        ("packets", np.int64),
        ("sequence", np.uint16),
        ("payload_type", np.uint8),
        ("lent", np.bool_),
    ],
    align=True,
)
_CACHE_BITS = 20
_TURN_SECONDS = 0.015
_QUIET_SECONDS = 0.2
_MAX_FORGERIES = 50
_SAME_CLOCK_TICKS = 60 * 48000


@kernel
def _continue_streams(
    data: np.ndarray,
    sizes: np.ndarray,
    names: np.ndarray,
    ports: np.ndarray,
    cache: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> int:
    """Copy out the payloads that continue a lent stream, and count them. Others get their place in `cache`, else -1."""
    taken = 0
    for i in range(ports.size):
        name, packet, size = names[i], data[i], np.int64(sizes[i])
        mixed = name[0] ^ name[1] * np.uint64(31) ^ name[2] * np.uint64(961) ^ np.uint64(ports[i]) << np.uint64(4)
        places[i] = (mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _CACHE_BITS)
        row = rows[cache[places[i]]]
        if row.port != ports[i] or row.name[0] != name[0] or row.name[1] != name[1] or row.name[2] != name[2]:
            continue
        timestamp = ssrc = 0
        for j in range(4):
            timestamp, ssrc = timestamp << 8 | packet[4 + j], ssrc << 8 | packet[8 + j]
        plain = 12 < size < data.shape[1] and packet[0] == 0x80 and packet[1] & 0x7F == row.payload_type
        in_step = ssrc == row.ssrc and timestamp == row.timestamp and packet[2] << 8 | packet[3] == row.sequence
        if not (row.lent and plain and in_step):
            row.lent = False  # Its later packets must follow this one through Python.
            continue
        payload, target = packet[12:size], out[offsets[taken] :]
        for j in range(payload.size):
            target[j] = payload[j]
        row.sequence, row.timestamp = np.uint16(row.sequence + 1), np.uint32(timestamp + payload.size)
        row.packets += 1
        slots[taken], offsets[taken + 1], places[i] = row.slot, offsets[taken] + payload.size, -1
        taken += 1
    return taken


class Leg:
    """One side of a call, as RTP."""

    def __init__(self, media: "Media", row: int, codecs: Codecs, feed: Feed) -> None:
        self.row, self._media = row, media
        self.stream = rtp.RtpStream(codecs, self._emit)
        self.unprotect: Callable[[bytes], bytes | None] | None = None
        """Decrypts SRTP, or gives None for a packet that fails its check."""
        self.on_goodbye: Callable[[], None] | None = None
        self.on_new_source: Callable[[], None] | None = None
        """Called before the audio of a new SSRC, or of one whose sequence and timestamp have both begun again."""
        self.stream.on_new_source = self._new_source
        self.place = self._lent_at = -1
        self._forgeries = 0
        self._reached: tuple[int, int] | None = None
        self.attach(feed)

    def attach(self, feed: Feed) -> None:
        self.feed, feed.on_over = feed, self.reclaim

    def _emit(self, encoding: Encoding, audio: bytes) -> None:
        sequence, timestamp, reached = self.stream.sequence, self.stream.timestamp, self._reached
        if self.on_new_source and timestamp is not None and not (reached and timestamp == reached[1]):
            if reached and not (
                0 <= rtp.distance(sequence, reached[0]) <= rtp.NEAR
                or 0 <= rtp.distance(timestamp, reached[1], 32) <= _SAME_CLOCK_TICKS
            ):
                self._new_source()
            self._reached = sequence, timestamp
        self.feed.write(encoding, audio)

    def _new_source(self) -> None:
        self._reached = None
        if self.on_new_source:
            self.on_new_source()

    def receive(self, datagram: bytes) -> None:
        self.reclaim()
        if rtp.is_rtcp(datagram):
            if self.on_goodbye and rtp.says_goodbye(datagram, self.stream.ssrc):
                self.on_goodbye()
            return
        if self.unprotect and len(datagram) > 12 and datagram[0] >> 6 == 2:
            datagram = self.unprotect(datagram) or b""
            self._forgeries = 0 if datagram else self._forgeries + 1
            if self._forgeries == _MAX_FORGERIES:
                self.feed.fail(rtp.ENCRYPTED, "the SRTP does not match the key in its SDP")
        if packet := rtp.parse_packet(datagram):
            self.stream.push(packet)
            if self.stream.fault:
                self.feed.fail(*self.stream.fault)

    def lend(self) -> None:
        stream, call = self.stream, self.feed.call
        if call and not self.unprotect and (encoding := stream.steady) and encoding == self.feed.encoding:
            row = self._media.rows[self.row]
            row["slot"], row["ssrc"], row["payload_type"] = call.slot, stream.ssrc, stream.payload_type
            row["sequence"], row["timestamp"], row["lent"] = stream.sequence, stream.timestamp, True
            self._lent_at = int(row["packets"])

    def reclaim(self) -> None:
        if self._lent_at >= 0:
            row, stream = self._media.rows[self.row], self.stream
            row["lent"], stream.sequence, stream.timestamp = False, int(row["sequence"]), int(row["timestamp"])
            stream.packets += int(row["packets"]) - self._lent_at
            self._lent_at, self._reached = -1, (stream.sequence, stream.timestamp)


@dataclass(eq=False)
class Port:
    socket: socket.socket
    number: int
    route: Callable[[str, int, bytes], Leg | None]
    """Given a sender's host and port, and a datagram, find the leg that it belongs to."""


class Media:
    def __init__(self, intake: Intake, batch: Datagrams | None = None) -> None:
        self._intake, self._batch = intake, batch or Datagrams()
        self.rows = np.zeros(intake.room + 1, _ROW)
        """Row 0 belongs to nobody, and an empty place in the cache points to it."""
        self.rows["port"] = -1
        self._cache = np.zeros(1 << _CACHE_BITS, np.int32)
        self._legs: dict[int, Leg] = {}
        self._free = [*range(intake.room, 0, -1)]
        self._counted, self._heard_at = np.zeros(self.rows.size, np.int64), np.full(self.rows.size, np.inf)
        self._slots, self._places = np.zeros(BATCH, np.int32), np.zeros(BATCH, np.int64)
        self._offsets, self._out = np.zeros(BATCH + 1, np.int64), np.zeros(BATCH * ROW_BYTES, np.uint8)
        self._take([], [])

    def add_leg(self, codecs: Codecs, feed: Feed) -> Leg | None:
        if not self._free:
            return None
        row = self._free.pop()
        self._legs[row] = leg = Leg(self, row, codecs, feed)
        self._heard_at[row] = time.monotonic()
        return leg

    def remove_leg(self, leg: Leg) -> None:
        """Pass on its last audio. Its feed stays the caller's to finish."""
        if self._legs.get(leg.row) is leg:
            leg.reclaim()
            leg.stream.flush()
            self._uncache(leg)
            leg.feed.on_over = leg.on_goodbye = leg.on_new_source = None
            self._heard_at[leg.row] = np.inf
            del self._legs[leg.row]
            self._free.append(leg.row)

    def sweep(self, now: float, idle_seconds: float) -> list[Leg]:
        """Tell streams how long they have been quiet, and return the legs that have been so for `idle_seconds`."""
        self._heard_at[(self.rows["packets"] != self._counted) & np.isfinite(self._heard_at)] = now
        self._counted[:] = self.rows["packets"]
        quiet = now - self._heard_at
        for row in np.flatnonzero((quiet > _QUIET_SECONDS) & (quiet < 2 * rtp.MAX_GAP_SECONDS)).tolist():
            self._legs[row].reclaim()
            self._legs[row].stream.wait(quiet[row])
        return [self._legs[row] for row in np.flatnonzero(quiet > idle_seconds).tolist()]

    def read(self, ports: Iterable[Port]) -> None:
        """Take what has arrived. A port that is still not empty after a turn waits for the next."""
        batch, deadline = self._batch, time.monotonic() + _TURN_SECONDS
        sources: list[Port] = []
        counts: list[int] = []
        for port in ports:
            while count := batch.read(port.socket):
                sources.append(port)
                counts.append(count)
                if batch.count < BATCH:
                    break
                self._take(sources, counts)
                sources, counts = [], []
                if time.monotonic() > deadline:
                    break
        if sources:
            self._take(sources, counts)

    def _take(self, sources: list[Port], counts: list[int]) -> None:
        batch, offsets = self._batch, self._offsets
        self._intake.flush()  # What Python took earlier comes first.
        numbers = np.repeat(np.array([port.number for port in sources], np.int32), np.array(counts, np.int64))
        arrays = self._cache, self.rows, self._slots, offsets, self._out, self._places
        if taken := _continue_streams(batch.data, batch.sizes, batch.names, numbers, *arrays):
            self._intake.table.audio(
                self._slots[:taken], offsets[: taken + 1], self._out.data[: offsets[taken]].toreadonly()
            )
        if taken < batch.count:
            owners, touched = np.repeat(np.arange(len(sources)), counts), {}
            for i in np.flatnonzero(self._places[: batch.count] >= 0).tolist():
                if leg := self._receive(sources[owners[i]], i):
                    touched[leg] = i
            for leg, i in touched.items():
                if self._legs.get(leg.row) is leg:
                    self._remember(leg, int(numbers[i]), i)
        batch.clear()

    def _receive(self, port: Port, i: int) -> Leg | None:
        batch, leg = self._batch, None
        if (size := batch.sizes[i]) >= ROW_BYTES:
            return None
        try:
            datagram = batch.data[i, :size].tobytes()
            if leg := port.route(*sender(batch.names[i].tobytes(), port.socket.family), datagram):
                self.rows["packets"][leg.row] += 1
                leg.receive(datagram)
        except Exception:
            log.exception("a packet could not be handled")
            if leg:
                leg.feed.abort(rtp.UNREADABLE)
        return leg

    def _remember(self, leg: Leg, number: int, i: int) -> None:
        """Let the kernel find a leg by its latest sender. Of two that share a place, the later stays with Python."""
        if (place := int(self._places[i])) != leg.place:
            self._uncache(leg)
            if self._cache[place]:
                return
            self._cache[place], leg.place = leg.row, place
        row = self.rows[leg.row]
        row["name"], row["port"] = self._batch.names[i, :3], number
        leg.lend()

    def _uncache(self, leg: Leg) -> None:
        if leg.place >= 0:
            self._cache[leg.place], leg.place = 0, -1
