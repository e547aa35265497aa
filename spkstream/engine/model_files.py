"""A model folder: `model.json` and plain arrays, each file under a checksum. Nothing in it is executed."""

import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from spkstream.decision.calibration import Calibration
from spkstream.engine.contracts import Arrays
from spkstream.engine.recipe import Recipe
from spkstream.errors import ModelError, SettingsError, TrainingError
from spkstream.files import replacing
from spkstream.settings import Settings

FORMAT = 1
DESCRIPTION = "model.json"
MAX_FILE_BYTES = 2**31


class Description(Settings):
    """What `model.json` holds."""

    format: int = FORMAT
    recipe: Recipe
    files: dict[str, int]
    """The CRC-32 of each file of arrays."""
    calibrations: tuple[Calibration, ...] = ()
    facts: dict[str, Any] = {}  # noqa: RUF012
    """For the model card."""

    @property
    def id(self) -> str:
        """Changes with anything that a voiceprint depends on. A new calibration leaves it as it was."""
        parts = self.recipe.scorers, self.files, *self.recipe.stages.items()
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write an .npz file, whole or not at all. The same arrays give the same bytes."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in sorted(arrays.items()):
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def read_checked(path: Path, expected: int | None = None) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is larger than {MAX_FILE_BYTES} bytes")
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model file {path}: {str(error.strerror).lower()}") from error
    if expected not in (None, zlib.crc32(data)):
        raise ModelError(f"the model file {path} is damaged: its checksum is not the one in {DESCRIPTION}")
    return data


def parse_arrays(data: bytes) -> Arrays:
    """The finite, numeric arrays of an .npz file. Anything else is a ValueError."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES} bytes")
            arrays = {name: archive[name] for name in archive.files}
    except (zipfile.BadZipFile, EOFError, TypeError) as error:
        raise ValueError("it is not an .npz file") from error
    if wrong := [name for name, array in arrays.items() if array.dtype.kind == "f" and not np.isfinite(array).all()]:
        raise ValueError(f"{wrong[0]} is not finite")
    return arrays


def require_model_folder(out: Path, allowed: str = "") -> None:
    """Refuse to write a model into a folder that is not one and holds anything but `allowed`."""
    if out.exists() and not (out / DESCRIPTION).exists() and any(entry.name != allowed for entry in out.iterdir()):
        raise TrainingError(f"{out} holds other files and is not a model; choose a new or empty folder")


def write_description(folder: Path, description: Description) -> None:
    with replacing(folder / DESCRIPTION) as file:
        file.write(description.model_dump_json(indent=1).encode() + b"\n")


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise ModelError(f"{folder} is not a model: it has no {DESCRIPTION}")
    try:
        fields = json.loads(read_checked(path))
        if fields["format"] != FORMAT:
            raise ModelError(f"{folder} has model format {fields['format']}; this version of spkstream reads {FORMAT}")
        return Description.parse(fields, "it has a wrong value")
    except (ValueError, KeyError, TypeError, RecursionError, SettingsError) as error:
        raise ModelError(f"the model file {path} is damaged: {error}") from error
