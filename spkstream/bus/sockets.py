"""The gateway's listening ROUTER sockets."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

import filelock
import zmq

from spkstream.bus.address import Network, bus_endpoint, check_exposure
from spkstream.errors import BusError

_EVENTS, _POLLIN = zmq.EVENTS, int(zmq.POLLIN)


@contextmanager
def listen(
    context: zmq.Context,
    endpoint: str,
    allow: Sequence[Network] = (),
    max_bytes: int = -1,
    *,
    guard: Callable[[zmq.Socket], None] | None = None,
    silence: float | None = None,
) -> Iterator[zmq.Socket]:
    """Bind a ROUTER that reports, rather than hides, a peer that is gone or full.

    `guard` asks for keys on TCP. A connection is closed once nothing has come from it for `silence` seconds.
    """
    endpoint = bus_endpoint(endpoint)
    scheme, _, address = endpoint.partition("://")
    with ExitStack() as stack:
        socket = stack.enter_context(context.socket(zmq.ROUTER))
        socket.linger, socket.router_mandatory, socket.backlog = 1000, True, 4096
        socket.maxmsgsize, socket.rcvhwm = max_bytes, 64
        if silence:
            close_when_silent(socket, silence)
        if scheme == "tcp":
            check_exposure(address, allow, credentials=guard is not None, hint="give --bus-keys, or ")
            # With a domain, ZeroMQ refuses a peer that sends no greeting. A browser's POST could pass for one.
            socket.zap_domain = b"open"
            if guard:
                guard(socket)
            socket.ipv6 = address.startswith("[")
            socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60
            networks = [network for network in allow if (network.version == 6) == address.startswith("[")]
            if allow and not networks:
                raise BusError(f"nobody could connect to {endpoint}: `allow` has no network of its IP version")
            for network in networks:
                socket.setsockopt(zmq.TCP_ACCEPT_FILTER, str(network).encode())
        else:
            stack.enter_context(_own_path(Path(address)))
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise BusError(f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}") from None
        if scheme == "ipc":
            os.chmod(address, 0o600)
        yield socket


def close_when_silent(socket: zmq.Socket, seconds: float) -> None:
    """ZeroMQ's own thread answers these pings, so a process that is busy, or holds the GIL, is not silent."""
    socket.heartbeat_ivl, socket.heartbeat_timeout = round(1000 * seconds / 6), round(1000 * seconds * 5 / 6)


@contextmanager
def _own_path(path: Path) -> Iterator[None]:
    # Binding removes whatever is at the path, another server's socket included.
    if len(os.fsencode(path)) > zmq.IPC_PATH_MAX_LEN:
        raise BusError(f"cannot listen on {path}: a socket's path holds at most {zmq.IPC_PATH_MAX_LEN} bytes")
    if path.exists() and not path.is_socket():
        raise BusError(f"cannot listen on {path}: it exists, and is not a socket")
    try:
        held = filelock.FileLock(f"{path}.lock", mode=0o600).acquire(timeout=0)
    except filelock.Timeout:
        raise BusError(f"cannot listen on {path}: another server is using it") from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def has_messages(socket: zmq.Socket) -> bool:
    return bool(cast(int, socket.get(_EVENTS)) & _POLLIN)


def waiting_messages(socket: zmq.Socket, seconds: float) -> Iterator[list[bytes]]:
    """Yield the messages that have arrived, for no longer than `seconds`, so that a flood starves nothing else."""
    if not has_messages(socket):  # Mostly so, and this costs less than the exception.
        return
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            yield socket.recv_multipart(zmq.DONTWAIT)
        except zmq.Again:
            return


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """An owner-only folder whose path is short enough to hold a socket."""
    short = len(tempfile.gettempdir().encode()) < zmq.IPC_PATH_MAX_LEN - 32
    return tempfile.TemporaryDirectory(prefix="spkstream-", dir=None if short else "/tmp")
