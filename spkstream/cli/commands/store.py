"""`spkstream store`: retention periods, the need for consent, and encryption."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spkstream.cli.options import JsonOption, StoreOption, YesOption
from spkstream.cli.store_commands import confirm, counted, open_store
from spkstream.errors import SettingsError

if TYPE_CHECKING:
    from spkstream.store import Rules, Swept

_FOR_EVER = "forever"


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Set retention periods, require consent, and encrypt the store.", no_args_is_help=True)
    group.command()(show)
    group.command("set")(set_rules)
    group.command()(sweep)
    group.command()(encrypt)
    app.add_typer(group, name="store")


def _print_rules(rules: "Rules") -> None:
    def period(days: float | None, start: str = "") -> str:
        return "for ever" if days is None else f"for {days:g} days{start}"

    print(f"speakers kept   {period(rules.speaker_days, ' from their last use')}")
    print(f"speech kept     {period(rules.speech_days)}")
    print(f"audit log kept  {period(rules.audit_days)}")
    print(f"consent         {'required' if rules.require_consent else 'optional'}")


def _amounts(swept: "Swept") -> str:
    entries = counted(swept.audit_entries, "audit entry", "audit entries")
    return f"{counted(swept.speakers, 'speaker')}, {counted(swept.recordings, 'recording')} and {entries}"


def show(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show where the store is, and the rules that it is kept by."""
    with open_store(store) as voices:
        rules, keeper = voices.rules(), voices.keeper
        facts = {"store": voices.label, "speakers": voices.count(), "encrypted": bool(keeper.cipher.id)}
    facts |= {"indexes": str(keeper.database.index_folder), "deletion_log": str(keeper.deletion_log)}
    if as_json:
        print(json.dumps(facts | asdict(rules)))
        return
    for name, value in (facts | {"encrypted": "yes" if facts["encrypted"] else "no"}).items():
        print(f"{name.replace('_', ' '):16}{value}")
    _print_rules(rules)


def _days(text: str) -> float | None:
    try:
        return None if text.lower().replace(" ", "") == _FOR_EVER else float(text)
    except ValueError:
        raise SettingsError(f"a period is a number of days, such as 365, or `{_FOR_EVER}`; not {text!r}") from None


def _period(what: str) -> Any:
    return typer.Option(metavar="DAYS", help=f"How long to keep {what}, or `{_FOR_EVER}`.")


def set_rules(
    speaker_days: Annotated[str | None, _period("a speaker after their last use")] = None,
    speech_days: Annotated[str | None, _period("enrolment speech")] = None,
    audit_days: Annotated[str | None, _period("audit entries")] = None,
    require_consent: Annotated[bool | None, typer.Option(help="Refuse an enrolment with no record of it.")] = None,
    yes: YesOption = False,
    store: StoreOption = None,
) -> None:
    """Change the rules that every process obeys. It asks first if they would erase anything now."""
    periods = {"speaker_days": speaker_days, "speech_days": speech_days, "audit_days": audit_days}
    changes: dict[str, Any] = {name: _days(text) for name, text in periods.items() if text is not None}
    changes |= {} if require_consent is None else {"require_consent": require_consent}
    if not changes:
        raise SettingsError("give --speaker-days, --speech-days, --audit-days or --require-consent")
    with open_store(store) as voices:
        rules = replace(voices.rules(), **changes)
        if not yes and any(expired := voices.expired_under(rules)):
            confirm(f"This erases {_amounts(expired)} now. Go on?", "the rules were not changed")
        swept = voices.set_rules(rules)
    _print_rules(rules)
    if any(swept):
        print(f"Erased {_amounts(swept)}.")


def sweep(store: StoreOption = None) -> None:
    """Erase what is past its retention period, as a running server does."""
    with open_store(store) as voices:
        voices.enforce_retention()
    print("Nothing in the store is past its retention period.")


def encrypt(
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The new key's file. If there is none, one is made.")],
    store: StoreOption = None,
) -> None:
    """Encrypt the store, or rotate its key; SPKSTREAM_STORE_KEY names the old one. It does all or nothing."""
    from spkstream.store import NotEncryptedError, Store
    from spkstream.store.keys import create_key

    try:
        voices = Store(store)
    except NotEncryptedError:  # The environment already names the key to come.
        voices = Store(store, key="")
    with voices:
        if not key.exists():
            create_key(key)
            print(f"Made the key {key}. Keep a copy apart from the store and its backups: without it, both are lost.")
        count = voices.encrypt(key)
    print(f"Encrypted {counted(count, 'speaker')} in {voices.label}.")
    print(f"Now set SPKSTREAM_STORE_KEY, or `store_key`, to {key.resolve()}.")
    if voices.keeper.database.path is None:
        print("PostgreSQL keeps the old rows until you run VACUUM FULL, and in its write-ahead log and backups.")
