"""Private copies of the models that a server runs, so that a process which restarts loads what the others did."""

import fcntl
import hashlib
import os
import shutil
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from spkstream.bus.settings import ServerSettings
from spkstream.engine.model import model_folder
from spkstream.engine.model_files import DESCRIPTION, read_checked, read_description
from spkstream.errors import BusError, ModelError


class ModelCopies:
    """They lie in `folder`, which is the caller's to remove."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder, "models")
        self._folder.mkdir()
        self._sources: dict[Path, str | Path] = {}
        weakref.finalize(self, os.close, held := os.open(self._folder, os.O_RDONLY))
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)  # systemd ages no files out of a folder that is locked.

    def pinned(self, settings: ServerSettings) -> ServerSettings:
        """The same settings, with copies of their models as those now are."""
        model, shadow = self._copy(model_folder(settings.model)), settings.shadow
        if shadow and shadow.model:
            with suppress(ModelError):  # The shadow's own check reports it.
                shadow = shadow.model_copy(update={"model": self._copy(shadow.model)})
        return settings.model_copy(update={"model": model, "shadow": shadow})

    def with_sources(self, message: object) -> str:
        """A child's error, naming the folders that the operator knows in place of their copies."""
        text = str(message)
        for copy, source in self._sources.items():
            text = text.replace(str(copy), str(source))
        return text

    def keep_only(self, in_use: Iterable[ServerSettings]) -> None:
        wanted = {model for settings in in_use for model in (settings.model, settings.shadow and settings.shadow.model)}
        for copy in set(self._folder.iterdir()) - wanted:
            shutil.rmtree(copy, ignore_errors=True)

    def _copy(self, source: str | Path) -> Path:
        checksums, description = read_description(Path(source)).files, read_checked(Path(source, DESCRIPTION))
        copy = self._folder / hashlib.sha256(description).hexdigest()[:12]
        self._sources[copy] = source
        if not (copy / DESCRIPTION).exists():
            try:
                copy.mkdir(exist_ok=True)
                for name, checksum in checksums.items():
                    (copy / Path(name).name).write_bytes(read_checked(Path(source, name), checksum))
                (copy / DESCRIPTION).write_bytes(description)
            except OSError as error:
                raise BusError(
                    f"cannot copy the model {source} into {self._folder}: {str(error.strerror).lower()}"
                ) from None
        return copy
