"""Gives out transactions, and upholds in each what must be true of all.

Before one begins, the key is the store's, nothing in the store is past its retention period, and this machine's files
have caught up with deletions made anywhere. So no query needs to think of these.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import Connection

from spkstream.errors import StoreError
from spkstream.store import audit, contents, deletions, lookup, retention
from spkstream.store.indexes import Indexes
from spkstream.store.keys import Cipher, read_key
from spkstream.store.location import locate
from spkstream.store.records import NotEncryptedError, Swept
from spkstream.store.transaction import PAGE, Transaction

log = logging.getLogger("spkstream")

Location = str | os.PathLike[str] | None


class Keeper:
    def __init__(self, location: Location, key: Location, actor: str | None) -> None:
        self.actor = audit.tidy(actor or audit.default_actor())
        self.key = (os.environ.get("SPKSTREAM_STORE_KEY") if key is None else key) or None
        self.cipher = read_key(self.key)
        self.database = locate(location)
        self.indexes = Indexes(self.database, self.reading)
        self._followed: tuple[int, str] | None = None
        self._complained = False
        try:
            self.database.prepare()
            if self.cipher.id:
                self._encrypt_if_new()
            with self.reading() as tx:
                self.deletion_log: Path = self.database.deletion_log(tx.state.id)
        except BaseException:
            self.database.close()
            raise

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(self.database.reading, None)

    def writing(self, actor: str | None = None) -> AbstractContextManager[Transaction]:
        return self._transaction(self.database.writing, actor)

    @contextmanager
    def _transaction(
        self, begin: Callable[[], AbstractContextManager[Connection]], actor: str | None
    ) -> Iterator[Transaction]:
        while True:
            with begin() as connection:
                tx = Transaction(connection, audit.tidy(actor) if actor else self.actor)
                tx.cipher = self._cipher_for(tx.state.key_id)
                if not tx.overdue:
                    if self._followed != (tx.state.deletions, tx.state.key_id):
                        self._attempt(lambda: self._follow(tx))  # noqa: B023
                    yield tx
                    tx.save()
                    return
            if any(self.sweep()):
                self._attempt(self.database.scrub)

    def _attempt(self, job: Callable[[], None]) -> None:
        """For work that is tried again later, and should not fail a call meanwhile."""
        try:
            job()
            self._complained = False
        except StoreError as error:
            if not self._complained:
                log.warning("an erasure is not yet complete: %s", error)
            self._complained = True

    def _follow(self, tx: Transaction) -> None:
        try:
            self.indexes.follow(tx)
            if tx.state.deletions:
                deletions.update_log(tx, self.database.deletion_log(tx.state.id))
        except OSError as error:
            raise StoreError(f"cannot update the search indexes and the deletion log: {error}") from error
        self._followed = tx.state.deletions, tx.state.key_id

    def complete_erasure(self) -> None:
        """Destroy the copies of what has been deleted, in the database's files and on this machine."""
        with self.reading() as tx:
            unscrubbed = tx.state.unscrubbed
        if unscrubbed:
            self.database.scrub()
        with self.reading() as tx:
            self._follow(tx)

    def sweep(self) -> Swept:
        """Remove the speakers and speech that are past their periods."""
        speakers = recordings = 0
        while True:
            with self.database.writing() as connection:
                tx = Transaction(connection, retention.ACTOR)
                swept = retention.sweep_speakers(tx) if tx.overdue else Swept()
                tx.save()
            speakers, recordings = speakers + swept.speakers, recordings + swept.recordings
            if not tx.overdue:
                return Swept(speakers, recordings)

    def _cipher_for(self, key_id: str) -> Cipher:
        if (cipher := self.cipher).id != key_id:
            cipher = self.cipher = read_key(self.key)  # After a rotation, the file may hold the new key.
        if cipher.id == key_id:
            return cipher
        label = self.database.label
        if not cipher.id:
            raise StoreError(f"the store {label} is encrypted: name its key file in SPKSTREAM_STORE_KEY or `store_key`")
        if not key_id:
            raise NotEncryptedError(
                f"a key was given, but {label} is not encrypted: run `spkstream store encrypt {self.key}`"
            )
        raise StoreError(f"{self.key} is not the key of the store {label}")

    def _encrypt_if_new(self) -> None:
        for begin in self.database.reading, self.database.writing:
            with begin() as connection:
                tx = Transaction(connection, self.actor)
                if tx.state.key_id or tx.state.speakers or tx.state.deletions:
                    return
                if begin == self.database.writing:
                    tx.state.key_id = self.cipher.id
                    tx.save()

    def encrypt(self, key: str | os.PathLike[str]) -> int:
        cipher, after = read_key(key), 0
        with self.writing() as tx:
            if cipher.id != tx.state.key_id:
                while rows := lookup.in_revision_order(tx, after, PAGE):
                    for speaker in rows:
                        contents.reseal(tx, speaker, cipher)
                    after = rows[-1].revision
                audit.log(tx, "encrypt", rotated=bool(tx.state.key_id))
                tx.state.key_id, tx.state.unscrubbed = cipher.id, True
        self.key, self.cipher = key, cipher
        self.complete_erasure()
        return tx.state.speakers
