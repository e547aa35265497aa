"""A corpus as a list of utterances: from a table, a Kaldi data directory, lhotse manifests, LibriSpeech or folders."""

import os
from collections import Counter
from pathlib import Path

from spkstream.audio.formats import AUDIO_SUFFIXES
from spkstream.errors import ListError
from spkstream.lab.manifests_fields import read_channels, read_paths, read_spans, refuse_respelt, spell_gender
from spkstream.lab.manifests_kaldi import read_kaldi
from spkstream.lab.manifests_lhotse import find_lhotse, is_lhotse, read_lhotse
from spkstream.lab.manifests_librispeech import find_librispeech, label_librispeech
from spkstream.lab.tables import Layout, Table, canonical, read_table
from spkstream.lab.utterance import Utterance

__all__ = ["COLUMNS", "Utterance", "find_manifest", "is_table", "read_folder", "read_manifest", "table_utterances"]

COLUMNS = {
    "utt": ("utt", "uttid", "utterance", "utteranceid", "segmentid", "segment", "id"),
    "path": ("path", "audiopath", "filepath", "file", "filename", "wav", "audio"),
    "speaker": ("speaker", "speakerid", "spk", "spkid"),
    "session": ("session", "sessionid"),
    "gender": ("gender", "sex"),
    "language": ("language", "lang"),
    "text": ("text", "transcript"),
    "start": ("start", "starts", "starttime", "offset"),
    "end": ("end", "ends", "endtime"),
    "channel": ("channel", "side"),
}


def read_manifest(path: str | os.PathLike, *, need_speaker: bool = True) -> list[Utterance]:
    """Read a corpus of at least one utterance. Ids are unique, and every audio file exists."""
    path = find_manifest(path)
    if path.is_dir():
        utterances = read_folder(path)
        if speakers := find_librispeech(path):
            utterances = label_librispeech(speakers, utterances)
        if need_speaker and (loose := next((item for item in utterances if not item.speaker), None)):
            raise ListError(f"{loose.path} has no speaker; put each speaker's audio in a folder of its own")
    elif is_table(path):
        required = ("path", "speaker") if need_speaker else ("path",)
        table = read_table(path, Layout(f"a header with {' and '.join(required)}", COLUMNS, required))
        if need_speaker:
            refuse_respelt(table, "speaker")
        utterances = table_utterances(table)
    else:
        utterances = (read_lhotse if is_lhotse(path) else read_kaldi)(path, need_speaker=need_speaker)
    if not utterances:
        raise ListError(f"{path} holds no utterances")
    [(name, count)] = Counter(item.id for item in utterances).most_common(1)
    if count > 1:
        raise ListError(f"{path}: the utterance {name!r} is listed {count} times")
    return utterances


def find_manifest(path: str | os.PathLike) -> Path:
    """Return the Kaldi or lhotse file that describes a folder, or else the path itself."""
    path = Path(path)
    if not path.is_dir():
        if path.name.lower().endswith((".tar.gz", ".tgz", ".tar", ".zip")):
            raise ListError(f"{path} is an archive; unpack it, and give the folder")
        return path
    return path / "wav.scp" if (path / "wav.scp").is_file() else find_lhotse(path) or path


def is_table(path: Path) -> bool:
    return not (path.is_dir() or is_lhotse(path) or path.suffix.lower() == ".scp")


def table_utterances(table: Table) -> list[Utterance]:
    """Make an utterance of each row. Paths are relative to the table; a row with no id is known by its path."""
    paths = read_paths(table, "path", table.path.absolute().parent)
    spans, channels = read_spans(table), read_channels(table)
    ids, speakers, sessions, genders, languages, texts = (
        list(map(canonical, table.cells(name))) for name in ("utt", "speaker", "session", "gender", "language", "text")
    )
    extras = {name: table.cells(name) for name in table.columns if name not in COLUMNS}
    utterances = []
    for row, name in enumerate(table.cells("path")):
        (start, end), channel = spans[row], channels[row]
        place = ("" if channel is None else f":{channel}") + (f"@{start}" if start else "")
        about = (speakers[row], sessions[row], spell_gender(genders[row]), languages[row], texts[row])
        extra = {name: cells[row] for name, cells in extras.items()}
        utterances.append(
            Utterance(ids[row] or canonical(name) + place, paths[row], *about, start, end, channel, extra)
        )
    return utterances


def read_folder(root: Path) -> list[Utterance]:
    """List the audio under a folder, as `speaker/session/.../file`. An id is the path from that folder."""

    def refuse(error: OSError) -> None:
        raise ListError(f"cannot read {error.filename}: {str(error.strerror).lower()}")

    root = root.absolute()
    utterances, seen = [], set()
    for folder, children, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        parts = [canonical(part) for part in Path(folder).relative_to(root).parts]
        speaker, session = [*parts, "", ""][:2]
        utterances += [
            Utterance("/".join([*parts, canonical(name)]), Path(folder, name), speaker, session)
            for name in sorted(names)
            if os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES and not name.startswith(".")
        ]
    if not utterances:
        raise ListError(f"{root} holds no audio files, wav.scp or lhotse manifests")
    return utterances
