"""Child processes that cannot outlive their parent.

A child is a fresh interpreter in its own process group, so that Ctrl-C reaches only the parent. It reads its settings
from standard input, and stops when that pipe closes, as it does even if the parent is killed.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

from spkstream.bus.settings import ServerSettings

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1


def spawn(module: str, settings: ServerSettings, *arguments: str, stdout: int | None = None) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        bufsize=0,
        env=os.environ | _ONE_THREAD,
        process_group=0,  # Linux schedules each session as one, so in a new one its niceness would count for nothing.
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.write(settings.model_dump_json().encode() + b"\n")
    return process


def inherited_settings() -> ServerSettings:
    return ServerSettings.model_validate_json(sys.stdin.buffer.readline())


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends, even if it is hung or frozen by then."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        pipe = select.poll()
        pipe.register(sys.stdin, select.POLLHUP)
        if pipe.poll(0):
            os._exit(0)


def ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None
    process.stdin.close()


def stop(process: subprocess.Popen[bytes], patience: float) -> None:
    """Ask the child to stop, and kill it if it has not after `patience` seconds."""
    ask_to_stop(process)
    try:
        process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
