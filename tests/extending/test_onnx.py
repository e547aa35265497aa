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
from spkstream_onnx.fbank import features, filter_bank
from spkstream_onnx.network import Network, fetch
from spkstream_onnx.quantise import quantised
from tests.voices import seconds, speech


def serialised(nodes, shapes, weights, opset, **metadata):
    given, made = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in shapes.items())
    arrays = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", [given], [made], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def tiny(name="x", bins=80, **metadata):
    """A random layer, then the mean over time."""
    weights = np.random.default_rng(0).normal(size=(bins, 48)).astype(np.float32) * (np.arange(bins) < 58)[:, None]
    nodes = [
        helper.make_node("MatMul", [name, "weights"], ["sums"]),
        helper.make_node("Abs", ["sums"], ["units"]),
        helper.make_node("ReduceMean", ["units"], ["embedding"], axes=[1], keepdims=0),
    ]
    return serialised(nodes, {name: [1, "T", bins], "embedding": [1, 48]}, {"weights": weights}, 13, **metadata)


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


def convolutional(opset, outlier=1):
    """Three random layers. An `outlier` is one of the first layer's channels, which the second does not use."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(32, size, 3)).astype(np.float32) for size in (80, 32, 32)]
    weights[0][0] *= outlier
    weights[1][:, 0] = 0
    nodes = [helper.make_node("Transpose", ["x"], ["in0"], perm=[0, 2, 1])]
    for n in range(3):
        nodes.append(helper.make_node("Conv", [f"in{n}", f"w{n}"], [f"sums{n}"], name=f"conv{n}"))
        nodes.append(helper.make_node("Relu", [f"sums{n}"], [f"in{n + 1}"]))
    nodes.append(helper.make_node("ReduceMean", ["in3"], ["embedding"], axes=[2], keepdims=0))
    return serialised(
        nodes, {"x": [1, "T", 80], "embedding": [1, 32]}, {f"w{n}": w for n, w in enumerate(weights)}, opset
    )


@pytest.fixture(scope="module")
def examples():
    return [features(seconds(speech(name), at, at + 2), "3d-speaker") for name in ("john", "cori") for at in (1, 4, 7)]


@pytest.mark.parametrize("opset", [11, 13])
def test_a_network_in_8_bits_gives_nearly_its_own_embeddings(examples, opset, caplog):
    network, other = Network(convolutional(opset)), seconds(speech("linda"), 1, 6)

    small = quantised(network, examples)

    kinds = {
        found.data_type for found in onnx.load_from_string(small.content).graph.initializer if len(found.dims) == 3
    }
    assert kinds == {TensorProto.INT8, TensorProto.FLOAT}
    assert 0.995 < small.embed(other) @ network.embed(other) < 1
    assert not caplog.records


def test_a_network_that_8_bits_would_spoil_keeps_its_32(examples, caplog):
    network = Network(convolutional(13, outlier=200))

    assert quantised(network, examples) is network
    assert "keeps its 32 bits: in 8" in caplog.text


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
