"""A tiny model with `lattice` and `phrase`, trained on synthetic speakers of a language of five vowels."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from spkstream import Engine
from spkstream.audio import RATE
from spkstream.engine.model import BUILT_IN, Model
from spkstream.engine.model_files import checksum, read_description, write_arrays, write_description
from spkstream.frontend.vad import OPEN_GATE

VOWELS = {"a": (750, 1250), "e": (500, 1850), "i": (290, 2250), "o": (520, 880), "u": (310, 750)}
WORDS = dict(zip("0123456789", ["ai", "ao", "ea", "eu", "ia", "io", "oe", "oi", "ua", "ue"], strict=True)) | {
    "open": "aui"
}


def say(speaker, text, seed=0, pause=0.08):
    """Each speaker has a pitch, a length of vocal tract, and resonances of their own."""
    own, rng = np.random.default_rng([1, speaker]), np.random.default_rng([2, speaker, seed])
    pitch, size, extra = own.uniform(90, 240), own.uniform(0.93, 1.07), own.uniform([2300, 2900], [2900, 3600])
    parts = [np.zeros(2000)]
    for word in text.split():
        for vowel in WORDS[word]:
            phase = np.arange(rng.integers(1000, 1500)) * pitch * rng.uniform(0.94, 1.06) / RATE
            sound = np.diff(np.floor(phase), prepend=0) + rng.normal(0, 0.01, phase.size)
            for hertz in [*np.multiply(VOWELS[vowel], size * rng.uniform(0.98, 1.02, 2)), *extra]:
                sound = lfilter([1], [1, -1.9 * np.cos(2 * np.pi * hertz / RATE), 0.9025], sound)
            parts.append(sound / sound.std() * rng.uniform(1500, 3000))
        parts.append(np.zeros(round(pause * RATE)))
    audio = np.concatenate([*parts, np.zeros(2000)])
    return (audio + rng.normal(0, 30, audio.size)).astype(np.int16)


@pytest.fixture(scope="session")
def vowels(tmp_path_factory, cli):
    folder, rows = tmp_path_factory.mktemp("vowels"), ["path\tspeaker\tsession\tgender\ttext"]
    rng = np.random.default_rng(0)
    for speaker, take in np.ndindex(30, 10):
        text = " ".join(rng.choice([*WORDS], 5))
        soundfile.write(folder / f"{speaker}-{take}.wav", say(speaker, text, take), RATE)
        name = f"{'new' if speaker < 6 else 'old'}-{speaker}"
        rows.append(f"{speaker}-{take}.wav\t{name}\t{take % 2}\t{'fm'[speaker % 2]}\t{text}")
    (folder / "all.tsv").write_text("\n".join(rows))
    (folder / "held.tsv").write_text("\n".join(rows[:1] + rows[61:181]))
    (folder / "train.tsv").write_text("\n".join(rows[:1] + rows[181:] + rows[1:61]))
    (folder / "words.txt").write_text("".join(f"{word} {' '.join(phones)}\n" for word, phones in WORDS.items()))

    # The built-in speech detector knows that this is not speech.
    base = shutil.copytree(BUILT_IN, folder / "base")
    write_arrays(base / "gate.npz", OPEN_GATE._asdict())
    description = read_description(base)
    files = description.files | {"gate.npz": checksum(base / "gate.npz")}
    write_description(base, description.model_copy(update={"files": files}))
    changes = [f"streams.h.hmm={{language='other',lexicon='{folder / 'words.txt'}',channels=2,states=30}}"]
    changes += ["streams.h.hmm={copies=2,passes=0.5}"]
    changes += ["corpus.degraded=0", "scorers.phrase.copies=0", "scorers.phrase.misfit=30"]
    changes += ["streams.h-a.gaussians=8", "streams.h-b.gaussians=8"]
    options = ["--extend", base, "--calibrate-on", folder / "held.tsv", "--leave-out", "new-*"]
    done = cli("train", folder / "train.tsv", *options, "--out", folder / "model", *(f"--set={c}" for c in changes))
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return SimpleNamespace(folder=folder, base=Model(base), model=Model(folder / "model"), say=say)


@pytest.fixture
def engine(vowels, tmp_path):
    """Speaker 0 is enrolled as ana."""
    with Engine(tmp_path / "voices.db", vowels.model) as engine:
        texts = ["0 1 2 3 4 5 6 7 8 9", "9 8 7 6 5 4 3 2 1 0 open"]
        engine.enroll("ana", *(say(0, text, 50) for text in texts), sample_rate=RATE, text=texts, force=True)
        yield engine
