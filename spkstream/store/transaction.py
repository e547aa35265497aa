"""One transaction: its connection, the store's state as it sees it, the key, and who is acting."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection, select, update

from spkstream.store import schema
from spkstream.store.keys import PLAIN
from spkstream.store.records import Rules

T = TypeVar("T")

PAGE = 500
_STATE = select(schema.state)


@dataclass
class State:
    id: str
    """Random, and the store's own."""
    generation: int
    speakers: int
    deletions: int
    """The last number in that table."""
    entries: int
    """The last number in the audit log."""
    key_id: str
    unscrubbed: bool
    """Whether copies of something erased may still lie in the database's files."""
    due: int | None
    """No speaker or speech expires before this time."""
    rules: str


class Transaction:
    def __init__(self, connection: Connection, actor: str) -> None:
        self.execute, self.actor = connection.execute, actor
        self._found = tuple(self.execute(_STATE).one())
        self.state = State(*self._found)
        self.now = int(time.time())
        self.cipher = PLAIN

    @property
    def rules(self) -> Rules:
        return Rules(**json.loads(self.state.rules))

    @property
    def overdue(self) -> bool:
        return self.state.due is not None and self.state.due <= self.now

    def cutoff(self, days: float | None) -> int:
        """What dates from this time or earlier has outlived a period."""
        return -1 if days is None else self.now - _seconds(days)

    def expires(self, since: int | None, days: float | None) -> None:
        """Note that something which dates from `since` is to be kept for `days`."""
        if since is not None and days is not None:
            due = since + _seconds(days)
            self.state.due = due if self.state.due is None else min(due, self.state.due)

    def advance(self) -> int:
        self.state.generation += 1
        return self.state.generation

    def save(self) -> None:
        if tuple(vars(self.state).values()) != self._found:
            self.execute(update(schema.state), vars(self.state))


def _seconds(days: float) -> int:
    return math.ceil(days * 86400)


def pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Few enough at a time to be a statement's parameters."""
    return (items[start : start + PAGE] for start in range(0, len(items), PAGE))
