import sys
import tracemalloc

import numpy as np
import pytest

from spkstream import Engine
from spkstream.audio import RATE
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import Test as Trial
from spkstream.engine.trials import TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import TrainingError
from spkstream.lab.pool import Pool
from spkstream.lab.presets import recipe_for
from spkstream.lab.scoring import enrol_models, score_tests
from spkstream.lab.speakers import read_speakers
from spkstream.lab.studies import lattice, vtln
from spkstream.lab.train import train
from spkstream.lab.train_hmm import even_shares
from spkstream.lab.trials import read_enrolments, read_tests, read_trials

LONG = "3 1 4 1 5 9 2 6 5 3 5 8 9 7 9 3 2 0 " * 2


@pytest.fixture
def free(vowels, engine, tmp_path):
    with Engine(tmp_path / "voices.db", vowels.model, {"scorers": ["lattice"]}) as engine:
        yield engine


def test_extending_a_model_leaves_the_rest_as_it_was(vowels):
    old, new = vowels.base.description, vowels.model.description
    added = {"stream-h.npz", "stream-h-a.npz", "stream-h-b.npz", "scorer-lattice.npz", "scorer-phrase.npz"}

    assert {name: new.files[name] for name in new.files.keys() - added} == {
        n: c for n, c in old.files.items() if n not in added
    }
    assert new.recipe.default == old.recipe.default
    assert vowels.model.calibration(vowels.model.members()) == vowels.base.calibration(vowels.base.members())
    assert "Added: lattice and phrase" in (vowels.model.folder / "CARD.md").read_text()


def test_lattice_tells_voices_apart_whatever_the_packets(vowels, free):
    own, *others = (free.verify("ana", vowels.say(speaker, LONG), sample_rate=RATE) for speaker in range(6))
    call, audio = free.stream("ana"), vowels.say(0, LONG)
    for at in range(0, audio.size, 333):
        call.push(audio[at : at + 333])

    assert own.decision == "accept" and own.llr > max(other.llr for other in others)
    assert call.finish().llr == pytest.approx(own.llr, abs=1e-3)


def test_a_window_scores_its_own_speech_alone(vowels):
    members = vowels.model.members(["lattice"])
    printer = Printer(vowels.model, members)
    voiceprint = Voiceprint("", 0, printer.prints([printer.ear.recording(vowels.say(0, LONG, 1))]))
    test = Trial([vowels.say(0, LONG), vowels.say(3, LONG)], np.zeros(1, np.int64))

    scores = [
        found.scored["lattice"].scores[0, 0]
        for _, found in TrialScorer(vowels.model, members, [voiceprint], 1).along(test, (), 300)
    ]

    assert min(scores[:3]) > max(scores[-3:]) + 0.5


def test_memory_stays_flat_on_a_long_call(vowels, free):
    call, audio, sizes = free.stream("ana"), vowels.say(0, LONG), []
    tracemalloc.start()
    for _ in range(30):
        call.push(audio)
        sys._clear_type_cache()  # It holds up to 4,096 of the names that numba looks up.
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()

    assert sizes[-1] - sizes[9] < 100_000 and call.finish().speech_seconds > 300


def test_the_lattice_command_writes_slf_and_prints_the_best_path(vowels, cli, tmp_path):
    done = cli("lattice", vowels.folder / "0-0.wav", "--out", tmp_path / "a.slf", "--model", vowels.model.folder)
    text = (vowels.folder / "all.tsv").read_text().splitlines()[1].split("\t")[-1]
    lexicon = vowels.model.streams["h"].hmm.lexicon

    assert done.stdout.split() == [lexicon.name(lexicon.pronunciations(word)[0][0]) for word in text.split()]
    assert (tmp_path / "a.slf").read_text().startswith("VERSION=1.0\nUTTERANCE=0-0\n")


@pytest.mark.parametrize("name", ["lattice", "phrase"])
def test_trial_lists_are_scored(vowels, tmp_path, name):
    rows = [line.split("\t") for line in (vowels.folder / "all.tsv").read_text().splitlines()[1:61]]
    enrol = "".join(
        f"{speaker}\t{vowels.folder / path}\t{text}\n" for path, speaker, session, _, text in rows if session == "0"
    )
    tests = {path: (speaker, text) for path, speaker, session, _, text in rows if session == "1"}
    (tmp_path / "e.tsv").write_text(f"model\tpath\ttext\n{enrol}")
    (tmp_path / "t.tsv").write_text(
        "utt\tpath\ttext\n" + "".join(f"{p}\t{vowels.folder / p}\t{t}\n" for p, (_, t) in tests.items())
    )
    (tmp_path / "k.tsv").write_text("model\tutt\n" + "".join(f"new-{n}\t{path}\n" for path in tests for n in range(6)))
    trials = read_trials(tmp_path / "k.tsv")

    prints = enrol_models(vowels.model, [name], read_enrolments(tmp_path / "e.tsv"), trials, Pool())
    scores = score_tests(vowels.model, [name], prints, read_tests(tmp_path / "t.tsv"), trials, Pool()).by_scorer[name]

    assert np.mean(scores.reshape(30, 6).argmax(axis=1) == np.arange(30) // 5) > 0.8


def test_both_studies_write_their_tables_and_plots(vowels, tmp_path):
    speakers = read_speakers([vowels.folder / "all.tsv"])[:6]
    lattice.run(vowels.model, speakers, lattice.Protocol(5, 2, 3), tmp_path / "l", Pool())
    vtln.run(vowels.model, speakers, vtln.Protocol(4, 5, 5), tmp_path / "v", Pool())

    def table(path):
        return {
            row[0]: row[1:] for line in (tmp_path / path).read_text().splitlines()[1:] for row in [line.split("\t")]
        }

    assert [*table("l/adaptations.tsv")] == ["none", *lattice.ADAPTATIONS]
    assert all(float(oracle) <= float(best) < 25 for _, best, oracle, _ in table("l/tokens.tsv").values())
    assert float(table("l/fusion.tsv")["fused"][0]) < 30 and "<svg" in (tmp_path / "l/det.svg").read_text()
    assert len(table("v/scores.tsv")) == 6 and float(table("v/scores.tsv")["LL"][0]) < 15
    assert sum(float(row[0]) for row in table("v/warps.tsv").values()) == pytest.approx(100, abs=0.1)


def test_a_stream_can_be_pooled_by_gender_and_warped(vowels, tmp_path):
    speakers, changes = read_speakers([vowels.folder / "held.tsv"]), ["corpus={degraded=0,speeds=[1],examples=2}"]
    changes += [
        "streams.w={gaussians=16,by_gender=true,vtln=true}",
        "streams={h=false,h-a=false,h-b=false}",
        "scorers.lattice=false",
    ]
    changes += ["scorers.phrase=false", "scorers.gmm={streams=['w'],cohort=0}", "default=['gmm']"]

    model = Model(train(speakers, [], recipe_for("hmm", changes), tmp_path / "m", 0, Pool(), {}, vowels.base))

    weights, ear = model.streams["w"].ubm.weights, model.ear(model.members(["gmm"]))
    assert [weights[:8].sum(), weights[8:].sum()] == pytest.approx([0.5, 0.5])
    assert len({ear.recording(vowels.say(speaker, LONG)) and ear.front.warp("w", 0) for speaker in range(6)}) > 1


def test_an_hmm_with_no_usable_transcripts_names_a_word(vowels, tmp_path):
    (tmp_path / "words.txt").write_text("other a b\n")
    changes = [f"streams.h.hmm={{language='other',lexicon='{tmp_path / 'words.txt'}'}}", "corpus.degraded=0"]
    with pytest.raises(TrainingError, match=r"usable `text`: for one, the word '.*' has no pronunciation"):
        train(
            read_speakers([vowels.folder / "held.tsv"]),
            [],
            recipe_for("hmm", changes),
            tmp_path / "m",
            0,
            Pool(),
            {},
            vowels.base,
        )


@pytest.mark.parametrize(("most", "kept"), [(200, [10, 100, 40]), (80, [10, 35, 35]), (15, [5, 5, 5])])
def test_those_with_the_most_speech_lose_theirs_first(most, kept):
    amounts = np.array([10, 100, 40])
    assert amounts * even_shares(amounts, most) == pytest.approx(kept)
