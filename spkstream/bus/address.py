"""Where a server listens, and the rule that only loopback is open without credentials or an allow-list."""

import ipaddress
from collections.abc import Sequence

from spkstream.errors import SettingsError

DEFAULT_BUS = "tcp://127.0.0.1:8571"
DEFAULT_HTTP = "127.0.0.1:8570"
KEYS_VARIABLE = "SPKSTREAM_BUS_KEYS"

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT. Port 0 asks for any free port."""
    host, _, port = address.strip().rpartition(":")
    if not host or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise SettingsError(f"{address!r} is not HOST:PORT, such as {DEFAULT_HTTP}")
    host = host.strip("[]")
    return {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host.lower(), host), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bus_endpoint(text: str) -> str:
    """Return tcp://HOST:PORT or ipc://PATH. A bare HOST:PORT means TCP."""
    scheme, _, rest = text.strip().rpartition("://")
    if scheme.lower() == "ipc" and rest and not rest.startswith(("@", "*")):
        return f"ipc://{rest}"
    if scheme.lower() not in ("tcp", ""):
        raise SettingsError(f"{text!r} is not a bus endpoint: use tcp://HOST:PORT or ipc://PATH")
    return f"tcp://{join_address(*split_address(rest))}"


def private_worker_bus() -> str:
    """Where `gateway` and `worker` meet unless told otherwise: an owner-only socket in the user's state folder."""
    import platformdirs

    folder = platformdirs.user_state_path("spkstream")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"ipc://{folder}/workers"


def check_exposure(address: str, allow: Sequence[Network], *, credentials: bool = False, hint: str = "") -> None:
    """Refuse to listen beyond this machine unless the operator has said who may connect."""
    host, _ = split_address(address)
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        raise SettingsError(f"cannot listen on {address}: give an IP address, such as 127.0.0.1") from None
    if not (loopback or allow or credentials):
        raise SettingsError(
            f"{address} is open to other machines: {hint}name those that may connect, "
            "with --allow or the `allow` setting"
        )


def is_allowed(peer: str | None, allow: Sequence[Network]) -> bool:
    if not allow:
        return True
    if not peer:
        return False
    address = ipaddress.ip_address(peer.removeprefix("::ffff:") if "." in peer else peer)
    return any(address in network for network in allow)
