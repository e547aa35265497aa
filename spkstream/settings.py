"""The base of all settings: immutable, validated, and strict about unknown names. Their files are TOML."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from spkstream.errors import SettingsError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, source: str = "settings") -> Self:
        """Validate plain values, naming `source` and each wrong setting in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors())
            raise SettingsError(f"{source}: {'; '.join(faults)}") from None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        backslash = "'\\'" in str(error) or "hex value" in str(error)
        advice = "; write a path with / or between single quotes" if backslash else ""
        raise SettingsError(f"{file} is not TOML in UTF-8: {error}{advice}") from None
