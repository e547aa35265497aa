"""The store's operations. Each is one transaction; the modules beside this one hold the SQL."""

import os
import random
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from spkstream.errors import StoreError
from spkstream.store import audit, changes, checks, contents, lookup, retention, watchlists
from spkstream.store.keeper import Keeper, Location
from spkstream.store.records import (
    AuditEntry,
    ConflictError,
    DecisionRecord,
    Recording,
    Rules,
    Speaker,
    SpeakerData,
    Swept,
)
from spkstream.store.trail import Trail


class Store:
    """Speakers and what is held about them. One object may be used from many threads, and one store by many processes.

    `location` is a SQLite file or a postgresql:// URL. None means `SPKSTREAM_STORE`, or else a file in the user's data
    folder. `key` is the key file of an encrypted store; None means `SPKSTREAM_STORE_KEY`. `actor` is who the audit log
    names when a method is given none; None means `SPKSTREAM_ACTOR`, or else the system's user.
    """

    def __init__(self, location: Location = None, key: Location = None, *, actor: str | None = None) -> None:
        self.keeper = Keeper(location, key, actor)
        self.label = self.keeper.database.label
        """Names the store in messages, and holds no password."""
        self._reading, self._writing = self.keeper.reading, self.keeper.writing
        self._trail = Trail(self.record_decisions)

    def close(self) -> None:
        try:
            self._trail.close()
        finally:
            self.keeper.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def path(self) -> Path:
        """The file of a SQLite store."""
        if self.keeper.database.path is None:
            raise StoreError(f"the store {self.label} is not a file")
        return self.keeper.database.path

    @property
    def index_folder(self) -> Path:
        """This machine's owner-only folder of search indexes."""
        return self.keeper.indexes.folder

    # Speakers

    def generation(self) -> int:
        """A number that rises on every enrolment, deletion and change to a watchlist."""
        with self._reading() as tx:
            return tx.state.generation

    def count(self) -> int:
        with self._reading() as tx:
            return tx.state.speakers

    def has(self, name: str) -> bool:
        with self._reading() as tx:
            return lookup.find(tx, name) is not None

    def speaker(self, name: str) -> Speaker:
        with self._reading() as tx:
            return lookup.describe(tx, [lookup.get(tx, name)])[0]

    def speakers(
        self, limit: int | None = None, after: str | None = None, watchlist: str | None = None
    ) -> list[Speaker]:
        """List speakers in order of name, starting past the name `after`."""
        with self._reading() as tx:
            return lookup.describe(tx, lookup.in_name_order(tx, limit, after, watchlist))

    def revisions(
        self, watchlist: str | None = None, *, after: int = 0, limit: int | None = None
    ) -> list[tuple[str, int, int]]:
        """Return the name, id and revision of speakers enrolled since revision `after`, oldest first."""
        with self._reading() as tx:
            return lookup.revisions(tx, watchlist, after, limit)

    def sample_prints(self, model_id: str, count: int) -> list[tuple[str, int, dict[str, bytes]]]:
        """The name, revision and voiceprints of up to this many speakers, from a random place in the store."""
        with self._reading() as tx:
            speakers = [*lookup.in_revision_order(tx, random.randrange(tx.state.generation + 1), count)]
            if len(speakers) < count:
                speakers += lookup.in_revision_order(tx, 0, count - len(speakers))
            distinct = {speaker.name: speaker for speaker in speakers}.values()
            return [(speaker.name, speaker.revision, contents.prints(tx, speaker, model_id)) for speaker in distinct]

    def erased(self, held: Iterable[tuple[str, int]]) -> set[tuple[str, int]]:
        """Of these (name, revision) pairs, return those whose speaker has been deleted since, even if enrolled anew."""
        held = list(held)
        with self._reading() as tx:
            known = lookup.find_all(tx, (name for name, _ in held))
        return {(name, revision) for name, revision in held if name not in known or known[name].id > revision}

    def enrol(
        self,
        name: str,
        recordings: Sequence[Recording],
        model_id: str,
        prints: Mapping[str, bytes],
        *,
        expected_revision: int | None,
        watchlist: str | None = None,
        consent: str | None = None,
        legal_basis: str | None = None,
        actor: str | None = None,
    ) -> Speaker:
        """Add recordings to a speaker, and replace all their voiceprints with `prints` (by scorer).

        `expected_revision` is the revision from which the prints were made, or None for a new speaker.
        """
        with self._writing(actor) as tx:
            speaker = changes.enrol(tx, name, recordings, model_id, prints, expected_revision)
            if watchlist is not None:
                changes.set_listed(tx, speaker, watchlist, True)
            changes.record_consent(tx, speaker, consent, legal_basis)
            changes.check_consent(tx, speaker)
            return lookup.describe(tx, [speaker])[0]

    def record_consent(
        self, name: str, consent: str | None = None, legal_basis: str | None = None, actor: str | None = None
    ) -> None:
        with self._writing(actor) as tx:
            changes.record_consent(tx, lookup.get(tx, name), consent, legal_basis)

    def delete(self, name: str, actor: str | None = None) -> str:
        """Erase a speaker. Return their reference, by which the audit log proves the deletion."""
        self._trail.flush()
        with self._writing(actor) as tx:
            if known := lookup.find(tx, name):
                changes.remove(tx, known, "request")
        try:  # For an unknown name too, so that deleting again completes an erasure that was cut short.
            self.keeper.complete_erasure()
        except StoreError as error:
            raise StoreError(f"the rows are deleted, but {error}; mend that and delete again") from error
        if not known:
            raise lookup.unknown(name)
        return known.reference

    def recordings(self, name: str) -> list[Recording]:
        with self._reading() as tx:
            return contents.recordings(tx, lookup.get(tx, name))

    def prints(self, name: str, model_id: str) -> dict[str, bytes]:
        """Return a speaker's voiceprints for a model, by scorer. There may be none."""
        return self.revised_prints(name, model_id)[1]

    def revised_prints(self, name: str, model_id: str) -> tuple[int, dict[str, bytes]]:
        """Return a speaker's revision with their `prints`."""
        with self._reading() as tx:
            speaker = lookup.get(tx, name)
            return speaker.revision, contents.prints(tx, speaker, model_id)

    def put_prints(self, name: str, revision: int, model_id: str, prints: Mapping[str, bytes]) -> None:
        """Keep rebuilt voiceprints, unless the speaker has changed or gone since `revision`."""
        with self._writing() as tx:
            if (known := lookup.find(tx, name)) and known.revision == revision:
                contents.put_prints(tx, known, model_id, prints)

    def dump(self, name: str) -> SpeakerData:
        """Return all that is held about a speaker."""
        with self._reading() as tx:
            return lookup.dump(tx, lookup.get(tx, name))

    def restore(self, dumps: Iterable[SpeakerData], existing: Literal["refuse", "skip", "replace"] = "refuse") -> int:
        """Import dumped speakers, all or none, and return how many were written."""
        written = 0
        with self._writing() as tx:
            for data in dumps:
                if known := lookup.find(tx, data.name):
                    if existing == "skip":
                        continue
                    if existing == "refuse":
                        raise ConflictError(f"speaker {known.name!r} is already enrolled, so nothing was imported")
                    changes.remove(tx, known, "replaced")
                changes.check_consent(tx, changes.load(tx, data, "import"))
                written += 1
        self.keeper.complete_erasure()
        return written

    # Watchlists

    def watchlists(self) -> dict[str, int]:
        """Return each watchlist's size. A list is made by its first member, and outlives its last."""
        with self._reading() as tx:
            return watchlists.sizes(tx)

    def add_to_watchlist(self, name: str, watchlist: str, actor: str | None = None) -> None:
        with self._writing(actor) as tx:
            changes.set_listed(tx, lookup.get(tx, name), watchlist, True)

    def remove_from_watchlist(self, name: str, watchlist: str, actor: str | None = None) -> None:
        with self._writing(actor) as tx:
            changes.set_listed(tx, lookup.get(tx, name), watchlist, False)

    # The audit log

    def record_decisions(self, records: Sequence[DecisionRecord]) -> None:
        """Write decisions to the audit log, all or none. An accept or a match marks that speaker's last use."""
        if records:
            with self._writing() as tx:
                audit.record_decisions(tx, records)

    def note_decision(self, record: DecisionRecord) -> None:
        """Return at once, and record the decision within a moment, or when the store is closed."""
        self._trail.add(record)

    def failed_attempts(self, names: Iterable[str], since: float | datetime) -> dict[str, int]:
        """Count each name's decisions that were flagged `failed`, since a time and since their last accept."""
        self._trail.flush()
        with self._reading() as tx:
            return audit.failed_attempts(tx, list(names), since)

    def audit(
        self,
        limit: int | None = 100,
        *,
        before: int | None = None,
        after: int | None = None,
        since: float | datetime | None = None,
        until: float | datetime | None = None,
        speaker: str | None = None,
        reference: str | None = None,
        action: str | None = None,
        actor: str | None = None,
        call: str | None = None,
        decision: str | None = None,
    ) -> list[AuditEntry]:
        """A page of entries, newest first. For the next page, give the last one's number as `before`.

        With `after` they come oldest first, and asking again after the last one's number misses none.
        """
        equal = {"speaker": speaker, "reference": reference, "action": action, "actor": actor, "call": call}
        self._trail.flush()
        with self._reading() as tx:
            return audit.entries(tx, limit, before, after, since, until, decision=decision, **equal)

    # Retention, consent and encryption

    def rules(self) -> Rules:
        with self._reading() as tx:
            return tx.rules

    def expired_under(self, rules: Rules) -> Swept:
        """How much these rules would erase at once."""
        with self._reading() as tx:
            return retention.count_expired(tx, rules)

    def set_rules(self, rules: Rules, actor: str | None = None) -> Swept:
        """Put rules in force for every process, and erase what is past them."""
        self._trail.flush()
        with self._writing(actor) as tx:
            retention.set_rules(tx, rules)
        return self.enforce_retention()

    def enforce_retention(self) -> Swept:
        """Erase all that is past its period, and complete any erasure that was cut short. Any process may, any time."""
        swept, entries = self.keeper.sweep(), 0
        while True:
            with self._writing() as tx:
                entries += (removed := retention.sweep_audit(tx))
            if not removed:
                break
        self.keeper.complete_erasure()
        return swept._replace(audit_entries=entries)

    def encrypt(self, key: str | os.PathLike[str]) -> int:
        """Encrypt everything afresh with this key file, all or nothing. Return the number of speakers."""
        return self.keeper.encrypt(key)

    # The self-check

    def publish_thresholds(self, model_id: str, payload: dict[str, Any]) -> int:
        """Store a model's next thresholds, and return their version."""
        with self._writing() as tx:
            return checks.publish_thresholds(tx, model_id, payload)

    def thresholds(self, model_id: str) -> tuple[int, dict[str, Any]] | None:
        """Return the version and payload last published for a model."""
        with self._reading() as tx:
            return checks.latest_thresholds(tx, model_id)

    def add_checks(
        self, calibration: str, calls: Iterable[tuple[str, list[float]]], *, a_speaker: int, in_all: int
    ) -> None:
        """Record the self-check's (speaker, llrs) calls, keeping only the newest of each speaker and in all."""
        with self._writing() as tx:
            checks.add(tx, calibration, calls, a_speaker, in_all)

    def checks(self, calibration: str) -> list[list[float]]:
        with self._reading() as tx:
            return checks.llrs(tx, calibration)
