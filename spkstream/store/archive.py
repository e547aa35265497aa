"""Export and import: speakers as they move from one store to another."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from spkstream.errors import UnknownSpeakerError
from spkstream.store import audit, container
from spkstream.store.keys import PLAIN, Cipher
from spkstream.store.records import Consent, Recording, SpeakerData
from spkstream.store.store import Store


class Item(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)


class _Recording(Item):
    samples: bytes | None
    speech_seconds: float
    text: str
    kept_since: AwareDatetime | None


class _Consent(Item):
    text: str
    kind: Literal["consent", "legal basis"]
    actor: str
    time: AwareDatetime


class SpeakerItem(Item):
    name: str
    recordings: Annotated[list[_Recording], Field(fail_fast=True)]
    prints: dict[str, dict[str, bytes]]
    watchlists: tuple[str, ...]
    consents: Annotated[list[_Consent], Field(fail_fast=True)]
    created: AwareDatetime
    updated: AwareDatetime

    @classmethod
    def of(cls, data: SpeakerData) -> Self:
        recordings = [
            _Recording(samples=r.to_bytes(), speech_seconds=r.speech_seconds, text=r.text, kept_since=r.kept_since)
            for r in data.recordings
        ]
        fields = {field: getattr(data, field) for field in cls.model_fields}
        return cls(**fields | {"recordings": recordings, "consents": list(map(asdict, data.consents))})

    def to_data(self) -> SpeakerData:
        recordings = [Recording.from_bytes(**dict(recording)) for recording in self.recordings]
        consents = tuple(Consent(**dict(consent)) for consent in self.consents)
        return SpeakerData(self.name, recordings, self.prints, self.watchlists, self.created, self.updated, consents)


def dump_all(store: Store, watchlist: str | None = None) -> Iterator[SpeakerData]:
    """Yield every speaker, without holding up erasure meanwhile."""
    for name, _, _ in sorted(store.revisions(watchlist)):
        with suppress(UnknownSpeakerError):
            yield store.dump(name)


def export(store: Store, path: Path, dumps: Iterable[SpeakerData], *, plain: bool = False) -> int:
    """Write an export, encrypted with the store's key if it has one. Return the number of speakers."""
    count, cipher = 0, PLAIN if plain else store.keeper.cipher

    def items() -> Iterator[object]:
        nonlocal count
        for data in dumps:
            yield SpeakerItem.of(data).model_dump()
            count += 1
        with store.keeper.writing() as tx:  # Before the file appears, so that no export goes unrecorded.
            audit.log(tx, "export", speakers=count, encrypted=bool(cipher.id))

    container.write(path, "export", items(), cipher)
    return count


def read_export(path: Path, cipher: Cipher = PLAIN) -> Iterator[SpeakerData]:
    """Yield an export's speakers. Damage may show only at the end, so consume it inside a transaction."""
    with container.clear_errors(path, "export"):
        for item in container.read(path, "export", cipher):
            yield SpeakerItem.model_validate(item).to_data()
