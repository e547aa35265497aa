"""Live calls through faults: `python benchmarks/faults.py [--calls 1000] [--faults 50]`.

A server with two workers and its spare, and a third worker that joins it with keys through a loopback proxy, share a
PostgreSQL of their own. Workers are killed and frozen in turn, each once the last fault has healed. A third of the way
through, the database crashes and restarts as a worker is lost; at two thirds, the proxy's link is cut and restored.
Speakers are enrolled over HTTP throughout. Each call's result is compared with that of its audio as a file.
The exit status is 1 unless each call had one final result, no wrong accept, and each acknowledged enrolment is there.
"""

import argparse
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from servers import LOOPBACK, enrol_copies, running

from spkstream import Engine
from spkstream.audio import RATE, g711
from spkstream.bus.address import split_address
from spkstream.bus.connection import Connection, Message
from spkstream.bus.load import PACKET_SAMPLES, PACKET_SECONDS, conversation
from spkstream.cli.key_folder import KeyFolder
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.model import BUILT_IN

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.bus.proxy import Proxy
from tests.postgres import Postgres

COPIES = 20
LENGTHS = (20, 28, 60)
RAMP_SECONDS, OUTAGE_SECONDS, PATIENCE_SECONDS = 20, 3, 90


class Callers:
    """Each line places one call after another. A script is a voice, a claim and a length; a third are impostors'."""

    def __init__(self, engine: Engine, connection: Connection, lines: int) -> None:
        self._connection, self._lines, self._rng = connection, lines, np.random.default_rng(0)
        pairs = [(voice, claim) for i, voice in enumerate(VOICES) for claim in (voice, voice, VOICES[i - 1])]
        self._scripts = [(*pair, round(seconds / PACKET_SECONDS)) for pair in pairs for seconds in LENGTHS]
        self._lengths = np.array([packets for *_, packets in self._scripts])
        shape = self._lengths.max(), PACKET_SAMPLES
        self._tapes = np.stack([np.resize(conversation(voice), shape) for voice, *_ in self._scripts])
        self._expected = [
            engine.verify(claim, g711.ULAW[tape[:packets].ravel()], sample_rate=RATE, audit=False)
            for tape, (_, claim, packets) in zip(self._tapes, self._scripts, strict=True)
        ]
        self._script_of: list[int] = []
        self._finals: dict[int, list[Message]] = {}
        self._points: dict[int, list[int]] = {}
        self._live: list[int] = []

    def play(self, over: Callable[[], bool]) -> None:
        calls, scripts, places = np.full((3, self._lines), -1)
        first, epoch = np.arange(self._lines) * RAMP_SECONDS / PACKET_SECONDS / self._lines, time.monotonic()
        for tick in itertools.count():
            self._listen(epoch + tick * PACKET_SECONDS)
            stopping = over()
            for line in np.flatnonzero((calls < 0) & (first <= tick) & (not stopping)).tolist():
                calls[line], scripts[line], places[line] = *self._open(), 0
            if not (live := np.flatnonzero(calls >= 0)).size and stopping:
                break
            audio, offsets = self._tapes[scripts[live], places[live]], np.arange(live.size + 1) * PACKET_SAMPLES
            self._connection.send_audio(calls[live] % 65536, offsets, audio.tobytes())
            places[live] += 1
            for line in live[places[live] == self._lengths[scripts[live]]].tolist():
                self._connection.send("finish", call=int(calls[line]) % 65536)
                calls[line] = -1
            if tick % 50 == 0 and tick > first[-1] and not stopping:
                self._live.append(len(self._script_of) - len(self._finals))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(self._finals) < len(self._script_of) and time.monotonic() < deadline and not self._connection.lost:
            self._listen(time.monotonic() + 0.1)
        self._listen(time.monotonic() + 1)

    def _open(self) -> tuple[int, int]:
        call, script = len(self._script_of), int(self._rng.integers(len(self._scripts)))
        self._script_of.append(script)
        speaker = f"{self._scripts[script][1]} {call % COPIES}"
        self._connection.send("open", call=call % 65536, encoding="ulaw", id=str(call), speaker=speaker)
        return call, script

    def _listen(self, until: float) -> None:
        while True:
            for message in self._connection.receive(until - time.monotonic()):
                if message["type"] == "result" and message["final"]:
                    self._finals.setdefault(int(message["id"]), []).append(message)
                elif message["type"] == "result" and message["reason"] != "voice changed":
                    self._points.setdefault(int(message["id"]), []).append(message["points"])
            if time.monotonic() >= until or self._connection.lost:
                return

    def figures(self) -> dict[str, object]:
        outcomes: dict[str, Counter[str]] = {"up to 30 s": Counter(), "longer": Counter()}
        wrong_accepts = 0
        for call, (final, *_) in self._finals.items():
            expected = self._expected[self._script_of[call]]
            if (final["decision"], final["reason"]) != (expected.decision, expected.reason):
                outcome = final["reason"] or final["decision"]
            else:
                outcome = "as the file" if abs(final["llr"] - expected.llr) < 0.01 else "its decision, another llr"
            outcomes["longer" if expected.audio_seconds > 30 else "up to 30 s"][outcome] += 1
            wrong_accepts += final["decision"] == "accept" and expected.decision != "accept"
        return {
            "calls": len(self._script_of),
            "live_calls": {"least": min(self._live, default=0), "median": int(np.median(self._live or [0]))},
            "without_one_final_result": len(self._script_of) - sum(len(each) == 1 for each in self._finals.values()),
            "wrong_accepts": wrong_accepts,
            "with_repeated_updates": sum(len(set(points)) < len(points) for points in self._points.values()),
            "outcomes": outcomes,
        }


class Saboteur:
    def __init__(self, connection: Connection, postgres: Postgres, proxy: Proxy) -> None:
        self._connection, self._postgres, self._proxy = connection, postgres, proxy
        self.times: dict[str, list[tuple[float, float, int]]] = {}

    def _until(self, holds: Callable[[Message], object]) -> Message:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds(status := self._connection.status(PATIENCE_SECONDS)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server did not recover: {status}")
            time.sleep(0.04)
        return status

    def healed(self) -> Message:
        return self._until(lambda s: s["spares"] and sum(w["ready"] for w in s["workers"]) == 3)

    def _time(self, kind: str, fault: Callable[[], object]) -> None:
        before, began = self.healed()["failover"], time.monotonic()
        fault()
        self._until(lambda s: s["failover"]["workers_lost"] > before["workers_lost"] and not s["failover"]["stranded"])
        reassigned = time.monotonic() - began
        moved = self._until(lambda s: not s["failover"]["behind"])["failover"]["calls_moved"] - before["calls_moved"]
        self.times.setdefault(kind, []).append((reassigned, caught_up := time.monotonic() - began, moved))
        print(
            f"{kind}: {moved} calls reassigned in {reassigned:.2f} s, caught up in {caught_up:.1f} s", file=sys.stderr
        )

    def run(self, faults: int, minutes: float) -> None:
        deadline = time.monotonic() + 60 * minutes
        time.sleep(RAMP_SECONDS + 10)
        for number in itertools.takewhile(lambda _: time.monotonic() < deadline, range(faults)):
            if number == 2 * faults // 3:
                self._until(lambda s: len(s["workers"]) == 3 and s["workers"][-1]["calls"])
                self._time("link cut", self._proxy.cut)
                self._proxy.restore()
            victim = max(self.healed()["workers"], key=lambda worker: worker["calls"])["pid"]
            kind, sent = ("freeze", signal.SIGSTOP) if number % 2 else ("kill", signal.SIGKILL)
            if number == faults // 3:
                kind += ", with the database down"
                self._postgres.stop(crash=True)
                restart = threading.Thread(target=self._restart)
                restart.start()
            self._time(kind, lambda: os.kill(victim, sent))  # noqa: B023

    def _restart(self) -> None:
        time.sleep(OUTAGE_SECONDS)
        self._postgres.start()

    def figures(self) -> dict[str, object]:
        def spread(values: tuple[float, ...]) -> dict[str, float]:
            return {"median": round(float(np.median(values)), 2), "most": round(max(values), 2)}

        names = "reassigned_seconds", "caught_up_seconds", "calls_moved"
        return {
            kind: {"count": len(rows), **dict(zip(names, map(spread, zip(*rows, strict=True)), strict=True))}
            for kind, rows in self.times.items()
        }


def enrol_throughout(url: str, over: Callable[[], bool]) -> tuple[list[str], int]:
    """Return the names that were acknowledged, and how many were tried."""
    acknowledged, audio = [], clip(VOICES[0], "enrol")
    for number in itertools.count():
        if over():
            return acknowledged, number
        request = urllib.request.Request(f"{url}/v1/speakers/new{number}?format={audio.suffix}", audio.read_bytes())
        with suppress(OSError), urllib.request.urlopen(request, timeout=PATIENCE_SECONDS):
            acknowledged.append(f"new{number}")
        time.sleep(2)
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--minutes", type=float, default=60, help="begin no fault after this long")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(XDG_CACHE_HOME=str(folder / "cache"), XDG_DATA_HOME=str(folder / "data"))
        postgres, keys = stack.enter_context(Postgres()), folder / "keys"
        KeyFolder(keys).create([])
        # Many calls claim each account at once, which the limit on attempts would refuse.
        settings = f'store = "{postgres.url()}"\nmodel = "model"\nbus_keys = "keys"\nfailed_attempts = 0\n'
        (folder / "settings.toml").write_text(settings)
        model = shutil.copytree(BUILT_IN, folder / "model")  # Each restarted worker reads it again.
        engine = stack.enter_context(Engine(postgres.url(), model))
        enrol_copies(engine, COPIES)
        server = stack.enter_context(running(folder, "serve", *LOOPBACK, "--workers", 2, "--worker-bus", "127.0.0.1:0"))
        proxy = stack.enter_context(closing(Proxy(split_address(server.addresses["worker_bus"]))))
        stack.enter_context(running(folder, "worker", "--workers", 1, "--gateway", proxy.address))
        calling, watching = (stack.enter_context(Connection(server.addresses["bus"], keys=keys)) for _ in range(2))
        callers, saboteur = Callers(engine, calling, options.calls), Saboteur(watching, postgres, proxy)
        saboteur.healed()
        threads = stack.enter_context(ThreadPoolExecutor())
        sabotage = threads.submit(saboteur.run, options.faults, options.minutes)
        enrolling = threads.submit(enrol_throughout, server.addresses["http"], sabotage.done)
        callers.play(sabotage.done)
        sabotage.result()
        acknowledged, tried = enrolling.result()
        lost = sum(not engine.store.has(name) for name in acknowledged)
        figures = callers.figures() | {
            "enrolments": {"tried": tried, "acknowledged": len(acknowledged), "lost": lost},
            "decisions_in_the_audit_log": len(engine.store.audit(None, action="decision")),
            "workers_lost": watching.status()["failover"]["workers_lost"],
            "tracebacks": sum(log.read_text().count("Traceback") for log in folder.glob("*.log")),
            "faults": saboteur.figures(),
        }
    print(json.dumps(figures, indent=1))
    sys.exit(bool(figures["without_one_final_result"] or figures["wrong_accepts"] or lost))


if __name__ == "__main__":
    main()
