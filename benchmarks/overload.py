"""Three times the calls that a server admits: `python benchmarks/overload.py [--times 3] [--ramp SECONDS]`.

The server has one worker and default settings. The calls are those of `spkstream load`, and their number is a multiple
of the limit that the idle worker reports. Each line places two calls, so the excess lasts as calls come and go.
The exit status is 1 if an admitted call was lost, or their p99 delay reached 300 ms.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import LOOPBACK, running

from spkstream.bus.connection import Connection, Message
from spkstream.bus.load import Plan, Sender, run_load

_KEPT = "finished", "peak_calls", "p50_ms", "p99_ms", "max_ms", "worker_waited_seconds", "generator_late_ms"


class Counting(Sender):
    refused = 0

    def call_of(self, message: Message) -> int | None:
        Counting.refused += message.get("reason") == "overloaded" and not message["audio_seconds"]
        return super().call_of(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, default=3)
    parser.add_argument("--seconds", type=float, default=60, help="the length of a call")
    parser.add_argument("--ramp", type=float, help="the time over which the lines start; default: a call's length")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "settings.toml").write_text('store = "voices.db"\n')
        with running(folder, "serve", *LOOPBACK, "--workers", 1) as server, Connection(server.addresses["bus"]) as bus:
            while not (status := bus.status())["spares"]:
                time.sleep(0.1)
            limit, ramp = status["workers"][0]["limit"], options.seconds if options.ramp is None else options.ramp
            plan, rows = Plan(round(options.times * limit), options.seconds, ramp, options.rounds), []
            with ThreadPoolExecutor(1) as thread:
                load = thread.submit(run_load, bus.endpoint, plan, Counting)
                while not load.done():
                    [worker] = (status := bus.status())["workers"]
                    memory = status["memory_bytes"] >> 20, worker["memory_bytes"] >> 20
                    rows.append((status["calls"], worker["limit"], worker["load"], status["load"], *memory))
                    time.sleep(1)
    found, columns = load.result(), ("calls", "limit", "worker load", "gateway load", "gateway MB", "worker MB")
    print(f"| second | {' | '.join(columns)} |", file=sys.stderr)
    for second in range(0, len(rows), max(len(rows) // 18, 1)):
        print(f"| {second} | {' | '.join(map(str, rows[second]))} |", file=sys.stderr)
    figures = {
        "idle_limit": limit,
        "offered_at_once": plan.calls,
        "refused": Counting.refused,
        "admitted_and_lost": found["lost"] - Counting.refused,
        **{name: found[name] for name in _KEPT},
        "most_gateway_mb": max(row[-2] for row in rows),
        "most_worker_mb": max(row[-1] for row in rows),
    }
    print(json.dumps(figures, indent=1))
    sys.exit(bool(figures["admitted_and_lost"] or figures["p99_ms"] >= 300))


if __name__ == "__main__":
    main()
