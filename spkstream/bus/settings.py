"""A server's settings, and the TOML file that holds them."""

import os
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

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
from spkstream.settings import Settings, read_toml

_JOINED_CALLS = 20_000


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
    bus_keys: Path | None = None
    allow: tuple[IPv4Network | IPv6Network, ...] = ()
    worker_bus: str | None = None
    peers: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    worker_http: str = "off"
    model: Path | None = None
    workers: int = Field(default_factory=_spare_cores, ge=0, le=256)
    spare_workers: int = Field(1, ge=0, le=256)
    calls_per_worker: int = Field(8000, ge=1, le=65536)
    max_calls: int | None = Field(None, ge=1, le=1_000_000)
    max_load: float = Field(0.75, ge=0, le=1)
    call_seconds: float = Field(4 * 3600, gt=0)
    failed_attempts: int = Field(5, ge=0, le=10_000)
    attempt_seconds: float = Field(900, gt=0, le=30 * 86_400)
    tick_ms: float = Field(30, ge=5, le=200)
    idle_seconds: float = Field(60, gt=0)
    hold_seconds: float = Field(1800, gt=0)
    claim_seconds: float = Field(20, gt=0)
    worker_silence_seconds: float = Field(1.5, ge=0.1, le=600)
    worker_timeout_seconds: float = Field(10, gt=0)
    failover_seconds: float = Field(30, gt=0)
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
        """The most calls that the gateway holds."""
        return self.max_calls or self.workers * self.calls_per_worker + (_JOINED_CALLS if self.worker_bus else 0)

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.workers or self.worker_bus):
            raise ValueError("with workers = 0, give a `worker_bus` at which workers can join")
        return self


def read_settings(file: Path | None = None, **options: Any) -> ServerSettings:
    """Read a TOML file, if one is given, and lay the options that are not None over it. A dict goes over its table."""
    values: dict[str, Any] = {}
    if file is not None:
        values = read_toml(file)
        values = _anchored(values, ServerSettings.parse(values, str(file)), file.parent)
        if (store := values.get("store")) and "://" not in store:
            values["store"] = _anchored(store, Path(store), file.parent)
    for name, value in _given(options).items():
        values[name] = values.get(name, {}) | _given(value) if isinstance(value, dict) else value
    return ServerSettings.parse(values, "options")


def _anchored(written: Any, parsed: Any, folder: Path) -> Any:
    """Return what was written, with each setting that is a `Path`, at any depth, starting at `folder`."""
    if isinstance(parsed, Path) and written:
        return str(folder / os.path.expanduser(parsed))
    if isinstance(written, dict) and isinstance(parsed, Settings | dict):
        fields = dict(parsed)
        return {name: _anchored(value, fields.get(name), folder) for name, value in written.items()}
    if isinstance(written, list) and isinstance(parsed, tuple | list):
        return [_anchored(value, each, folder) for value, each in zip(written, parsed, strict=False)]
    return written


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
