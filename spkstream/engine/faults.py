"""Running a plugin's code so that its fault has a name, and is its own."""

import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import numpy as np

from spkstream.engine.result import SCORER_FAILED
from spkstream.errors import ModelError

T = TypeVar("T")

HUNG = "did not answer"


class PluginError(ModelError):
    """A plugin's fault. `reason` is what a call that needed it says."""

    def __init__(self, message: str, reason: str = SCORER_FAILED) -> None:
        super().__init__(message)
        self.reason = reason


def blame(who: str, error: BaseException) -> PluginError:
    """`who` is such as "the scorer gmm"."""
    if isinstance(error, PluginError):
        return error
    return PluginError(f"{who} failed: {type(error).__name__}: {error}"[:500])


def hung(who: str, seconds: float) -> PluginError:
    return PluginError(f"{who} {HUNG} within {seconds:g} s")


def within(seconds: float, who: str, work: Callable[[], T]) -> T:
    """Run on another thread, and raise `PluginError` for any fault. A thread that hangs is left behind."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=who, daemon=True).start()
    if not wait([future], seconds).done:
        raise hung(who, seconds)
    if error := future.exception():
        raise blame(who, error) from error
    return future.result()


def checked(values: Any, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """What a plugin returned, if it is finite and has this shape."""
    with np.errstate(over="ignore"):
        array: np.ndarray = np.asarray(values, dtype)
    if array.shape != shape:
        raise ValueError(f"it returned the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise ValueError("it returned a value that is not finite")
    return array


def report(cause: str) -> None:
    """Tell a server's log, or else standard error."""
    if (structlog := sys.modules.get("structlog")) and structlog.is_configured():
        structlog.get_logger().error("plugin failed", cause=cause)
    else:
        logging.getLogger("spkstream").error(cause)
