"""Writing files: whole or not at all, for their owner alone, or so that they survive a power cut."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def private(name: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(name, flags, 0o600)


@contextmanager
def replacing(path: Path, mode: str = "xb", **options: Any) -> Iterator[IO[Any]]:
    """`open` a file that takes the place of `path` once it is whole. With no `opener`, it keeps the old permissions."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, mode, **options) as file:
            if "opener" not in options and path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync(file: IO[Any]) -> None:
    """Put what has been written on disk."""
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Put a file's new name on disk."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
