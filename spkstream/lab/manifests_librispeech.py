"""LibriSpeech as it is distributed: SUBSET/SPEAKER/CHAPTER/*.flac, with the genders in SPEAKERS.TXT."""

from dataclasses import replace
from pathlib import Path

from spkstream.lab.manifests_fields import spell_gender
from spkstream.lab.utterance import Utterance

_TABLE = "SPEAKERS.TXT"


def find_librispeech(folder: Path) -> Path | None:
    """Return the table of speakers, if this is LibriSpeech's own folder or one of its subsets."""
    return next(filter(Path.is_file, (folder / _TABLE, folder.resolve().parent / _TABLE)), None)


def label_librispeech(table: Path, utterances: list[Utterance]) -> list[Utterance]:
    """A chapter counts as a session."""
    lines = table.read_text("utf-8-sig", "replace").splitlines()
    genders = {row[0].strip(): spell_gender(row[1].strip()) for line in lines if len(row := line.split("|")) > 1}
    places = ((found, found.path.parent.parent.name, found.path.parent.name) for found in utterances)
    return [replace(found, speaker=who, session=chapter, gender=genders.get(who, "")) for found, who, chapter in places]
