import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import FileKeyOption, JsonOption, StoreOption
from spkstream.cli.store_commands import counted, open_store, warn_if_decrypted

_LEFT_OUT = {"present": "already enrolled", "deleted": "deleted since", "expired": "past the retention period"}


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file written by `backup`.")],
    deletions: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The lost store's deletion log; may repeat.")
    ] = None,
    without_deletions: Annotated[
        bool, typer.Option("--without-deletions", help="Restore with no log, which may revive deleted speakers.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also undo later changes to the backup's speakers.")
    ] = False,
    key: FileKeyOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add from a backup what the store lacks, but nobody who has been deleted since."""
    from spkstream.store.restore import restore

    with open_store(store) as voices:
        own_key = voices.keeper.key
        done = restore(
            voices, file, key=key, deletion_logs=deletions or (), without_deletions=without_deletions, overwrite=replace
        )
    warn_if_decrypted(key, voices)
    if voices.keeper.key != own_key:
        typer.echo(f"The new store is encrypted too: set SPKSTREAM_STORE_KEY, or `store_key`, to {key}.", err=True)
    if as_json:
        print(json.dumps(asdict(done) | {"time": done.time.isoformat()}))
        return
    print(f"Restored {counted(done.restored, 'speaker')} from the backup of {done.time:%F %T} UTC.")
    for outcome, cause in _LEFT_OUT.items():
        if count := getattr(done, outcome):
            print(f"Left out {count}: {cause}.")


def register(app: typer.Typer) -> None:
    app.command()(restore)
