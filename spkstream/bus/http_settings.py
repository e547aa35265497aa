"""The part of a server's settings that concerns HTTP."""

from typing import Annotated, Literal, get_args

from pydantic import Field, StringConstraints, field_validator

from spkstream.bus.address import DEFAULT_HTTP
from spkstream.settings import Settings

Role = Literal["monitor", "agent", "enroller", "analyst", "auditor", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
TOKEN_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"


class TokenSettings(Settings):
    roles: tuple[Role, ...] = Field(min_length=1)
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9A-Fa-f]{64}$", to_lower=True)]


class HttpSettings(Settings):
    http: str = DEFAULT_HTTP
    http_tls: bool = False
    http_connections: int = Field(1000, ge=1, le=100_000)
    hosts: tuple[str, ...] = ()
    tokens: dict[Annotated[str, Field(pattern=TOKEN_NAME)], TokenSettings] = Field(default_factory=dict)
    upload_megabytes: float = Field(50, gt=0, le=1000)

    @field_validator("tokens")
    @classmethod
    def _distinct(cls, tokens: dict[str, TokenSettings]) -> dict[str, TokenSettings]:
        if len({token.sha256 for token in tokens.values()}) < len(tokens):
            raise ValueError("two names have the same sha256, so the audit log could not tell them apart")
        return tokens
