"""`spkstream keys`: everything that a secured server needs, in one folder."""

from pathlib import Path
from typing import Annotated

import typer

_ROLES = "With --token: monitor, agent, enroller, analyst, auditor or admin; may repeat."


def register(app: typer.Typer) -> None:
    app.command()(keys)


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the keys go.")],
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="NAME", help="A name or address by which the server is reached; may repeat."),
    ] = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="Add an API token, and print it.")] = None,
    roles: Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help=_ROLES)] = None,
    client: Annotated[str | None, typer.Option(metavar="NAME", help="Add a bus client's own key.")] = None,
    worker: Annotated[str | None, typer.Option(metavar="NAME", help="Add a worker machine's own key.")] = None,
) -> None:
    """Make the bus keys, a TLS certificate, the store key, an admin token, and settings that use them.

    Later, add to the folder with --token, --client or --worker. Nothing is ever overwritten.
    """
    from spkstream.cli.key_folder import KeyFolder
    from spkstream.errors import SettingsError

    made, added = KeyFolder(folder), [name for name in (token, client, worker) if name is not None]
    if len(added) > 1 or (added and hosts):
        raise SettingsError("give one of --token, --client and --worker at a time, and --host only for a new folder")
    if bool(roles) != (token is not None):
        raise SettingsError("--token and --role go together")
    if token is not None:
        typer.echo(made.add_token(token, [role.lower() for role in roles or ()]))
        _say(f"That is the token {token!r}. Only its hash is kept, in {made.settings}. Reload the server to use it.")
    elif added:
        kind = "client" if client is not None else "worker"
        _say(f"Move {made.add_peer(kind, added[0])} to that {kind}'s machine, and give it there as --bus-keys.")
        if kind == "worker":
            _say(f"If the store is encrypted, it also needs {folder / 'store.key'}, named in SPKSTREAM_STORE_KEY.")
    else:
        typer.echo(made.create(hosts or []))
        _say(f"That is the token 'admin'. Only its hash is kept. Start with: spkstream serve --config {made.settings}")
        key = folder / "store.key"
        _say(f"If your store has speakers already, first run: spkstream store encrypt {key}")
        _say(f"Other commands then need SPKSTREAM_STORE_KEY={key.resolve()}")
        _say("Back that key up apart from the store: without it, nobody's voice can be read.")


def _say(line: str) -> None:
    typer.echo(line, err=True)
