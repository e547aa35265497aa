import numpy as np
import pytest

from spkstream.errors import ListError, SpkstreamError
from spkstream.lab.output import write_atomically
from spkstream.lab.trials import (
    Trials,
    join_scores,
    read_enrolments,
    read_scores,
    read_tests,
    read_trials,
    write_scores,
)


@pytest.fixture
def save(tmp_path):
    def save(name, text=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return save


def names(trials):
    return [trials.name(trial) for trial in range(len(trials))]


@pytest.mark.parametrize(
    "text",
    [
        "model\tutt\tlabel\nm1\tt1\ttarget\nm2\tt1\tnontarget\n",
        "Label;Utt;Model\nTRUE;t1;m1\nNon-target;t1;m2\n",
        "m1 t1 target\nm2  t1\tnontarget\n",
        "m1\tt1\ttarget\nm2 t1 nontarget\n",
        "# my list\n1 m1 t1\n0 m2 t1\n",
        "m1,t1,1\nm2,t1,-1\n",
        "modelid\tsegmentid\ttargettype\tgender\nm1\tt1\ttarget\tf\nm2\tt1\tnontarget\tf\n",
    ],
)
def test_trial_formats(save, text):
    trials = read_trials(save("trials", text))
    assert (names(trials), trials.is_target.tolist()) == (["m1 t1", "m2 t1"], [True, False])


@pytest.mark.parametrize("text", ["modelid\tsegment\tside\n1\tx\ta\n1\tx\tb\n", "1,x,A,target,z\n1,x,B,nontarget,z\n"])
def test_nist_sides_are_different_tests(save, text):
    assert names(read_trials(save("trials", text))) == ["1 x:a", "1 x:b"]


def test_labels_may_be_absent_but_not_wrong(save):
    assert read_trials(save("trials", "m1 t1\n")).is_target is None
    for text, cause in (
        ("m t target\nm u maybe", "line 2: the label 'maybe'"),
        ("m t target\nm u", "line 2: .*missing"),
    ):
        with pytest.raises(ListError, match=cause):
            read_trials(save("trials", text))


@pytest.mark.parametrize(
    "text",
    [
        "model\tutt\tscore\nm2\tt1\t-0.25\nother\tt1\t9\nm1\tt1\t1.5\n",
        "m2 t1 -2.5e-1\nm1 t1 1.5\nm1 t1 1.5\n",
        "m1 t1 1,5\nm2 t1 -0,25\n",
        "m1 t1 1.5 target\nm2 t1 -.25 nontarget\n",
        "1.5 m1 t1\n-0.25 m2 t1\n",
        "modelid\tsegmentid\tside\tLLR\nm1\tt1\ta\t1.5\nm2\tt1\ta\t-0.25\nm1\tt2\tb\t7\n",
    ],
)
def test_scores_join_by_ids(save, text):
    trials = read_trials(save("trials", "m1 t1\nm1 t2\nm2 t1\nm3 t1\n"))
    np.testing.assert_array_equal(join_scores(trials, *read_scores(save("scores", text))), [1.5, np.nan, -0.25, np.nan])


def test_two_scores_for_a_trial_are_refused(save):
    with pytest.raises(ListError, match="`m t` has two different scores"):
        join_scores(read_trials(save("trials", "m t")), *read_scores(save("scores", "m t 1\nm t 2")))


def test_written_scores_keep_odd_ids_and_hold_no_formula(tmp_path):
    models = ["=SUM(A1)", "'=x", '"a"\tb', "-Xy_z/1.wav", "José K"]
    trials, scores = Trials(models, ["t"], np.arange(5), np.zeros(5, int)), [1e-9, -3.25, 0, 123456.789, 1]
    write_scores(path := tmp_path / "new" / "scores.tsv", trials, scores)
    assert path.read_text("utf-8").startswith("model\tutt\tscore\n'=SUM(A1)\tt\t1e-09\n")
    scored, values = read_scores(path)
    assert (scored.models, values.tolist()) == (models, scores)
    with pytest.raises(ValueError, match="finite"):
        write_scores(path, trials, [np.nan] * 5)


def test_a_failed_write_keeps_the_old_file(save, tmp_path):
    path = save("out/scores", "old")
    with pytest.raises(SpkstreamError, match=r"cannot write .*no space"), write_atomically(path) as file:
        file.write("new")
        raise OSError(28, "No space left on device")
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_our_lists(save):
    a, b = save("audio/a.wav"), save("audio/b.wav")
    models = read_enrolments(
        save("e.tsv", "model\tpath\ttext\nm\taudio/a.wav\tone\nm\taudio/b.wav\t\nn\taudio/a.wav\n")
    )
    assert {name: [(u.path, u.text) for u in found] for name, found in models.items()} == {
        "m": [(a, "one"), (b, "")],
        "n": [(a, "")],
    }
    tests = read_tests(save("t.tsv", "utt\tpath\ttext\nt0\taudio/b.wav\ttwo\n"))
    assert (list(tests), tests["t0"].path, tests["t0"].text) == (["t0"], b, "two")
    assert "t1" not in tests and tests.get("t1") is None
    with pytest.raises(KeyError):
        tests["t1"]
    with pytest.raises(ListError, match="model and path"):
        read_enrolments(save("e.tsv", "path\naudio/a.wav\n"))


def test_kaldi_models_are_speakers_or_utterances(save):
    scp = save("data/wav.scp", f"u1 {save('1.wav')}\nu2 {save('2.wav')}\n")
    assert list(read_enrolments(scp)) == list(read_tests(scp.parent)) == ["u1", "u2"]
    save("data/spk2utt", "ana u1 u2\n")
    models = read_enrolments(scp.parent)
    assert (list(models), len(models["ana"]), [u.id for u in models["u2"]]) == (["ana"], 2, ["u2"])


def test_voxceleb_ids_are_paths(save, tmp_path):
    first, second = save("id1/video/00001.wav"), save("id2/video/00001.wav")
    assert [u.path for u in read_enrolments(tmp_path)["id1/video/00001.wav"]] == [first]
    assert read_tests(tmp_path)["id2/video/00001.wav"].path == second
    with pytest.raises(ListError, match="could be"):
        read_tests(tmp_path)["00001"]


def test_nist_segments_are_found_by_name(save):
    enrolment, test = save("data/enrollment/e1.sph"), save("data/test/t1.sph")
    [found] = read_enrolments(save("docs/enrol.tsv", "modelid\tsegment\tside\n1001\te1\tb\n"))["1001"]
    assert (found.path, found.channel) == (enrolment, 1)
    tests = read_tests(test.parent)
    assert [(tests[name].path, tests[name].channel) for name in ("t1", "t1.sph:a", "t1:b")] == [
        (test, channel) for channel in (None, 0, 1)
    ]
    with pytest.raises(ListError, match=r"line 2: .*'e2'"):
        read_enrolments(save("docs/enrol.tsv", "modelid\tsegmentid\n1001\te2\n"))


def test_a_slip_of_the_shift_key_does_not_split_an_enrolment(tmp_path):
    (tmp_path / "a.wav").touch()
    (path := tmp_path / "enroll.csv").write_text("model,path\nana,a.wav\nAna,a.wav\n")

    with pytest.raises(ListError, match=r"line 3: the models 'ana' and 'Ana' differ only in letter case"):
        read_enrolments(path)
