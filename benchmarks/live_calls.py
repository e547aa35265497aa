"""How many real-time calls one worker holds: `python benchmarks/live_calls.py [--calls N ...]`.

Each row is one run of the load generator against a fresh server with one worker. The gateway and the generator
share the machine with it, so use a quiet one with two cores or more.
"""

import argparse
import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from servers import LOOPBACK, enrol_copies, fill_watchlist, running

from spkstream import Engine
from spkstream.bus.load import Plan, Sender, run_load
from spkstream.bus.settings import ServerSettings, read_settings
from spkstream.bus.temporary import temporary_server
from spkstream.demo_clips import VOICES

COLUMNS = {
    "peak_calls": "Calls",
    "lost": "Lost",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "p99_ms_at_peak": "p99 while every call is up, ms",
    "calls_per_worker_core": "Calls a worker core, by CPU time",
    "calls_per_gateway_core": "Calls a gateway core, by CPU time",
    "worker_kb_per_call": "Worker KB a call, with voiceprint",
    "worker_kb_less_voiceprint": "Without",
    "gateway_kb_per_call": "Gateway KB a call",
    "speech_share": "Speech share",
    "worker_waited_seconds": "Worker waiting for a core, s",
    "generator_late_ms": "Generator late, ms",
}


class Enrolled(Sender):
    """Each call claims a speaker of its own in the store, who has its voice."""

    def claim(self, call: int) -> dict[str, str]:
        return {"speaker": f"{VOICES[call % len(VOICES)]} {call // len(VOICES)}"}


def prepare(settings: ServerSettings, speakers: int, listed: int) -> float:
    """Fill the store, and return the KB of a call's voiceprint."""
    with Engine(settings.store, settings.model, settings.policy) as engine:
        if speakers or listed:
            enrol_copies(engine, math.ceil(speakers / len(VOICES)), speech=False)
        if listed:
            fill_watchlist(engine, listed)
        prints = engine.rehearsal_voiceprint(0).prints
        return sum(prints[member.name].values.nbytes for member in engine.model.members(engine.policy.scorers)) / 1000


@contextmanager
def default_server(folder: Path, settings: ServerSettings, options: argparse.Namespace) -> Iterator[str]:
    """`spkstream serve`, with no settings but its store, free ports and what the options give."""
    given = {"store": settings.store, "model": options.model, "tick_ms": options.tick_ms}
    given["policy.scorers"] = options.scorer
    (folder / "settings.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in given.items() if v))
    with running(folder, "serve", *LOOPBACK) as server:
        yield server.addresses["bus"]


def measure(calls: int, folder: Path, options: argparse.Namespace) -> dict:
    plan = Plan(calls, options.seconds, options.seconds / 4)
    if options.churn:
        plan = Plan(
            calls, options.seconds, options.seconds, 1 + (options.hold or options.seconds / 3) / options.seconds
        )
    settings = read_settings(
        workers=1,
        calls_per_worker=calls * (1 + options.churn),
        store=str(folder / "voices.db"),
        model=options.model,
        tick_ms=options.tick_ms,
        log_level="warning",
        policy={"scorers": options.scorer},
    )
    voiceprint_kb = prepare(settings, math.ceil(calls * plan.rounds) * options.serve, options.watchlist)
    with default_server(folder, settings, options) if options.serve else temporary_server(settings) as endpoint:
        figures = run_load(endpoint, plan, Enrolled if options.serve else Sender)
    return figures | {"worker_kb_less_voiceprint": round(figures["worker_kb_per_call"] - voiceprint_kb, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[2000, 3000, 6000])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--churn", action="store_true", help="hold the load while calls end and start evenly")
    parser.add_argument("--hold", type=float, help="with --churn, for this many seconds; default: a third of a call")
    parser.add_argument("--watchlist", type=int, default=0, metavar="N", help="check calls against this many voices")
    parser.add_argument(
        "--serve",
        action="store_true",
        help="run `spkstream serve` with its default settings, and claim enrolled speakers, so that admission by "
        "load, the spare worker, the audit log, the limit on attempts and the self-check all take part",
    )
    parser.add_argument("--scorer", action="append")
    parser.add_argument("--model", type=os.path.abspath, default=os.environ.get("SPKSTREAM_MODEL") or None)
    parser.add_argument("--tick-ms", type=float)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    if not options.json:
        print(f"| {' | '.join(COLUMNS.values())} |\n{'|---' * len(COLUMNS)}|")
    for calls in options.calls:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(calls, Path(folder), options)
        row = f"| {' | '.join(str(figures[name]) for name in COLUMNS)} |"
        print(json.dumps(figures) if options.json else row, flush=True)


if __name__ == "__main__":
    main()
