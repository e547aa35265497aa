"""Ports for programs that cannot be told to choose their own."""

import itertools
import os
import socket
from contextlib import ExitStack

# Below SIPREC's media ports and those that the system gives to connections, so that none is taken before it is used.
_FIRSTS = range(10000, 16384, 16)
_turns = itertools.count(os.getpid() * 37)


def free_port(count=1):
    """The first, which is even, of up to 16 loopback ports in a row that are free for both TCP and UDP."""
    for turn in itertools.islice(_turns, len(_FIRSTS)):
        first = _FIRSTS[turn % len(_FIRSTS)]
        try:
            with ExitStack() as stack:
                for port, kind in itertools.product(
                    range(first, first + count), (socket.SOCK_STREAM, socket.SOCK_DGRAM)
                ):
                    stack.enter_context(socket.socket(type=kind)).bind(("127.0.0.1", port))
        except OSError:
            continue
        return first
    raise OSError("no free port")
