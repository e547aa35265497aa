"""Fields that the kinds of manifest share: paths, times, channels and genders."""

import math
import os
from pathlib import Path

from spkstream.errors import ListError
from spkstream.lab.tables import Table, canonical, keyword

_GENDERS = {"f": "f", "female": "f", "m": "m", "male": "m"}
_SIDES = {"a": 0, "b": 1}


def locate(name: str, *folders: Path) -> Path:
    """Return the audio file that a list names, from the first of the folders that has it."""
    if name.endswith("|"):
        raise ListError(f"{name!r} is a shell command, and those are never run; give the audio file's path")
    # A list made on Windows has backslashes, and one made on a Mac may store accents apart.
    for spelling in (name, canonical(name.replace("\\", "/"))):
        for folder in folders:
            if os.path.isfile(path := folder / os.path.expanduser(spelling)):
                return path
    raise ListError(f"there is no audio file {folders[0] / name}")


def read_paths(table: Table, column: str, *folders: Path) -> list[Path]:
    names = table.cells(column, filled=True)
    paths: dict[str, Path] = {}
    for row, name in enumerate(names):
        try:
            paths[name] = paths.get(name) or locate(name, *folders)
        except ListError as error:
            raise table.error(row, str(error)) from None
    return [paths[name] for name in names]


def read_spans(table: Table) -> list[tuple[float, float | None]]:
    """Return each row's start and end. An end that is empty or -1 is the end of the file."""
    starts, ends = table.numbers("start", default=0.0), table.numbers("end", default=-1.0)
    if "start" in table and "end" not in table:
        ends = starts + table.numbers("duration", default=math.inf)
    spans = []
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        if start < 0 or (end != -1 and end <= start):
            raise table.error(row, f"the start ({start:g} s) must be 0 or more, and before the end ({end:g} s)")
        spans.append((start, None if end in (-1, math.inf) else end))
    return spans


def read_channels(table: Table) -> list[int | None]:
    """Return each row's channel, written as a number from 0 or as NIST's side a or b."""
    texts, codes = table.column("channel")
    channels: list[int | None] = []
    for text in texts:
        number = text.removesuffix(".0")
        if number.isdecimal() and len(number) < 4:
            channels.append(int(number))
        elif not text or text.lower() in _SIDES:
            channels.append(_SIDES.get(text.lower()))
        else:
            problem = f"the channel {text!r} is not a number counted from 0, or side a or b"
            raise table.value_error("channel", text, problem)
    return [channels[code] for code in codes.tolist()]


def refuse_respelt(table: Table, column: str) -> None:
    """A slip of the shift key would quietly make one speaker two."""
    spellings: dict[str, str] = {}
    for name in table.ids(column).values:
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            problem = f"the {column}s {first!r} and {name!r} differ only in letter case; spell them alike or rename one"
            raise table.value_error(column, name, problem)


def spell_gender(text: str) -> str:
    return _GENDERS.get(keyword(text), text.lower())
