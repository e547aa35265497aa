import pytest

from spkstream import Engine
from spkstream.engine.model import Model
from spkstream.errors import SettingsError, TrainingError
from spkstream.lab import train
from spkstream.lab.build import build_model
from spkstream.lab.pool import Pool
from spkstream.lab.presets import recipe_for
from tests.voices import speech, write_corpus

SMALL = [
    *(f"streams.{name}.gaussians=16" for name in ("a", "b", "small-a", "small-b")),
    "scorers.supervector.nuisance=10",
    "scorers.gmm-ubm.nuisance=0",
    "scorers.gmm.gaussians=8",
    "corpus={gate_scenes=100, codecs=['ulaw'], degraded=0.5}",
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    write_corpus(folder := tmp_path_factory.mktemp("corpus"), (0.8, 0.9, 1.1, 1.2))
    return folder


@pytest.fixture(scope="module")
def trained(cli, corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    done = cli("train", corpus, "--out", out, "--jobs", 2, *(f"--set={change}" for change in SMALL))
    assert done.returncode == 0, done.stderr
    return out


def test_a_trained_model_decides_on_voices_that_it_never_heard(trained):
    with Engine(model=trained) as engine:
        engine.enroll("linda", speech("linda", "enrol"), sample_rate=8000, force=True)
        decisions = [engine.verify("linda", speech(voice), sample_rate=8000).decision for voice in ("linda", "john")]

    assert decisions == ["accept", "reject"]
    assert {path.suffix for path in trained.iterdir()} == {".npz", ".json", ".md"}
    assert "nearest" in Model(trained).recipe.scorers["gmm"]  # So that a later change of default cannot change it.


def test_a_run_that_was_cut_short_resumes_and_gives_the_same_model(corpus, trained, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train, "_train_scorer", interrupt)
        build_model([corpus], recipe_for("default", SMALL), tmp_path, pool=Pool())
    for finished in "train_stream", "fit_gate":
        monkeypatch.setattr(train, finished, None)

    model, _ = build_model([corpus], recipe_for("default", SMALL), tmp_path, pool=Pool())

    assert model.description == Model(trained).description


@pytest.mark.parametrize("preset", ["mismatch", "variational"])
def test_a_papers_preset_trains_and_another_seed_gives_another_model(corpus, tmp_path, preset):
    recipe = recipe_for(preset, ["streams.a.gaussians=16", "corpus={gate_scenes=100, speakers=4}"])

    first, second = (build_model([corpus], recipe, tmp_path / str(seed), seed=seed, pool=Pool())[0] for seed in (0, 1))

    assert first.id != second.id
    with Engine(model=first) as engine:
        engine.enroll("john", speech("john", "enrol"), sample_rate=8000)
        true, false = (engine.verify("john", speech(voice), sample_rate=8000).llr for voice in ("john", "linda"))
    assert true > false


def test_calibrate_makes_a_fusion_the_default_and_keeps_voiceprints_valid(cli, trained, tmp_path):
    write_corpus(tmp_path / "calls", (0.85, 1.15))
    fusion = ["--scorer", "supervector", "--scorer", "gmm-ubm", "--fusion", "sum", "--weight", 3, "--weight", 1]

    done = cli("calibrate", tmp_path / "calls", "--model", trained, "--out", tmp_path / "ours", *fusion)

    assert "0.75 supervector + 0.25 gmm-ubm" in done.stdout, done.stderr
    assert "the threshold for 1% is extrapolated" in done.stderr
    with Engine(model=tmp_path / "ours") as engine:
        assert engine.model.id == Model(trained).id
        engine.enroll("john", speech("john", "enrol"), sample_rate=8000, force=True)
        result = engine.verify("john", speech("john"), sample_rate=8000)
    assert (result.decision, set(result.scores)) == ("accept", {"supervector", "gmm-ubm"})


def test_calibrate_refuses_speakers_with_one_session(cli, tmp_path):
    rows = write_corpus(tmp_path / "calls", (0.85, 1.15))
    (tmp_path / "list.tsv").write_text("path\tspeaker\n" + "".join(f"{path}\t{name}\n" for path, name, _ in rows))

    done = cli("calibrate", tmp_path / "list.tsv", "--out", tmp_path / "ours")

    assert done.returncode == 2
    assert "several sessions" in done.stderr


def test_mistakes_are_refused_before_any_work(corpus, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(TrainingError, match="holds other files"):
        build_model([corpus], recipe_for(), tmp_path, pool=Pool())
    with pytest.raises(TrainingError, match="over-confident"):
        build_model([corpus], recipe_for(), tmp_path / "out", calibrate_on=corpus, pool=Pool())
    with pytest.raises(SettingsError, match="relevence"):
        build_model([corpus], recipe_for("default", ["scorers.gmm-ubm.relevence=4"]), tmp_path / "out", pool=Pool())
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
