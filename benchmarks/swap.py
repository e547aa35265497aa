"""Swap the model or the scorers under live calls, and count the calls lost: `python benchmarks/swap.py [--to MODEL]`.

A real `spkstream serve` with one worker holds the calls of `load`, which end and start evenly throughout. Once all are
up, its settings file is changed and it is told to reload. With no --to, the change is to the scorer gmm-ubm.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spkstream import Engine
from spkstream.bus.client import Client
from spkstream.bus.load import Plan, Sender, run_load
from spkstream.demo_clips import VOICES, clip


class Counting(Sender):
    """Counts the final results of each model and its thresholds, and the calls that met more than one."""

    def __init__(self, connection):
        super().__init__(connection)
        self.first, self.finals, self.changed = {}, Counter(), set()

    def call_of(self, message):
        if (call := super().call_of(message)) is not None:
            version = f"{message['model']} {message['thresholds']}"
            self.finals[version] += message["final"]
            if self.first.setdefault(call, version) != version:
                self.changed.add(call)
        return call


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--to", type=Path, help="the model folder to swap to")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        config, bus, senders = Path(folder, "server.toml"), f"ipc://{folder}/bus", []
        settings = f'store = "voices.db"\nbus = "{bus}"\nhttp = "off"\nworkers = 1\nlog_level = "warning"\n'
        settings += "max_load = 0\nspare_workers = 0\n"
        config.write_text(settings)
        with Engine(f"{folder}/voices.db") as engine:
            for voice in VOICES:
                engine.enroll(voice, clip(voice, "enrol"))

        def via(connection):
            senders.append(Counting(connection))
            return senders[0]

        with subprocess.Popen([sys.executable, "-m", "spkstream", "serve", "--config", config]) as server:
            try:
                with Client(bus, timeout=600) as client:
                    load = thread.submit(
                        run_load, bus, Plan(options.calls, options.seconds, options.seconds / 2, 2), via
                    )
                    time.sleep(options.seconds / 2 + 1)
                    change = f"model = {json.dumps(str(options.to.resolve()))}" if options.to else ""
                    config.write_text(settings + (change or 'policy = {scorers = ["gmm-ubm"]}'))
                    began, before = time.monotonic(), client.connection.status()["calls"]
                    done = client.reload()
                    seconds, after = time.monotonic() - began, client.connection.status()["calls"]
                    figures = load.result()
            finally:
                server.terminate()
    report = {name: figures[name] for name in ("peak_calls", "finished", "lost", "lost_by_reason", "p50_ms", "p99_ms")}
    report |= {"calls_at_request": before, "calls_at_switch": after, "swap_seconds": round(seconds, 1), **done}
    print(json.dumps(report | {"finals": senders[0].finals, "changed_in_mid_call": len(senders[0].changed)}, indent=1))


if __name__ == "__main__":
    main()
