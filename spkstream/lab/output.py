"""Writing a result file so that a failure leaves the old one in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from spkstream.errors import SpkstreamError
from spkstream.files import replacing


@contextmanager
def write_atomically(path: str | os.PathLike) -> Iterator[IO[str]]:
    """Open a UTF-8 text file that takes the place of `path` once it is whole. Its folder is made if need be."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be replaced.
            with open(path, "w", encoding="utf-8", newline="") as file:
                yield file
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target, "x", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise SpkstreamError(f"cannot write {os.fspath(path)}: {(error.strerror or str(error)).lower()}") from error
