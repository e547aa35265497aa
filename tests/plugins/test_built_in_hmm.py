"""The built-in model's English HMM, or that of the model which SPKSTREAM_MODEL names."""

import os
from itertools import permutations

import numpy as np
import pytest

from spkstream import Engine
from spkstream.audio import RATE, read_audio
from spkstream.audio.degrade import handset, line, to_floats, to_int16
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.model import Model
from spkstream.errors import WordsError
from spkstream.lab.speakers import read_speakers
from spkstream.lab.speakers_chosen import parted

FOLDER = os.environ.get("SPKSTREAM_MODEL")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    if (model := Model(FOLDER)).prompted is None:
        pytest.skip("the model has not been extended with `lattice` and `phrase`")
    with Engine(tmp_path_factory.mktemp("hmm") / "voices.db", model, {"scorers": ["lattice"]}) as engine:
        engine.enroll("john", clip("john", "enrol"))
        yield engine


def test_lattice_accepts_the_enrolled_voice_alone(engine):
    accepted = [voice for voice in VOICES if engine.verify("john", clip(voice, "call")).decision == "accept"]
    assert accepted == ["john"]


def test_the_lexicon_has_english_and_digits(engine):
    scorer = engine.model.prompted.scorer
    assert scorer.words("My voice is my password: 40!") == ["my", "voice", "is", "my", "password", "4", "0"]
    assert all(map(scorer.hmm.lexicon.is_digit, ["zero", "oh", "nine"]))
    with pytest.raises(WordsError, match="'pasword'"):
        scorer.words("my pasword")


@pytest.mark.parametrize("text", ["4 0 7 7 1 9", "8 2 5", "yes"])
def test_other_speech_noise_and_tones_are_never_accepted(engine, text):
    time, rng = np.arange(8 * RATE) / RATE, np.random.default_rng(0)
    beats = np.sin(2 * np.pi * 1.5 * time) > 0
    tune = sum(np.sin(2 * np.pi * k * 220 * 2 ** (time // 0.3 * 5 % 12 / 12) * time) / k for k in range(1, 8))
    sounds = [
        0.1 * rng.normal(size=time.size) * beats,
        0.3 * np.sin(2 * np.pi * 440 * time) * beats,
        0.2 * tune * beats,
    ]
    for sound in [*sounds, read_audio(clip("john", "call"))]:
        assert engine.verify("john", sound, sample_rate=RATE, text=text).decision != "accept"


def test_real_digits_are_checked(engine, shared):
    def said(speaker, digits, take):
        paths = (next((shared / "speech/digits" / speaker).glob(f"{speaker}-{digit}-*{take}.flac")) for digit in digits)
        return np.concatenate([read_audio(path) for path in paths])

    engine.enroll("one", *(said("am-01", "0123", f"0{n}") for n in range(4)), sample_rate=RATE, text="0123", force=True)
    right, wrong = (
        engine.verify("one", said("am-01", "3102", "07"), sample_rate=RATE, text=t) for t in ("3102", "3152")
    )

    assert (right.decision, wrong.decision, wrong.reason) == ("accept", "reject", "wrong words")


def test_an_odd_handset_that_all_share_lets_no_more_impostors_in(engine, shared):
    """Men of AN4 whom the model neither heard nor was calibrated on say digits in one another's names."""

    def sent(utterance):
        rng = np.random.default_rng(2)
        return line(to_int16(handset(to_floats(utterance.load()), rng)), rng)

    everyone = read_speakers([shared / "speech/digits.tsv", shared / "speech/digits_extra.tsv"])
    men, decisions = parted(everyone, ["an4-m[j-l]*"])[1], []
    for man in men:
        said = [u for u in man.sessions[0] if "digits_extra" in u.path.parts]
        engine.enroll(man.name, *map(sent, said), sample_rate=RATE, force=True)
    for man, other in permutations(men, 2):
        call = next(u for u in other.sessions[0] if "digits_extra" not in u.path.parts)
        decisions.append(engine.verify(man.name, sent(call), sample_rate=RATE, text=call.text))

    assert sum(result.llr is not None for result in decisions) > 30
    assert sum(result.decision == "accept" for result in decisions) <= 2
