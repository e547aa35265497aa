"""`spkstream speakers`: look after the store."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import (
    ConsentOption,
    FileKeyOption,
    ForceOption,
    JsonOption,
    LegalBasisOption,
    StoreOption,
    YesOption,
)
from spkstream.cli.store_commands import check_output, confirm, counted, open_store, warn_if_decrypted
from spkstream.errors import SettingsError

Name = Annotated[str, typer.Argument(metavar="NAME", help="An enrolled speaker.")]
Watchlist = Annotated[str | None, typer.Option("--watchlist", help="Only the speakers on this watchlist.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="List, show, delete, export and import enrolled speakers.", no_args_is_help=True)
    commands = {
        "list": list_speakers,
        "show": show,
        "consent": record_consent,
        "delete": delete,
        "export": export,
        "import": import_speakers,
    }
    for name, command in commands.items():
        group.command(name)(command)  # type: ignore[type-var]
    app.add_typer(group, name="speakers")


def list_speakers(
    watchlist: Watchlist = None,
    limit: Annotated[int, typer.Option(min=0, help="How many to list; 0 lists all.")] = 1000,
    after: Annotated[str | None, typer.Option(metavar="NAME", help="Start after this name.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List speakers in order of name."""
    with open_store(store) as voices:
        found = voices.speakers(limit + 1 if limit else None, after, watchlist)
    shown = found[: limit or None]
    if as_json:
        print(json.dumps({"speakers": [speaker.to_dict() for speaker in shown], "more": len(found) > len(shown)}))
    elif not shown:
        print("No speakers.", file=sys.stderr)
    else:
        width = max(len("name"), *(len(speaker.name) for speaker in shown))
        print(f"{'name':{width}}    speech  recordings  updated     watchlists")
        for s in shown:
            lists = ", ".join(s.watchlists)
            print(f"{s.name:{width}}  {s.speech_seconds:6.1f} s  {s.recordings:10}  {s.updated:%F}  {lists}".rstrip())
    if len(found) > len(shown):
        print(f"There are more: add --after {shown[-1].name!r}, or --limit 0 for all.", file=sys.stderr)


def show(name: Name, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show what is held about a speaker."""
    with open_store(store) as voices:
        speaker = voices.speaker(name)
    if as_json:
        print(json.dumps(speaker.to_dict()))
        return
    print(f"name        {speaker.name}")
    print(f"speech      {speaker.speech_seconds:.1f} s, {'kept' if speaker.keeps_speech else 'not kept'}")
    print(f"recordings  {speaker.recordings}")
    print(f"watchlists  {', '.join(speaker.watchlists) or 'none'}")
    print(f"created     {speaker.created:%F %T} UTC")
    print(f"updated     {speaker.updated:%F %T} UTC")
    print(f"last used   {speaker.used:%F %T} UTC")
    print(f"reference   {speaker.reference}")
    for record in speaker.consents:
        print(f"{record.kind:11} {record.text!r}, recorded {record.time:%F %T} UTC by {record.actor}")
    if not speaker.consents:
        print("consent     none recorded")


def record_consent(
    name: Name, consent: ConsentOption = None, legal_basis: LegalBasisOption = None, store: StoreOption = None
) -> None:
    """Add a record of consent, or of a legal basis, to a speaker who is already enrolled."""
    if consent is None and legal_basis is None:
        raise SettingsError("give --consent TEXT or --legal-basis TEXT")
    with open_store(store) as voices:
        voices.record_consent(name, consent, legal_basis)
    print(f"Recorded for {name}.")


def delete(name: Name, yes: YesOption = False, store: StoreOption = None) -> None:
    """Erase a speaker's speech and voiceprints for good."""
    with open_store(store) as voices:
        if not yes and voices.has(name):
            confirm(f"Erase {name!r} for good?", f"{name!r} was not deleted")
        reference = voices.delete(name)
    print(f"Erased {name}. The proof is `spkstream audit --reference {reference}`.")


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="The file to write.")],
    speaker: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this speaker; may repeat.")] = None,
    watchlist: Watchlist = None,
    plain: Annotated[bool, typer.Option("--plain", help="Do not encrypt FILE with the store's key.")] = False,
    force: ForceOption = False,
    store: StoreOption = None,
) -> None:
    """Write speakers, with their speech, voiceprints, consent and watchlists, to a file that only you can read."""
    from spkstream.store import archive, clean_name

    if speaker and watchlist:
        raise SettingsError("give --speaker or --watchlist, not both")
    with open_store(store) as voices:
        check_output(file, voices, force)
        names = dict.fromkeys(map(clean_name, speaker or ()))
        dumps = map(voices.dump, names) if names else archive.dump_all(voices, watchlist)
        count = archive.export(voices, file, dumps, plain=plain)
    how = "encrypted with the store's key" if voices.keeper.cipher.id and not plain else "not encrypted"
    print(f"Exported {counted(count, 'speaker')} to {file}, {how}.")


def import_speakers(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file written by `speakers export`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Erase and replace those already enrolled.")] = False,
    skip: Annotated[bool, typer.Option("--skip-existing", help="Leave those already enrolled as they are.")] = False,
    key: FileKeyOption = None,
    store: StoreOption = None,
) -> None:
    """Add the speakers of an export: all of them or, on any error, none."""
    from spkstream.store import ConflictError
    from spkstream.store.archive import read_export
    from spkstream.store.keys import read_key

    if replace and skip:
        raise SettingsError("give --replace or --skip-existing, not both")
    with open_store(store) as voices:
        dumps = read_export(file, read_key(key) if key else voices.keeper.cipher)
        try:
            count = voices.restore(dumps, "replace" if replace else "skip" if skip else "refuse")
        except ConflictError as error:
            raise ConflictError(f"{error}; add --skip-existing or --replace") from None
    warn_if_decrypted(key, voices)
    print(f"Imported {counted(count, 'speaker')}.")
