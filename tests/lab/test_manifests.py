import gzip
import json

import numpy as np
import pytest
import soundfile

from spkstream.errors import ListError
from spkstream.lab.manifests import Utterance, read_manifest

STEREO = np.random.default_rng(0).integers(-9000, 9000, (32000, 2), np.int16)


@pytest.fixture
def call(tmp_path):
    soundfile.write(path := tmp_path / "my call.wav", STEREO, 8000)
    return path


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        data = (text if isinstance(text, str) else "\n".join(map(json.dumps, text))).encode()
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / next(iter(files))


def test_a_table(tmp_path, call):
    text = "Utt,Path,Speaker,Session,Sex,Start,End,Channel,Kind,Text\nu1,my call.wav,007,s,Female,1,2.5,B,noisy,hello\n"
    [found] = read_manifest(write(tmp_path, {"m.csv": text}))
    assert found == Utterance("u1", call, "007", "s", "f", "", "hello", 1.0, 2.5, 1, {"kind": "noisy"})
    np.testing.assert_array_equal(found.load(), STEREO[8000:20000, 1])
    np.testing.assert_array_equal(np.concatenate(list(found.blocks())), found.load())


def test_a_table_of_paths_from_windows(tmp_path, call):
    path = write(tmp_path / "lists", {"m.tsv": "path\n..\\my call.wav\n"})
    assert read_manifest(path, need_speaker=False)[0].path.samefile(call)
    with pytest.raises(ListError, match="path and speaker"):
        read_manifest(path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("u2\tgone.wav\tana", r"line 3: there is no audio file .*gone\.wav"),
        ("u2\tmy call.wav", "line 3: the speaker is missing"),
        ("u2\tmy call.wav\tAna", "line 3: .*'ana' and 'Ana' differ only in letter case"),
        ("u1\tmy call.wav\tbo", "'u1' is listed 2 times"),
        ("u2\tmy call.wav\tana\t3\t2", "line 3: the start"),
        ("u2\tmy call.wav\tana\t\t\tleft", "line 3: the channel 'left'"),
    ],
)
def test_a_bad_row(tmp_path, call, row, cause):
    with pytest.raises(ListError, match=cause):
        read_manifest(
            write(tmp_path, {"m.tsv": f"utt\tpath\tspeaker\tstart\tend\tchannel\nu1\tmy call.wav\tana\n{row}"})
        )


def test_the_real_manifests(shared):
    for name in ("dev", "mismatch", "noise"):
        path = shared / "speech" / f"{name}.tsv"
        utterances = read_manifest(path, need_speaker=name != "noise")
        assert len(utterances) == path.read_bytes().count(b"\n") - 1
        assert utterances[0].load().size == soundfile.info(utterances[0].path).frames


def test_a_kaldi_directory(tmp_path, call):
    files = {
        "wav.scp": "rec my call.wav\r\n",
        "segments": "ana-1 rec 0.5 1.5 0\nbo-1\trec  2 -1 1\n",
        "utt2spk": "bo-1 bo\nana-1 ana\n",
        "text": "ana-1 one, two\nbo-1\n",
        "spk2gender": "ana f\n",
    }
    assert read_manifest(write(tmp_path / "data" / "train", files).parent) == [
        Utterance("ana-1", call, "ana", "rec", "f", "", "one, two", 0.5, 1.5, 0),
        Utterance("bo-1", call, "bo", "rec", start=2.0, channel=1),
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"wav.scp": "rec touch ran |"}, r"line 1: 'touch ran \|' is a shell command"),
        ({"wav.scp": "rec my call.wav"}, "utt2spk"),
        ({"wav.scp": "rec my call.wav\nrec my call.wav"}, "line 2: 'rec' is listed twice"),
        ({"wav.scp": "rec my call.wav", "segments": "u other 0 1"}, r"'other' is not in wav\.scp"),
    ],
)
def test_a_bad_kaldi_directory(tmp_path, call, monkeypatch, files, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ListError, match=cause):
        read_manifest(write(tmp_path, files).parent)
    assert not (tmp_path / "ran").exists()


SOURCE = {"type": "file", "channels": [0, 1], "source": "my call.wav"}
RECORDING = {"id": "rec", "sources": [SOURCE], "sampling_rate": 8000, "num_samples": 32000, "duration": 4.0}
SUPERVISION = {"id": "s", "recording_id": "rec", "start": 0.5, "duration": 2.0, "channel": 1, "speaker": "ana"}
CUT = {"id": "c", "type": "MonoCut", "start": 1, "duration": 2, "channel": 1, "recording": RECORDING}


@pytest.mark.parametrize("name", ["", "x_recordings.jsonl.gz", "x_supervisions.jsonl.gz"])
def test_lhotse_recordings_and_supervisions(tmp_path, call, name):
    write(tmp_path, {"x_recordings.jsonl.gz": [RECORDING], "x_supervisions.jsonl.gz": [SUPERVISION]})
    assert read_manifest(tmp_path / name) == [Utterance("s", call, "ana", "rec", start=0.5, end=2.5, channel=1)]


def test_lhotse_supervisions_are_relative_to_their_cut_and_clipped_to_it(tmp_path, call):
    cut = CUT | {"supervisions": [SUPERVISION]}
    for files in ({"cuts.jsonl": [cut]}, {"cuts.json": json.dumps([cut], indent=1)}):
        expected = Utterance("c", call, "ana", "rec", start=1.5, end=3.0, channel=1)
        assert read_manifest(write(tmp_path, files)) == [expected]


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (CUT, "no supervision with a speaker"),
        (CUT | {"type": "MixedCut"}, "line 1: the type 'MixedCut'"),
        (CUT | {"recording": RECORDING | {"sources": [SOURCE | {"type": "command"}]}}, "'command'"),
        (CUT | {"recording": RECORDING | {"transforms": [{"name": "Speed"}]}}, "Speed"),
        (CUT | {"start": "soon"}, "the start 'soon' is not a number"),
        ({"audio_filepath": "a.wav"}, "has no 'type'"),
    ],
)
def test_a_bad_cut(tmp_path, call, cut, cause):
    with pytest.raises(ListError, match=cause):
        read_manifest(write(tmp_path, {"cuts.jsonl": [cut]}))


def test_a_folder_per_speaker(tmp_path):
    write(tmp_path / "ana" / "monday", {"1.WAV": "", "._1.WAV": "", "notes.txt": ""})
    write(tmp_path / "bo", {"1.gsm": ""})
    (tmp_path / "bo" / "loop").symlink_to(tmp_path)
    found = [(item.id, item.speaker, item.session) for item in read_manifest(tmp_path)]
    assert found == [("ana/monday/1.WAV", "ana", "monday"), ("bo/1.gsm", "bo", "")]
    with pytest.raises(ListError, match="has no speaker"):
        read_manifest(tmp_path / "ana" / "monday")
    with pytest.raises(ListError, match="no audio files"):
        read_manifest(write(tmp_path / "none", {"a.txt": ""}).parent)
    with pytest.raises(ListError, match="no such file"):
        read_manifest(tmp_path / "gone")


def test_librispeech_is_read_by_reader_and_chapter_not_by_subset(tmp_path):
    (chapter := tmp_path / "dev-clean" / "84" / "121123").mkdir(parents=True)
    (chapter / "84-121123-0000.flac").touch()
    (tmp_path / "SPEAKERS.TXT").write_text(";ID |SEX| SUBSET\n84  | F | dev-clean\n")

    for folder in tmp_path, tmp_path / "dev-clean":
        assert [(u.speaker, u.session, u.gender) for u in read_manifest(folder)] == [("84", "121123", "f")]
    with pytest.raises(ListError, match="unpack it"):
        read_manifest(tmp_path / "dev-clean.tar.gz")
