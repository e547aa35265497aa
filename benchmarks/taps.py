"""How many calls one gateway core takes through each tap: `python benchmarks/taps.py [--calls N] [--via NAME ...]`.

Each row is one run of `spkstream load --via` against a fresh server with one worker. The figure is seconds of audio for
each second of the gateway's CPU time, so it holds even where the machine could not also generate and score that many
calls. On loopback the system charges a packet's way through the network stack to its sender.

A gateway's ticks take the same time however many calls it has. A short run with ten calls measures that, and the last
figure by CPU time charges it once to a full core, where the others charge it to every `--calls`.
"""

import argparse
import json
import subprocess
import sys

COLUMNS = {
    "peak_calls": "Calls",
    "lost": "Lost",
    "calls_per_gateway_core": "Calls a gateway core, by CPU time",
    "calls_per_gateway_core_at_peak": "The same, while every call is up",
    "calls_per_full_gateway_core": "With the ticks charged once",
    "gateway_kb_per_call": "Gateway KB a call",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "worker_waited_seconds": "Worker waiting for a core, s",
    "generator_late_ms": "Generator late, ms",
}


def load(via: str, calls: int, seconds: float) -> dict:
    command = [sys.executable, "-m", "spkstream", "load", "--via", via, "--workers", "1", "--json"]
    done = subprocess.run([*command, "--calls", str(calls), "--seconds", str(seconds)], capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def measure(via: str, calls: int, seconds: float) -> dict:
    figures, few = load(via, calls, seconds), load(via, 10, 5)
    ticks = 10 / few["calls_per_gateway_core_at_peak"]
    each = (figures["gateway_cpu_seconds"] - ticks * 1.25 * seconds) / (calls * seconds)  # The ramp adds a quarter.
    return figures | {"calls_per_full_gateway_core": round((1 - ticks) / each) if each > 0 else None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--via", nargs="+", default=["rtp", "audiosocket", "twilio"])
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    if not options.json:
        print(f"| Tap | {' | '.join(COLUMNS.values())} |\n{'|---' * (1 + len(COLUMNS))}|")
    for via in options.via:
        figures = measure(via, options.calls, options.seconds)
        row = f"| {via} | {' | '.join(str(figures[name]) for name in COLUMNS)} |"
        print(json.dumps(figures) if options.json else row, flush=True)


if __name__ == "__main__":
    main()
