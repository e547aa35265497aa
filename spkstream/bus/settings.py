"""A server's settings, and the TOML file that holds them."""

import os
import tomllib
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from spkstream.bus.address import DEFAULT_BUS
from spkstream.bus.http_settings import HttpSettings
from spkstream.bus.store_settings import StoreSettings
from spkstream.bus.tap_settings import (
    AudioSocketSettings,
    RtpSettings,
    SiprecSettings,
    TlsSettings,
    WebhookSettings,
    WebSocketSettings,
)
from spkstream.engine.policy import Policy
from spkstream.errors import SettingsError
from spkstream.settings import Settings


def _spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores - 1, 1), 8)


class ShadowSettings(Settings):
    model: Path | None = None
    """None is the server's own."""
    scorers: tuple[str, ...] | None = None
    share: float = Field(1.0, gt=0, le=1)


class ServerSettings(HttpSettings, StoreSettings):
    """docs/server.md explains each."""

    bus: str = DEFAULT_BUS
    allow: tuple[IPv4Network | IPv6Network, ...] = ()
    model: Path | None = None
    workers: int = Field(default_factory=_spare_cores, ge=1, le=256)
    calls_per_worker: int = Field(8000, ge=1, le=65536)
    tick_ms: float = Field(30, ge=5, le=200)
    idle_seconds: float = Field(60, gt=0)
    hold_seconds: float = Field(1800, gt=0)
    claim_seconds: float = Field(20, gt=0)
    worker_timeout_seconds: float = Field(10, gt=0)
    side_processes: int = Field(1, ge=1, le=64)
    rebuild_seconds: float = Field(30, ge=0)
    results_seconds: float = Field(600, ge=1)
    drain_seconds: float = Field(5, ge=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"
    policy: Policy = Field(default_factory=lambda: Policy.parse({}))
    shadow: ShadowSettings | None = None
    rtp: RtpSettings = Field(default_factory=RtpSettings)
    audiosocket: AudioSocketSettings = Field(default_factory=AudioSocketSettings)
    websocket: WebSocketSettings = Field(default_factory=WebSocketSettings)
    siprec: SiprecSettings = Field(default_factory=SiprecSettings)
    tls: TlsSettings | None = None
    webhooks: tuple[WebhookSettings, ...] = ()

    @property
    def capacity(self) -> int:
        return self.workers * self.calls_per_worker


def read_settings(file: Path | None = None, **options: Any) -> ServerSettings:
    """Read a TOML file, if one is given, and lay the options that are not None over it. A dict goes over its table."""
    values: dict[str, Any] = {}
    if file is not None:
        try:
            values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SettingsError(f"cannot read {file}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise SettingsError(f"{file} is not TOML in UTF-8: {error}") from None
        ServerSettings.parse(values, str(file))
        tls, shadow = values.get("tls", {}), values.get("shadow", {})
        for table, name in (values, "store"), (values, "model"), (shadow, "model"), (tls, "certificate"), (tls, "key"):
            if table.get(name) and "://" not in table[name]:
                table[name] = str(file.parent / Path(table[name]).expanduser())
    for name, value in _given(options).items():
        values[name] = values.get(name, {}) | _given(value) if isinstance(value, dict) else value
    return ServerSettings.parse(values, "options")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
