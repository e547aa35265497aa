"""A TCP proxy on loopback whose links can be cut as a cable is: nothing passes, and nobody is told."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target):
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._whole, self._sockets = threading.Event(), [self._listener]
        self._whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._whole.clear()

    def restore(self):
        """What was held up is delivered late."""
        self._whole.set()

    def close(self):
        self.restore()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self._whole.wait()
                self._sockets += [near, far := socket.create_connection(self._target)]
                for source, sink in (near, far), (far, near):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=[source, sink], daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self._whole.wait()
                sink.sendall(data)
        self._whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
