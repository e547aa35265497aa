import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spkstream.cli.options import StoreOption
from spkstream.cli.store_commands import open_store
from spkstream.errors import SettingsError

if TYPE_CHECKING:
    from spkstream.store import AuditEntry, Store

_PAGE = 1000
_NOT_SHOWN = ("model", "thresholds")


def _time(text: str | None) -> datetime | None:
    try:
        found = None if text is None else datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise SettingsError(f"{text!r} is not a time such as 2027-01-31 or 2027-01-31T09:00+01:00") from None
    return found if found is None or found.tzinfo else found.replace(tzinfo=UTC)


def _entries(store: "Store", before: int | None, **filters: Any) -> Iterator["AuditEntry"]:
    while page := store.audit(_PAGE, before=before, **filters):
        yield from page
        before = page[-1].number


def _line(entry: "AuditEntry") -> str:
    who = entry.speaker or (f"(deleted {entry.reference})" if entry.reference else "-")
    facts = {"call": entry.call or None} | {k: v for k, v in entry.detail.items() if k not in _NOT_SHOWN}
    shown = (f"{k}={round(v, 2) if isinstance(v, float) else v}" for k, v in facts.items() if v is not None)
    what = entry.decision or entry.action
    return f"{entry.number:>7}  {entry.time:%F %T}  {what:13}  {who}  by {entry.actor}  {' '.join(shown)}".rstrip()


def audit(
    speaker: Annotated[str | None, typer.Option(metavar="NAME", help="An enrolled speaker.")] = None,
    reference: Annotated[str | None, typer.Option(help="A speaker's reference, which outlives their deletion.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as enroll, decision, match or delete.")] = None,
    decision: Annotated[Literal["accept", "reject", "undecided"] | None, typer.Option(case_sensitive=False)] = None,
    actor: Annotated[str | None, typer.Option(help="Who did it.")] = None,
    call: Annotated[str | None, typer.Option(metavar="ID", help="A call's id.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this ISO date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this date or time.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**12, help="How many to list; 0 lists all.")] = 100,
    before: Annotated[int | None, typer.Option(min=0, metavar="NUMBER", help="Start below this entry.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each entry.")] = False,
    store: StoreOption = None,
) -> None:
    """List enrolments, decisions and deletions, newest first."""
    reference, action = (text and text.strip().lower() for text in (reference, action))
    filters = {"speaker": speaker, "reference": reference, "action": action, "decision": decision, "actor": actor}
    with open_store(store) as voices:
        entries, last = _entries(voices, before, since=_time(since), until=_time(until), call=call, **filters), None
        for last in islice(entries, limit or None):
            print(json.dumps(last.to_dict()) if as_json else _line(last))
        if last is None:
            print("No entries.", file=sys.stderr)
        elif next(entries, None):
            print(f"There are more: add --before {last.number}, or --limit 0 for all.", file=sys.stderr)


def register(app: typer.Typer) -> None:
    app.command()(audit)
