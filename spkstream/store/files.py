"""Files that only their owner can read, and that survive a power cut."""

import os
from pathlib import Path


def private(name: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(name, flags, 0o600)


def sync_folder(folder: Path) -> None:
    """Put a file's new name on disk."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
