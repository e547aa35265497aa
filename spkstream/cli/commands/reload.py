"""`spkstream reload` and `spkstream shadow`: change a running server, and see first what the change would do."""

import json
from typing import Annotated

import typer

from spkstream.bus.address import DEFAULT_BUS
from spkstream.cli.options import JsonOption
from spkstream.cli.server_options import BusKeysOption

BusOption = Annotated[str, typer.Option(metavar="ENDPOINT", help="The server's bus.")]


def register(app: typer.Typer) -> None:
    app.command()(reload)
    app.command()(shadow)


def reload(bus: BusOption = DEFAULT_BUS, bus_keys: BusKeysOption = None, as_json: JsonOption = False) -> None:
    """Have a server read its settings file and its model again, without dropping a call."""
    from spkstream.bus.client import Client

    with Client(bus, keys=bus_keys) as client:
        done = client.reload()
    rebuild = done["rebuild"]
    line = f"new calls use model {done['model']}; {rebuild['built']} speakers' voiceprints are ready"
    line += "" if rebuild["done"] else ", and the rest are being rebuilt"
    line += f"; {rebuild['failed']} could not be rebuilt, and must enrol again" if rebuild["failed"] else ""
    typer.echo(json.dumps(done) if as_json else line)


def shadow(bus: BusOption = DEFAULT_BUS, bus_keys: BusKeysOption = None, as_json: JsonOption = False) -> None:
    """Compare a server's shadow candidate with the scorers in force."""
    from spkstream.bus.connection import Connection
    from spkstream.errors import SettingsError

    with Connection(bus, keys=bus_keys) as connection:
        found = connection.status()["shadow"]
    if found is None:
        raise SettingsError("the server has no shadow: add a [shadow] table to its settings, and reload it")
    if as_json:
        return typer.echo(json.dumps(found))
    typer.echo("{calls} calls compared, {agreed} decided alike; {skipped} skipped, {failed} failed".format(**found))
    if found["last_failure"]:
        typer.echo(f"last failure: {found['last_failure']}")
    if found["calls"]:
        typer.echo(f"{'':18}{'current':>14}{'candidate':>14}")
        for name in found["current"]:
            typer.echo(f"{name:18}{found['current'][name]!s:>14}{found['candidate'][name]!s:>14}")
        for row in found["decisions"]:
            typer.echo(f"{row['calls']:>7} calls     {row['current']:>14}{row['candidate']:>14}")
        typer.echo(f"correlation of the llrs: {found['correlation']}")
