"""The gateway's end of the clerk: a process that enrols and judges uploads, so that live calls never wait on either."""

import asyncio
import itertools
import subprocess
from contextlib import suppress
from typing import Any

import msgpack
import structlog

from spkstream.bus import child
from spkstream.bus.protocol import error_named
from spkstream.bus.settings import ServerSettings
from spkstream.errors import BusError

log = structlog.get_logger()

MAX_JOBS = 256
JOB_SECONDS = 300.0
"""Allows for a first start, which compiles the kernels."""


class Clerk:
    """It starts at the first job, and again after a crash. `spkstream.bus.jobs` has the jobs."""

    def __init__(self, settings: ServerSettings, folder: str) -> None:
        self._settings, self._folder = settings, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: asyncio.WriteTransport | None = None
        self._reading: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()

    async def do(self, job: str, seconds: float = JOB_SECONDS, /, **arguments: Any) -> Any:
        """Return the job's answer, or raise its error."""
        if len(self._waiting) >= MAX_JOBS:
            raise BusError(f"the server is busy with {MAX_JOBS} enrolments and uploads; try again")
        number = next(self._numbers)
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        try:
            await self.start()
            assert self._requests is not None
            self._requests.write(msgpack.packb([number, job, arguments]))
            return await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            self._end()
            raise BusError(f"the job took more than {seconds:g} s, and was stopped") from None
        finally:
            del self._waiting[number]

    async def start(self) -> None:
        async with self._starting:
            if self._process is not None:
                return
            try:
                process = child.spawn("spkstream.bus.jobs", self._settings, self._folder, stdout=subprocess.PIPE)
            except OSError as error:
                raise BusError(f"cannot start the process that enrols: {error.strerror}") from None
            loop, answers = asyncio.get_running_loop(), asyncio.StreamReader()
            self._process = process
            self._requests, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(answers), process.stdout)
            self._reading = asyncio.create_task(self._read(answers, process))

    async def stop(self) -> None:
        self._end()
        if self._reading:
            await self._reading

    async def retire(self) -> None:
        """Stop once the jobs in hand are done."""
        try:
            while self._waiting:
                await asyncio.sleep(0.1)
        finally:
            await self.stop()

    async def _read(self, answers: asyncio.StreamReader, process: subprocess.Popen[bytes]) -> None:
        unpacker = msgpack.Unpacker()
        while data := await answers.read(1 << 16):
            unpacker.feed(data)
            for number, error, answer in unpacker:
                if (waiting := self._waiting.get(number)) and not waiting.done():
                    if error:
                        waiting.set_exception(error_named(error, answer))
                    else:
                        waiting.set_result(answer)
        if process is self._process:
            log.error("clerk lost", pid=process.pid)
            self._end()
        await asyncio.to_thread(process.wait)

    def _end(self) -> None:
        """The store's writes are whole or absent, so the clerk can be killed at any moment."""
        if self._process:
            self._process.kill()
        if self._requests and not self._requests.is_closing():
            self._requests.abort()
        self._process = None
        for waiting in self._waiting.values():
            with suppress(asyncio.InvalidStateError):
                waiting.set_exception(BusError("the process that enrols and judges uploads stopped; try again"))
