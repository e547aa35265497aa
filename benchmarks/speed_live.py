"""Live calls over the bus and through each tap, by live_calls.py and taps.py. Calls run in real time."""

import json
import sys
from pathlib import Path

from timing import Row, run

SECONDS = 60
WORKER_CALLS = {"`gmm-ubm`": 6000, "the default, and a watchlist of 10,000": 3000}
SERVER_CALLS, TAP_CALLS, LISTED = 2000, 1000, 10_000


def script(name, *options):
    said = run(sys.executable, Path(__file__).with_name(name), "--seconds", SECONDS, *options).stdout
    print(f"\n{name} {' '.join(map(str, options))}\n{said}", end="", flush=True)
    return said.splitlines()


def calls(count, *options):
    figures = json.loads(script("live_calls.py", "--json", "--churn", "--calls", count, *options)[-1])
    measured = "{peak_calls:,} calls, {lost} lost, p99 {p99_ms_at_peak} ms; {calls_per_worker_core:,} a worker core"
    return figures, measured.format(**figures), figures["peak_calls"] >= count and not figures["lost"]


def live(arguments):
    ways = ["--scorer", "gmm-ubm"], ["--watchlist", LISTED]
    for (name, count), options in zip(WORKER_CALLS.items(), ways, strict=True):
        figures, measured, held = calls(count, *options)
        target = f"{count:,}, p99 100 ms"
        met = held and figures["p99_ms_at_peak"] < 100
        yield Row(f"live calls a worker, coming and going, {name}", target, measured, met)
    _, measured, held = calls(SERVER_CALLS, "--serve")
    yield Row("the whole default server with its load generator", f"{SERVER_CALLS:,}, none lost", measured, held)


def taps(arguments):
    header, _, *rows = (row.strip("| ").split(" | ") for row in script("taps.py", "--calls", TAP_CALLS))
    for cells in (dict(zip(header, row, strict=True)) for row in rows):
        measured = f"{cells['Calls a gateway core, by CPU time']} a gateway core by CPU time; {cells['Lost']} lost"
        yield Row(f"{cells['Calls']} calls through {cells['Tap']}", "", f"{measured}, p99 {cells['p99, ms']} ms", None)
