"""A load generator: many real-time calls over one connection, with no Python per packet."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from spkstream.audio import RATE, g711, read_audio
from spkstream.bus import protocol
from spkstream.bus.connection import Connection, Message
from spkstream.bus.keys import Folder
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.result import LISTENING, NO_CLAIM, TOO_LITTLE_SPEECH, VOICE_CHANGED

PACKET_SAMPLES = 160
PACKET_SECONDS = PACKET_SAMPLES / RATE
_TALK_SECONDS, _PAUSE_SECONDS = 3.0, 2.2  # The clips have pauses of their own; this makes the whole half speech.
_PATIENCE_SECONDS = 30.0
_ORDINARY = {None, LISTENING, NO_CLAIM, TOO_LITTLE_SPEECH, VOICE_CHANGED}


@dataclass(frozen=True)
class Plan:
    """`calls` lines, started evenly over `ramp` seconds, each of which places `rounds` calls one after another.

    With a fraction of a round, only that share of the lines place the last call.
    """

    calls: int
    seconds: float
    ramp: float
    rounds: float = 1


def conversation(voice: str) -> np.ndarray:
    """Return one side of a conversation as mu-law packets, shape (packets, 160): turns of speech, and line noise."""
    speech = read_audio(clip(voice, "call"))
    talk, pause = round(_TALK_SECONDS * RATE), round(_PAUSE_SECONDS * RATE)
    turns = speech[: speech.size // talk * talk].reshape(-1, talk)
    noise = np.random.default_rng(0).normal(0, 12, (len(turns), pause)).astype(np.int16)
    return g711.encode_ulaw(np.hstack([turns, noise])).reshape(-1, PACKET_SAMPLES)


class Sender:
    """Carries the calls over the bus. Call i claims rehearsal voice i."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._numbered: dict[int, int] = {}

    def begin(self, call: int) -> bool:
        if free := (number := call % protocol.MAX_CALLS) not in self._numbered:
            self._numbered[number] = call
            self.connection.send("open", call=number, encoding="ulaw", **self.claim(call))
        return free

    def claim(self, call: int) -> dict[str, Any]:
        return {"rehearsal": call}

    def send(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> None:
        """Send each call its next mu-law packet, which has this number within the call."""
        offsets = np.arange(calls.size + 1) * PACKET_SAMPLES
        self.connection.send_audio(calls % protocol.MAX_CALLS, offsets, packets.tobytes())

    def finish(self, call: int) -> None:
        self.connection.send("finish", call=call % protocol.MAX_CALLS)

    def release(self, call: int) -> None:
        """The call has had its final result."""
        del self._numbered[call % protocol.MAX_CALLS]

    def close(self) -> None:
        pass

    def call_of(self, message: Message) -> int | None:
        """The call whose result this is."""
        return self._numbered.get(message["call"]) if message["type"] == "result" else None


class _Run:
    def __init__(self, sender: Sender, plan: Plan) -> None:
        self._sender, self._connection, self._plan = sender, sender.connection, plan
        sides = [conversation(voice) for voice in VOICES]
        self._tapes = np.stack([side[: min(map(len, sides))] for side in sides])
        self._packets = max(round(plan.seconds / PACKET_SECONDS), 1)
        first = (np.arange(plan.calls) * plan.ramp / plan.calls / PACKET_SECONDS).astype(np.int64)
        # Call i starts on this tick. Ticks never fall, so live calls are a range.
        self._starts = np.sort((first + self._packets * np.arange(math.ceil(plan.rounds))[:, None]).ravel())
        self._starts = self._starts[: round(plan.calls * plan.rounds)]
        self._places = np.random.default_rng(1).integers(self._tapes.shape[1], size=self._starts.size)
        self._sending = np.zeros(self._starts.size, np.bool_)
        self._epoch = 0.0
        self.delays: list[float] = []
        self.delays_at_peak: list[float] = []
        """Of the results that were due while every line had a call."""
        self._peak = range(first[-1], self._starts[-plan.calls] + self._packets)
        self.failures: Counter[str] = Counter()
        self.finished = self.packets_sent = self.peak_calls = 0
        self.speech_seconds = self.lateness = 0.0
        self.statuses: list[Message] = []

    def play(self) -> None:
        self._epoch = time.monotonic()
        ended = begun = 0
        for tick in range(self._starts[-1] + self._packets):
            due = self._epoch + tick * PACKET_SECONDS
            self._listen(due - time.monotonic())
            while (wait := due - time.monotonic()) > 0 and not self._connection.lost:
                self._listen(wait)
            if self._connection.lost:
                break
            self.lateness = max(self.lateness, time.monotonic() - due)
            beginning, ending = np.searchsorted(self._starts, [tick, tick + 1 - self._packets], "right").tolist()
            for call in range(begun, beginning):
                self._sending[call] = self._sender.begin(call)
            self._send(ended + np.flatnonzero(self._sending[ended:beginning]), tick)
            for call in (ended + np.flatnonzero(self._sending[ended:ending])).tolist():
                self._sender.finish(call)
            begun, ended = beginning, ending
            if tick % 50 == 0:
                self._connection.send("status")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._sending.any() and not self._connection.lost and time.monotonic() < deadline:
            self._listen(0.1)
        if missing := self._starts.size - self.finished - self.failures.total():
            self.failures[protocol.SERVER_LOST if self._connection.lost else "no final result"] = missing

    def _send(self, calls: np.ndarray, tick: int) -> None:
        if calls.size:
            # Rehearsal voice i is clip i, so these are true callers, who cost the most: their accepts are watched.
            numbers = tick - self._starts[calls]
            places = (self._places[calls] + numbers) % self._tapes.shape[1]
            self._sender.send(calls, numbers, self._tapes[calls % len(VOICES), places])
            self.packets_sent += calls.size
            self.peak_calls = max(self.peak_calls, calls.size)

    def _listen(self, seconds: float) -> None:
        messages = self._connection.receive(seconds)
        now = time.monotonic()
        for message in messages:
            if message["type"] == "status":
                self.statuses.append(message | {"packets_sent": self.packets_sent})
            elif (call := self._sender.call_of(message)) is not None:
                self._result(call, message, now)

    def _result(self, call: int, result: Message, now: float) -> None:
        failure = "" if result["reason"] in _ORDINARY else result["reason"]
        if result["final"] and not failure and not result["speaker"]:
            failure = "claim failed"
        elif result["final"] and not failure and result["audio_seconds"] < (self._packets - 0.5) * PACKET_SECONDS:
            failure = "audio lost"
        if not failure:
            needed = self._packets if result["final"] else math.ceil(round(result["audio_seconds"] / PACKET_SECONDS, 6))
            # From when the packet was due, not when it left: a generator that falls behind must not flatter the server.
            due = int(self._starts[call]) + needed - 1
            self.delays.append(now - self._epoch - due * PACKET_SECONDS)
            if due in self._peak:
                self.delays_at_peak.append(self.delays[-1])
        if result["final"]:
            self._sender.release(call)
            self._sending[call] = False
            if failure:
                self.failures[failure] += 1
            else:
                self.finished += 1
                self.speech_seconds += result["speech_seconds"]


def run_load(
    endpoint: str, plan: Plan, via: Callable[[Connection], Sender] = Sender, keys: Folder | None = None
) -> dict[str, Any]:
    """Play the calls into a server, and return the figures that docs/server.md describes."""
    with Connection(endpoint, keys=keys) as connection, closing(via(connection)) as sender:
        run = _Run(sender, plan)
        before, own_cpu = connection.status(), time.process_time()
        run.play()
        statuses = [before, *run.statuses, *([] if connection.lost else [connection.status()])]
    audio_seconds = run.packets_sent * PACKET_SECONDS
    by_pid: dict[tuple[str, int], list[Message]] = {}
    for worker in (worker for status in statuses for worker in status["workers"] if worker["ready"]):
        by_pid.setdefault((worker["host"], worker["pid"]), []).append(worker)
    worker_cpu, worker_waited = (
        sum(seen[-1][name] - seen[0][name] for seen in by_pid.values()) for name in ("cpu_seconds", "waited_seconds")
    )
    gateway_cpu = statuses[-1]["cpu_seconds"] - before["cpu_seconds"]

    # While every call is up, which leaves out the cost of opening and closing them.
    full = [status for status in run.statuses if status["calls"] >= plan.calls] or [before | {"packets_sent": 0}]
    full_packets, full_cpu = (full[-1][name] - full[0][name] for name in ("packets_sent", "cpu_seconds"))

    def kb_per_call(processes: list[list[Message]]) -> float:
        growth = sum(max(s["memory_bytes"] for s in seen) - seen[0]["memory_bytes"] for seen in processes)
        return round(growth / 1000 / max(run.peak_calls, 1), 1)

    def delay_ms(percentile: float, delays: list[float] = run.delays) -> float | None:
        return round(float(np.percentile(delays, percentile)) * 1000, 1) if delays else None

    return {
        "calls": plan.calls,
        "seconds": plan.seconds,
        "finished": run.finished,
        "lost": run.failures.total(),
        "lost_by_reason": dict(run.failures),
        "peak_calls": run.peak_calls,
        "results": len(run.delays),
        "p50_ms": delay_ms(50),
        "p99_ms": delay_ms(99),
        "p99_ms_at_peak": delay_ms(99, run.delays_at_peak),
        "max_ms": delay_ms(100),
        "speech_share": round(run.speech_seconds / max(run.finished, 1) / plan.seconds, 2),
        "workers": len(before["workers"]),
        "worker_cpu_seconds": round(worker_cpu, 2),
        "worker_waited_seconds": round(worker_waited, 2),
        "calls_per_worker_core": round(audio_seconds / worker_cpu) if worker_cpu else None,
        "worker_kb_per_call": kb_per_call(list(by_pid.values())),
        "gateway_cpu_seconds": round(gateway_cpu, 2),
        "calls_per_gateway_core": round(audio_seconds / gateway_cpu) if gateway_cpu else None,
        "calls_per_gateway_core_at_peak": round(full_packets * PACKET_SECONDS / full_cpu) if full_cpu else None,
        "gateway_kb_per_call": kb_per_call([statuses]),
        "generator_cpu_seconds": round(time.process_time() - own_cpu, 2),
        "generator_late_ms": round(run.lateness * 1000, 1),
    }
