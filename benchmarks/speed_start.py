"""Starting: with no kernel compiled, as after installing, and on a large store."""

import os
import tempfile
from functools import partial

from store import ENROLMENT, by_size, fill
from timing import SPKSTREAM, Row, run, timed


def first_run(arguments):
    """Each command has an empty cache of kernels. `warm` compiles all that a server does before it is ready."""
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        for command, *rest in ("enroll", "ana", ENROLMENT), ("warm",):
            own = {"NUMBA_CACHE_DIR": f"{folder}/{command}", "SPKSTREAM_STORE": f"{folder}/voices.db"}
            took = timed(partial(run, *SPKSTREAM, command, *rest, env=os.environ | own))
            said = "Compiling kernels" in took.result.stderr
            measured = f"{took}, and it {'says' if said else 'does not say'} why"
            yield Row(f"the first run after installing, `{command}`", "30 s", measured, said and took.wall < 30)


def large_store(arguments):
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        fill(small := f"{folder}/small.db", 100)
        fill(large := f"{folder}/large.db", 100_000)
        for name, (few, many) in by_size([small, large], 2, ["Store()", "verify", "speakers list"]):
            measured = f"{many / few:.2f} x: {many:.3f} s against {few:.3f} s"
            yield Row(f"`{name}` with 100,000 speakers", "2 x 100 speakers", measured, many < 2 * few)
