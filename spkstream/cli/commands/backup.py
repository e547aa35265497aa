from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import ForceOption, StoreOption
from spkstream.cli.store_commands import check_output, counted, open_store
from spkstream.errors import StoreError


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="The file to write.")],
    force: ForceOption = False,
    store: StoreOption = None,
) -> None:
    """Write the whole store to one file, while a server runs. If the store is encrypted, so is the file."""
    from spkstream.store.backup import back_up

    with open_store(store) as voices:
        if not voices.generation():  # A mistyped or lost store is made afresh, and must not replace a good backup.
            raise StoreError(f"the store {voices.label} is new and empty, so no backup was written")
        check_output(file, voices, force)
        count = back_up(voices, file)
    print(f"Backed up {counted(count, 'speaker')} to {file}, {'' if voices.keeper.cipher.id else 'not '}encrypted.")
    print(f"To restore it on another machine you also need the newest {voices.keeper.deletion_log}.")


def register(app: typer.Typer) -> None:
    app.command()(backup)
