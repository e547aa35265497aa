"""A server of one's own, in another process, for `demo`, `load` and tests."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext

from spkstream.bus import child
from spkstream.bus.logs import configure_logs
from spkstream.bus.server import Server, open_server
from spkstream.bus.settings import ServerSettings
from spkstream.bus.sockets import private_folder
from spkstream.errors import BusError, SpkstreamError

Beside = Callable[[Server], AbstractAsyncContextManager[None]]
"""Runs something else on the server's loop."""
_OFF = ("spare_workers", "max_load", "failed_attempts")


@contextmanager
def temporary_server(settings: ServerSettings, program: str = "spkstream.bus.temporary") -> Iterator[str]:
    """Run a server on a private socket, and give its endpoint once it is ready.

    Unless the settings name a store, it has an empty one of its own: never the user's. Since it is there to be
    measured, it has no spare and no limit on load or attempts unless they set one. `program` is a module that calls
    `main`.
    """
    with private_folder() as folder:
        own = {"bus": f"ipc://{folder}/bus", "store": settings.store or f"{folder}/voices.db", "drain_seconds": 0}
        own |= {name: 0 for name in _OFF if name not in settings.model_fields_set}
        process = child.spawn(program, settings.model_copy(update=own), stdout=subprocess.PIPE)
        assert process.stdout is not None
        try:
            with process.stdout:
                failure = json.loads(process.stdout.readline() or '"the temporary server stopped as it started"')
            if failure:
                raise BusError(failure)
            yield f"ipc://{folder}/bus"
        finally:
            child.stop(process, 10.0)


async def _serve(settings: ServerSettings, beside: Beside) -> None:
    loop = asyncio.get_running_loop()
    async with open_server(settings) as server, beside(server):

        def parent_gone() -> None:
            loop.remove_reader(sys.stdin)
            server.stop()

        loop.add_reader(sys.stdin, parent_gone)
        await server.run(lambda: print("null", flush=True))


def main(beside: Beside = lambda server: nullcontext()) -> None:
    configure_logs(settings := child.inherited_settings())
    # Inside the folder that the parent removes, so that nothing is left even if this process is killed.
    tempfile.tempdir = os.path.dirname(settings.bus.removeprefix("ipc://"))
    try:
        asyncio.run(_serve(settings, beside))
    except SpkstreamError as error:
        print(json.dumps(str(error)), flush=True)


if __name__ == "__main__":
    main()
