"""`spkstream watchlists`: the lists of voices that every live call is checked against."""

import json
import sys
from typing import Annotated

import typer

from spkstream.cli.options import JsonOption, StoreOption
from spkstream.cli.store_commands import open_store

Watchlist = Annotated[str, typer.Argument(metavar="LIST", help="The watchlist.")]
Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Enrolled speakers.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="List watchlists, and put enrolled speakers on or off them.", no_args_is_help=True)
    group.command("list")(list_watchlists)
    group.command()(add)
    group.command()(remove)
    app.add_typer(group, name="watchlists")


def list_watchlists(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the watchlists and their sizes. `speakers list --watchlist LIST` shows who is on one."""
    with open_store(store) as voices:
        sizes = voices.watchlists()
    if as_json:
        print(json.dumps({"watchlists": [{"name": name, "speakers": size} for name, size in sizes.items()]}))
    elif not sizes:
        print("No watchlists.", file=sys.stderr)
    else:
        width = max(len("name"), *map(len, sizes))
        print("\n".join(f"{name:{width}}  {size:>8}" for name, size in [("name", "speakers"), *sizes.items()]))


def add(watchlist: Watchlist, names: Names, store: StoreOption = None) -> None:
    """Put speakers on a watchlist, which is made if it is new. An unknown name changes nothing."""
    with open_store(store) as voices:
        for speaker in [voices.speaker(name) for name in names]:
            voices.add_to_watchlist(speaker.name, watchlist)
            print(f"{speaker.name} is on {watchlist}.")


def remove(watchlist: Watchlist, names: Names, store: StoreOption = None) -> None:
    """Take speakers off a watchlist. They stay enrolled. An unknown name changes nothing."""
    from spkstream.store import clean_name

    with open_store(store) as voices:
        for speaker in [voices.speaker(name) for name in names]:
            voices.remove_from_watchlist(speaker.name, watchlist)
            listed = clean_name(watchlist, "watchlist") in speaker.watchlists
            print(f"{speaker.name} {'is off' if listed else 'was not on'} {watchlist}.")
