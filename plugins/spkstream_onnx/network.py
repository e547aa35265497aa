"""Finding a speaker network, and running it."""

from pathlib import Path
from typing import get_args

import numpy as np

from spkstream.errors import ModelError
from spkstream.extras import require
from spkstream_onnx.fbank import BINS, RATE, FrontEnd, features

NAMES = {
    "campplus": "csukuangfj/speaker-embedding-models/3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "wespeaker-resnet34": "Wespeaker/wespeaker-voxceleb-resnet34-LM/voxceleb_resnet34_LM.onnx",
}
MAX_BYTES = 1 << 30
_BY_INPUT: dict[str, FrontEnd] = {"feats": "wespeaker", "x": "3d-speaker"}
_LEAST_SAMPLES = 4000


def _only(source: str, names: list[str]) -> str:
    if len(found := [name for name in names if name.lower().endswith(".onnx")]) != 1:
        raise ModelError(f"{source} holds {len(found)} .onnx files; name the one to use, as in {source}/FILE.onnx")
    return found[0]


def fetch(source: str) -> Path:
    """The file of a path, a folder, one of `NAMES`, or the hub's OWNER/REPOSITORY[/FILE]."""
    if (path := Path(source).expanduser()).exists():
        return path / _only(source, [entry.name for entry in path.iterdir()]) if path.is_dir() else path
    known = {name.rpartition("/")[0].lower(): name for key, name in NAMES.items() if key != "campplus"} | NAMES
    owner, *rest = known.get(source.lower(), source).split("/", 2)
    if not rest or owner in ("", ".", "..", "~") or Path(owner).is_dir():
        raise ModelError(
            f"there is no file or folder {source}; a model on the hub is OWNER/REPOSITORY, or one of {', '.join(NAMES)}"
        )
    hub, repository = require("huggingface_hub", extra="onnx"), f"{owner}/{rest[0]}"
    try:
        file = rest[1] if rest[1:] else _only(repository, hub.list_repo_files(repository))
        return Path(hub.hf_hub_download(repository, file))
    except ModelError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's errors, which differ by version.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"cannot fetch {repository} from the Hugging Face hub: {cause} You can download it and give its folder"
        ) from error


class Network:
    """It runs on one thread, and may be shared between threads."""

    def __init__(self, content: bytes, front_end: FrontEnd | None = None) -> None:
        runtime = require("onnxruntime", extra="onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise ModelError(f"the network is not an ONNX model that can be run: {error}") from error
        inputs, about = self._session.get_inputs(), self._session.get_modelmeta().custom_metadata_map
        if len(inputs) != 1 or inputs[0].shape[2:] != [BINS] or about.get("sample_rate", str(RATE)) != str(RATE):
            shapes = " and ".join(str(found.shape) for found in inputs)
            raise ModelError(f"the network must take [batch, frames, {BINS}] at {RATE} Hz, and takes {shapes}")
        self.content, self.input = content, inputs[0].name
        chosen = front_end or about.get("framework") or _BY_INPUT.get(self.input)
        if chosen not in get_args(FrontEnd):
            raise ModelError(f"the network's front end is {chosen or 'unknown'}; name it: wespeaker or 3d-speaker")
        self.front_end: FrontEnd = chosen  # type: ignore[assignment]

    def run(self, bank: np.ndarray) -> np.ndarray:
        vector = self._session.run(None, {self.input: bank[None]})[-1].ravel()
        return vector / np.linalg.norm(vector)

    def embed(self, samples: np.ndarray) -> np.ndarray:
        """The unit embedding of int16 samples at 8 kHz."""
        return self.run(features(np.resize(samples, max(samples.size, _LEAST_SAMPLES)), self.front_end))
