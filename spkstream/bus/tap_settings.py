"""The settings of the taps and webhooks. docs/phone-systems.md and docs/http.md explain each."""

import base64
import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from spkstream.bus.events import EventType
from spkstream.settings import Settings


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _url(*schemes: str) -> AfterValidator:
    def check(text: str) -> str:
        url = urlsplit(text)
        if url.scheme not in schemes or not url.hostname or url.port == 0:
            raise ValueError(f"the URL must start with {' or '.join(f'{scheme}://' for scheme in schemes)} and a host")
        return text

    return AfterValidator(check)


Secret = Annotated[str, Field(min_length=16)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Where = Annotated[str, Field(pattern=r"^(header:\S+|metadata:\S+|caller)$")]
Port = Annotated[int, Field(ge=1024, le=65535)]


class TlsSettings(Settings):
    certificate: Path
    key: Path


class TapSettings(Settings):
    listen: str | None = None
    allow: tuple[IPv4Network | IPv6Network, ...] = ()
    """In place of the server's."""


class RtpSettings(TapSettings):
    codecs: tuple[str, ...] = ()
    idle_seconds: float = Field(10, gt=0)
    new_ssrc: Literal["restart", "continue"] = "restart"


class AudioSocketSettings(TapSettings):
    codec: str | None = None


class WebSocketSettings(TapSettings):
    tls: bool = False
    token: Secret | None = Field(None, repr=False)
    twilio_auth_token: str | None = Field(None, min_length=1, repr=False)
    twilio_url: Annotated[str, _url("wss", "ws")] | None = None

    @property
    def has_credentials(self) -> bool:
        return bool(self.token or self.twilio_auth_token)

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if bool(self.twilio_auth_token) != bool(self.twilio_url):
            raise ValueError("twilio_auth_token and twilio_url go together")
        return self


class SiprecSettings(TapSettings):
    tls_listen: str | None = None
    advertise: IPv4Address | IPv6Address | None = None
    ports: tuple[Port, Port] = (16384, 32766)
    caller: Pattern | None = None
    agent: Pattern | None = None
    caller_label: str | None = None
    id_from: Where = "header:Call-ID"
    speaker_from: Where = "header:X-Speaker"

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.ports[1] - self.ports[0] < 3:
            raise ValueError("ports is the first and last of a range of at least 4")
        return self


class WebhookSettings(Settings):
    url: Annotated[str, _url("https", "http")]
    secret: Secret = Field(repr=False)
    events: tuple[EventType, ...] = ("call.updated", "call.ended", "alert")
    retry_seconds: tuple[Annotated[float, Field(ge=0, le=3600)], ...] = Field((1, 5, 30, 120, 300), max_length=20)

    @property
    def key(self) -> bytes:
        """A secret in the Standard Webhooks form, `whsec_` and base64, stands for its bytes."""
        plain = self.secret.removeprefix("whsec_")
        return plain.encode() if plain == self.secret else base64.b64decode(plain + "==")

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        assert self.key, "the secret is empty"
        return self
