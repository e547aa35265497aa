"""The part of a server's settings that concerns HTTP."""

from pydantic import Field

from spkstream.bus.address import DEFAULT_HTTP
from spkstream.bus.tap_settings import Secret
from spkstream.settings import Settings


class HttpSettings(Settings):
    http: str = DEFAULT_HTTP
    hosts: tuple[str, ...] = ()
    api_token: Secret | None = Field(None, repr=False)
    upload_megabytes: float = Field(50, gt=0, le=1000)
