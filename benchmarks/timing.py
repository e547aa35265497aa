"""What the parts of run.py share: clocks, commands and tables."""

import resource
import subprocess
import sys
import time
from typing import Any, NamedTuple

SPKSTREAM = sys.executable, "-m", "spkstream"


class Row(NamedTuple):
    """A line of the last table. `met` is None where there is no target."""

    work: str
    target: str
    measured: str
    met: bool | None


class Timed(NamedTuple):
    wall: float
    cpu: float
    """With that of child processes."""
    result: Any

    def __str__(self):
        return f"{self.wall:.2f} s ({self.cpu:.2f} s CPU)"


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work, repeats=1):
    """The least wall time and the least CPU time of some runs, and the last result."""
    walls, cpus = [], []
    for _ in range(repeats):
        began, used, result = time.perf_counter(), cpu(), work()
        walls.append(time.perf_counter() - began)
        cpus.append(cpu() - used)
    return Timed(min(walls), min(cpus), result)


def run(*command, statuses=(0,), **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    if done.returncode not in statuses:
        raise RuntimeError(f"{' '.join(done.args)} ended with status {done.returncode}:\n{done.stderr}")
    return done


def line(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def write_list(path, header, rows):
    path.write_text("\n".join("\t".join(map(str, row)) for row in [header, *rows]) + "\n")
    return path
