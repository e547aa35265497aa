import huggingface_hub
import kaldi_native_fbank as knf
import numpy as np
import onnx
import pytest
import soundfile
import soxr
from onnx import TensorProto, helper

from spkstream import Engine
from spkstream.engine.model import Model
from spkstream.engine.model_files import write_description
from spkstream.errors import ModelError
from spkstream.lab.speakers import read_speakers
from spkstream_onnx.fbank import filter_bank
from spkstream_onnx.network import Network, fetch
from tests.voices import seconds, speech


def tiny(name="x", bins=80, **metadata):
    """A random layer, then the mean over time."""
    weights = np.random.default_rng(0).normal(size=(bins, 48)).astype(np.float32) * (np.arange(bins) < 58)[:, None]
    nodes = [
        helper.make_node("MatMul", [name, "weights"], ["sums"]),
        helper.make_node("Abs", ["sums"], ["units"]),
        helper.make_node("ReduceMean", ["units"], ["embedding"], axes=[1], keepdims=0),
    ]
    shapes = {name: [1, "T", bins], "embedding": [1, 48]}
    given, made = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in shapes.items())
    graph = helper.make_graph(nodes, "tiny", [given], [made], [onnx.numpy_helper.from_array(weights, "weights")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("front_end", "window", "scale"), [("wespeaker", "hamming", 1), ("3d-speaker", "povey", 32768)]
)
def test_each_front_end_is_kaldis(front_end, window, scale):
    audio = soxr.resample(seconds(speech("john"), 1, 3).astype(np.float32), 8000, 16000)
    audio += np.random.default_rng(0).normal(0, 30, audio.size).astype(np.float32)
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, 80
    reference = knf.OnlineFbank(options)
    reference.accept_waveform(16000, (audio / scale).tolist())
    expected = [reference.get_frame(frame) for frame in range(reference.num_frames_ready)]

    np.testing.assert_allclose(filter_bank(audio, front_end), expected, atol=5e-3)


def test_the_front_end_comes_from_the_file_or_is_asked_for():
    assert [Network(tiny(name)).front_end for name in ("x", "feats")] == ["3d-speaker", "wespeaker"]
    assert Network(tiny("x", framework="wespeaker")).front_end == "wespeaker"
    for content, cause in (tiny("input"), "name it"), (tiny(bins=64), "must take"), (b"<html>", "not an ONNX model"):
        with pytest.raises(ModelError, match=cause):
            Network(content)


def test_a_network_is_found_by_name_on_the_hub_or_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, file: f"/{repository}/{file}")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository: ["README.md", "net.onnx"])

    assert fetch("CampPlus").parts[1:3] == ("csukuangfj", "speaker-embedding-models")
    assert fetch("Wespeaker/wespeaker-voxceleb-resnet34-LM").name == "voxceleb_resnet34_LM.onnx"
    assert [str(fetch(name)) for name in ("some/one", "some/one/b/c.onnx")] == [
        "/some/one/net.onnx",
        "/some/one/b/c.onnx",
    ]
    for source, cause in (tmp_path, "holds 0 .onnx files"), (tmp_path / "typo", "no file or folder"):
        with pytest.raises(ModelError, match=cause):
            fetch(str(source))


def test_one_command_readies_a_network_from_librispeech_and_score_runs_the_live_cascade(cli, corpus, store, tmp_path):
    root, table = tmp_path / "LibriSpeech", ";ID  |SEX| SUBSET |MINUTES| NAME\n"
    for number, speaker in enumerate(sorted(corpus.iterdir())):
        table += f"{number:<4} | M | dev-clean | 1.00 | |A|Reader\n"
        for chapter, session in enumerate(sorted(speaker.iterdir())):
            (folder := root / "dev-clean" / str(number) / str(chapter)).mkdir(parents=True)
            soundfile.write(folder / f"{number}-{chapter}-0000.flac", *soundfile.read(session / "0.wav"))
    (root / "SPEAKERS.TXT").write_text(table)
    (tmp_path / "tiny.onnx").write_bytes(tiny())
    for path in root, root / "dev-clean":
        assert [(s.name, s.gender, len(s.sessions)) for s in read_speakers([path])] == [
            (str(n), "m", 2) for n in range(6)
        ]

    done = cli("onnx", tmp_path, root, "--out", out := tmp_path / "model", "--no-degrade")
    assert done.returncode == 0, done.stderr
    (tmp_path / "tiny.onnx").unlink()

    # Shorter than the first decision point, so that a call and a trial hear the same speech.
    soundfile.write(test := tmp_path / "test.wav", seconds(speech("john"), 0, 1.9), 8000)
    soundfile.write(tmp_path / "john.wav", speech("john", "enrol"), 8000)
    lists = {"enroll": "model\tpath\njohn\tjohn.wav", "test": "utt\tpath\nt\ttest.wav", "trials": "model\tutt\njohn\tt"}
    for name, text in lists.items():
        (tmp_path / f"{name}.tsv").write_text(f"{text}\n")
    model = Model(out)
    first = model.calibration(model.members())
    doubtful = first.model_copy(update={"impostors": first.impostors.model_copy(update={"slope": 1e4})})
    write_description(out, model.description.model_copy(update={"calibrations": (doubtful,)}))
    options = [f"--{name}={tmp_path / name}.tsv" for name in lists]
    done = cli("score", *options, "--out", tmp_path / "scores.tsv", "--model", out)
    with Engine(store, out) as engine:
        live = engine.verify("john", test)

    assert "1 trials were in doubt" in done.stderr and "onnx" in live.scores
    assert float((tmp_path / "scores.tsv").read_text().split()[-1]) == pytest.approx(live.llr, abs=0.01)
