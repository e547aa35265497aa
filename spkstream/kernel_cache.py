"""Where compiled kernels are kept, and the notice that they are being compiled.

numba writes to NUMBA_CACHE_DIR, else beside the source, else in the user's cache folder. This adds a private temporary
folder as a last resort, and reads what `spkstream warm` left beside the source of an install that is now read-only.
"""

import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_NOTICE = "SPKSTREAM_COMPILE_NOTICE"
"""The command sets it to the path of a file, which the first of its processes to compile creates."""


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._beside = Path(inspect.getfile(function)).with_name("__pycache__")
        self._ours = function.__module__.startswith("spkstream.")

    def _load(self, signature: Any, context: Any) -> Any:
        """Before it loads, numba imports all that it could compile, which takes longer than a whole `verify`.

        Our own kernels need only its allocator. A plugin's may need more, such as the symbols for hashing.
        """
        if not self._ours:
            return super().load_overload(signature, context)
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = self._load(signature, context)
        if found is None and not os.access(self._beside, os.W_OK):
            installed, impl = copy(self), self._impl
            stamp = impl.locator.get_source_stamp()
            installed._cache_file = IndexDataCacheFile(str(self._beside), impl.filename_base, stamp)
            with suppress(OSError):
                found = installed._load(signature, context)
        if found is None:
            announce()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run its time, and this one nothing.
            super().save_overload(signature, compiled)


def cache_for(function: Callable[..., Any]) -> FunctionCache | None:
    """None if no folder at all can be written."""
    with suppress(RuntimeError):
        return _Cache(function)
    with suppress(RuntimeError, OSError):
        (folder := Path(tempfile.gettempdir(), f"spkstream-kernels-{os.getuid()}")).mkdir(0o700, exist_ok=True)
        found = folder.lstat()  # Whoever can write a cache can run code here.
        if (found.st_uid, found.st_mode) == (os.getuid(), found.st_mode & stat.S_ISGID | stat.S_IFDIR | 0o700):
            os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(folder)
            return _Cache(function)
    return None


def announce() -> None:
    """Say why the command is slow, once for all its processes. As a library, spkstream says nothing."""
    if not (marker := os.environ.get(_NOTICE)):
        return
    try:
        Path(marker).touch(0o600, exist_ok=False)
    except OSError:
        return
    cause = "this is their first use since spkstream was installed or changed; later runs reuse them"
    if (structlog := sys.modules.get("structlog")) and structlog.is_configured():
        structlog.get_logger().info("compiling kernels", cause=cause)
    else:
        print(f"Compiling kernels for this processor, which can take a minute: {cause}.", file=sys.stderr, flush=True)
