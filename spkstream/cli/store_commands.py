"""What the commands that look after the store have in common."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from spkstream.errors import StoreError

if TYPE_CHECKING:
    from spkstream.store import Store


def open_store(location: str | None) -> "Store":
    from spkstream.store import Store

    return Store(location)


def confirm(question: str, otherwise: str) -> None:
    try:
        confirmed = typer.confirm(question, err=True)
    except typer.Abort:
        confirmed = False
    if not confirmed:
        raise StoreError(f"{otherwise}; answer y, or add --yes")


def check_output(file: Path, store: "Store", force: bool) -> None:
    """Refuse to write over the store or its key and, unless forced, over anything else."""
    if not file.parent.is_dir():
        raise StoreError(f"cannot write {file}: there is no folder {file.parent}")
    keeper = store.keeper
    own = [f"{keeper.database.path}{suffix}" for suffix in ("", "-wal", "-shm", "-lock") if keeper.database.path]
    if file.resolve() in (
        Path(path).expanduser().resolve() for path in (*own, keeper.deletion_log, keeper.key) if path
    ):
        raise StoreError(f"{file} is part of the store itself; name another file")
    if file.exists() and not (force and file.is_file()):
        raise StoreError(f"{file} exists; " + ("add --force to overwrite it" if file.is_file() else "name a file"))


def warn_if_decrypted(key: Path | None, store: "Store") -> None:
    if key and not store.keeper.cipher.id:
        typer.echo(f"warning: {store.label} is not encrypted; `spkstream store encrypt KEY` encrypts it", err=True)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"
