"""The audio that trials name: enrolment lists and test lists."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, TypeVar

from spkstream.errors import ListError
from spkstream.lab.manifests import (
    COLUMNS,
    Utterance,
    find_manifest,
    is_table,
    read_folder,
    read_manifest,
    table_utterances,
)
from spkstream.lab.manifests_fields import refuse_respelt
from spkstream.lab.tables import Column, Layout, Table, canonical, read_table

T = TypeVar("T")
MODEL_HEADINGS = ("model", "modelid", "enroll", "enrol", "enrollid", "enrolid", "enrollment", "enrolment")
SIDES = (":a", ":b")
_ENROLMENTS = Layout(
    expected="a header with model and path, or NIST's modelid and segmentid",
    columns=COLUMNS | {"model": MODEL_HEADINGS},
    required=(),
)


class _Lookup(dict[str, T]):
    """A dict whose `[]`, `in` and `get` also know the other names that trial lists give to its entries."""

    def __init__(self, entries: dict[str, T], other: Callable[[str], T | None]) -> None:
        super().__init__(entries)
        self._other = other

    def __missing__(self, name: str) -> T:
        if (found := self._other(name)) is None:
            raise KeyError(name)
        return found

    def __contains__(self, name: Any) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name) or self._other(name) or default


class _Names:
    """Find an utterance by its id, by its file's name with or without the extension, or as NIST's `name:a`."""

    def __init__(self, utterances: list[Utterance]) -> None:
        self._by_id = {item.id: item for item in utterances}
        self._by_file: dict[str, list[Utterance]] = defaultdict(list)
        for item in utterances:
            if item.id.endswith(canonical(item.path.name)):
                path = PurePosixPath(item.id)
                for name in {path.name, path.stem, item.id.removesuffix(path.suffix)}:
                    self._by_file[name].append(item)

    def find(self, name: str) -> Utterance | None:
        if name in self._by_id:
            return self._by_id[name]
        if found := self._by_file.get(name):
            if len(found) > 1:
                raise ListError(f"{name!r} could be {found[0].path} or {found[1].path}")
            return found[0]
        if name.endswith(SIDES) and (whole := self.find(name[:-2])):
            channel = SIDES.index(name[-2:])
            return dataclasses.replace(whole, id=name, channel=channel) if whole.channel in (None, channel) else None
        return None

    def as_model(self, name: str) -> list[Utterance] | None:
        return [found] if (found := self.find(name)) else None


def read_tests(path: str | os.PathLike) -> dict[str, Utterance]:
    """Read test audio by id, from any kind of manifest. In a folder, the id is the file's relative path.

    Look trials' names up with `[]`, `in` or `get`, which also know NIST's bare file names and sides.
    """
    utterances = read_manifest(path, need_speaker=False)
    return _Lookup({item.id: item for item in utterances}, _Names(utterances).find)


def read_enrolments(path: str | os.PathLike) -> dict[str, list[Utterance]]:
    """Read each model's audio. Where a list has no `model` column, the models are its speakers.

    With `[]`, `in` or `get`, one utterance's id also names a model of that utterance alone, as VoxCeleb's trials do.
    """
    path = find_manifest(path)
    if is_table(path):
        table = read_table(path, _ENROLMENTS)
        if not ("model" in table or "speaker" in table) or not ("path" in table or "utt" in table):
            raise ListError(f"{path}: expected {_ENROLMENTS.expected}, but found {', '.join(table.columns)}")
        refuse_respelt(table, column := "model" if "model" in table else "speaker")
        models = list(map(canonical, table.cells(column)))
        utterances = table_utterances(table if "path" in table else _with_nist_paths(table))
    else:
        utterances = read_manifest(path, need_speaker=False)
        models = [item.speaker or item.id for item in utterances]
    enrolments = defaultdict(list)
    for model, item in zip(models, utterances, strict=True):
        enrolments[model].append(item if item.speaker else dataclasses.replace(item, speaker=model))
    return _Lookup(enrolments, _Names(utterances).as_model)


def _with_nist_paths(table: Table) -> Table:
    """NIST's lists name segments, not files: they lie in docs/, and the audio is under data/ beside it."""
    here = table.path.resolve().parent
    root = here.parent / "data" if here.name == "docs" and (here.parent / "data").is_dir() else here
    try:
        names = _Names(read_folder(root))
    except ListError as error:
        raise ListError(f"{table.path} has no path column, and {error}") from None
    paths = []
    for row, segment in enumerate(table.cells("utt", filled=True)):
        if (found := names.find(canonical(segment))) is None:
            raise table.error(row, f"there is no path column, and no audio file named {segment!r} under {root}")
        paths.append(str(found.path))
    return dataclasses.replace(table, columns=table.columns | {"path": Column.of(paths)})
