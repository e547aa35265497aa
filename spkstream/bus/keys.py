"""CURVE on the bus: who presents which key from the folder that `spkstream keys` makes, and whose are admitted.

Only TCP uses keys. A socket file is for its owner alone.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

import structlog
import zmq
from zmq.auth import load_certificate
from zmq.utils import z85

from spkstream.errors import SettingsError

log = structlog.get_logger()

Folder = str | os.PathLike[str]
Role = Literal["client", "worker", "gateway"]
Guard = Callable[[zmq.Socket], None]
_LISTED = {"clients": ("clients/*.key",), "workers": ("workers/*.key", "gateway.key")}
"""The public keys that each endpoint admits. Peers come to the workers' with the gateways' own."""
_KEY_CHARACTERS = 40


def _read(path: Path, *, secret: bool = False) -> tuple[bytes, bytes]:
    try:
        path.stat()
        public, private = load_certificate(path)
        for key in (public, private or b"") if secret else (public,):
            if len(key) != _KEY_CHARACTERS or not z85.decode(key):
                raise ValueError
    except OSError as error:
        cause = error.strerror or "not a file"
        raise SettingsError(f"cannot read the bus key {path}: {cause.lower()}; `spkstream keys` makes it") from None
    except Exception:  # Each kind of damage raises its own.
        raise SettingsError(
            f"{path} is not a ZeroMQ certificate with a {'secret' if secret else 'public'} key"
        ) from None
    return public, private or b""


class Credentials(NamedTuple):
    gateway: bytes
    """The gateways' public key."""
    public: bytes
    secret: bytes

    @classmethod
    def read(cls, folder: Folder, role: Role) -> Self:
        return cls(_read(Path(folder, "gateway.key"))[0], *_read(Path(folder, f"{role}.key_secret"), secret=True))

    def present(self, socket: zmq.Socket) -> None:
        """Have a socket that is about to connect prove its role, and trust only the gateways' key."""
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = self


class _AllowList:
    """It reads the folder at each connection, so a key is added or withdrawn with no restart."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._refusals = folder, 0

    def callback(self, domain: str, key: bytes) -> bool:
        faults = []
        for path in (path for pattern in _LISTED[domain] for path in self._folder.glob(pattern)):
            try:
                if _read(path)[0] == key:
                    return True
            except SettingsError as error:
                faults.append(str(error))
        self._refusals += 1
        if self._refusals <= 20 or not self._refusals & (self._refusals - 1):
            log.warning("key refused", among=domain, public_key=key.decode(), count=self._refusals, unread=faults)
        return False


@contextmanager
def guards(context: zmq.Context, folder: Path | None) -> Iterator[tuple[Guard | None, Guard | None]]:
    """Give what secures the clients' socket and the workers', or None for each if there are no keys."""
    if folder is None:
        yield None, None
        return
    from zmq.auth.thread import ThreadAuthenticator

    _, public, secret = Credentials.read(folder, "gateway")

    def guard(domain: str) -> Guard:
        def secure(socket: zmq.Socket) -> None:
            socket.curve_server, socket.curve_publickey, socket.curve_secretkey = True, public, secret
            socket.zap_domain = domain.encode()
            with suppress(zmq.ZMQError):  # Where libzmq has it, nobody gets in should the authenticator be gone.
                socket.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)

        authenticator.configure_curve_callback(domain, _AllowList(folder))
        return secure

    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    try:
        yield guard("clients"), guard("workers")
    finally:
        authenticator.stop()
