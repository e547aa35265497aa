"""Real `spkstream` commands on loopback, for the benchmarks of live calls, faults, overload and churn."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from spkstream import Engine
from spkstream.demo_clips import VOICES, clip
from spkstream.store import Recording

LOOPBACK = ("--bus", "127.0.0.1:0", "--http", "127.0.0.1:0")


@dataclass
class Running:
    process: psutil.Popen
    addresses: dict[str, str]
    log: Path


@contextmanager
def running(folder: Path, command: str, *options: object) -> Iterator[Running]:
    """Run a command with the settings in `folder`, from when it is ready to the end of the block."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPKSTREAM_")}
    arguments = [sys.executable, "-m", "spkstream", command, "--config", folder / "settings.toml", *map(str, options)]
    with (log := folder / f"{command}.log").open("w") as output:
        process = psutil.Popen(arguments, stderr=output, env=environment)
    try:
        while not (ready := [line for line in log.read_text().splitlines() if '"event": "ready"' in line]):
            if process.poll() is not None:
                raise SystemExit(f"`spkstream {command}` stopped as it started:\n{log.read_text()}")
            time.sleep(0.1)
        yield Running(process, json.loads(ready[0]), log)
    finally:
        if process.poll() is None:
            process.terminate()
        try:
            process.wait(30)
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.kill()


def enrol_copies(engine: Engine, count: int, *, speech: bool = True) -> None:
    """Enrol each demo voice under its own name, and `count` times more as "VOICE N", with or without its speech."""
    originals = []
    for voice in VOICES:
        engine.enroll(voice, clip(voice, "enrol"))
        original = engine.store.dump(voice)
        originals.append(original if speech else replace(original, recordings=[Recording(None, 20)]))
    engine.store.restore(replace(one, name=f"{one.name} {number}") for number in range(count) for one in originals)


def fill_watchlist(engine: Engine, count: int) -> None:
    """After `enrol_copies`, list voices that match nobody: a real voiceprint, turned by a different step for each."""
    searcher, original = engine.model.searcher.name, engine.store.dump(VOICES[0])
    real = engine.build_voiceprints(VOICES[0]).prints[searcher]
    original = replace(original, recordings=[Recording(None, 20)], watchlists=("fraud",))
    values = np.random.default_rng(0).permutation(real.values)
    turned = (real._replace(values=np.roll(values, step)).to_bytes() for step in range(count))
    engine.store.restore(
        replace(original, name=f"listed {number}", prints={engine.model.id: {searcher: found}})
        for number, found in enumerate(turned)
    )
    engine.refresh()
