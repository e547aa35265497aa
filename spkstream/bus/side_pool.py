"""A worker's side pool: processes that run its simple and neural scorers, so that a hang or a crash ends one call."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import msgpack
import numpy as np

from spkstream.audio import read_audio
from spkstream.bus import child
from spkstream.bus.settings import ServerSettings
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.aside import PATIENCE_SECONDS, Answer, answer
from spkstream.engine.faults import PluginError, blame, hung, report, within
from spkstream.engine.model import Member, Model
from spkstream.engine.result import OVERLOADED
from spkstream.errors import SpkstreamError

MAX_WAITING = 1024
_RETRY_SECONDS = 5.0
_WARM_FRAMES = 200
_UNHURRIED = 0.8
_NICENESS = 10


class _Job(NamedTuple):
    member: Member
    request: bytes
    future: Future[Answer]
    expires: float


def _plain(array: np.ndarray) -> list[Any]:
    return [array.dtype.str, array.shape, array.tobytes()]


def _array(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape).copy()


class _Process:
    """One of the pool's processes, which has one question at a time."""

    def __init__(self, settings: ServerSettings, arguments: Sequence[str]) -> None:
        self._process = process = child.spawn(__name__, settings, *arguments, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._requests = Connection(os.dup(process.stdin.fileno()), readable=False)
        self._answers = Connection(os.dup(process.stdout.fileno()), writable=False)
        process.stdout.close()

    def exchange(self, request: bytes | None, who: str, seconds: float) -> list[Any]:
        """Return the answer. If this raises, the process has gone."""
        (timer := threading.Timer(seconds, self._process.kill)).start()
        began = time.monotonic()
        try:
            if request:
                self._requests.send_bytes(request)
            return msgpack.unpackb(self._answers.recv_bytes())
        except (EOFError, OSError):
            self.stop()
            if time.monotonic() - began >= seconds:
                raise hung(who, seconds) from None
            raise PluginError(f"{who} failed: its process ended with status {self._process.returncode}") from None
        finally:
            timer.cancel()

    def stop(self) -> None:
        self._requests.close()
        self._answers.close()
        child.stop(self._process, 0.1)


class SidePool:
    """A question may wait `side_seconds` for a process, which may then take as long over it before it is killed."""

    def __init__(self, settings: ServerSettings, model_id: str, members: Sequence[Member]) -> None:
        self._settings, self._seconds = settings, settings.policy.side_seconds
        self._arguments = model_id, *(member.name for member in members)
        self._label = " and ".join(member.label for member in members)
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self.questions, self.cpu_seconds = 0, 0.0
        started = [threading.Event() for _ in range(settings.side_processes)]
        for event in started:
            threading.Thread(target=self._serve, args=[event], name="side", daemon=True).start()
        for event in started:
            event.wait()

    def ask(self, member: Member, frames: np.ndarray, prints: np.ndarray) -> Future[Answer]:
        request = msgpack.packb([member.name, _plain(frames), _plain(prints)])
        job = _Job(member, request, Future(), time.monotonic() + self._seconds)
        with self._changed:
            self.questions += 1
            if len(self._jobs) < MAX_WAITING:
                self._jobs.append(job)
                self._changed.notify()
            else:
                _turn_away(job)
        return job.future

    @property
    def crowded(self) -> bool:
        """Whether questions wait so long that more calls would bring some to their deadline."""
        with self._changed:
            return bool(self._jobs) and self._jobs[0].expires - time.monotonic() < _UNHURRIED * self._seconds

    def expire(self) -> None:
        """Give up on the questions that have waited too long. Call it often."""
        with self._changed:
            while self._jobs and self._jobs[0].expires < time.monotonic():
                _turn_away(self._jobs.popleft())

    def _serve(self, started: threading.Event) -> None:
        while True:
            try:
                process = _Process(self._settings, self._arguments)
                if failure := process.exchange(None, self._label, PATIENCE_SECONDS)[0]:
                    process.stop()
                    raise PluginError(failure)
            except (PluginError, OSError) as error:
                report(f"the side pool could not start: {error}")
                started.set()
                time.sleep(_RETRY_SECONDS)
                continue
            started.set()
            while self._answer_next(process):
                pass

    def _answer_next(self, process: _Process) -> bool:
        """Return whether the process lives on."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs)
            job = self._jobs.popleft()
        if not job.future.set_running_or_notify_cancel():
            return True
        try:
            failure, cpu_seconds, *arrays = process.exchange(job.request, job.member.label, self._seconds)
        except PluginError as error:
            job.future.set_exception(error)
            return False
        with self._changed:
            self.cpu_seconds += cpu_seconds
        if failure:
            job.future.set_exception(PluginError(failure))
        else:
            job.future.set_result(Answer(*(_array(*array) for array in arrays)))
        return True


def _turn_away(job: _Job) -> None:
    if job.future.set_running_or_notify_cancel():
        job.future.set_exception(PluginError(f"the side pool had no time for {job.member.label}", OVERLOADED))


def _load(settings: ServerSettings, model_id: str, names: Sequence[str]) -> Model:
    if (model := Model(settings.model)).id != model_id:
        raise PluginError(f"the model in {model.folder} has changed since it was loaded; reload the server")
    for member in model.members(names):
        heard = model.ear([member]).recording(read_audio(clip(VOICES[0], "call")))
        frames = member.scorer.frames_of(heard)[:_WARM_FRAMES]  # type: ignore[attr-defined]
        prints = np.ones((1, member.scorer.print_size), np.float32)
        with suppress(PluginError):  # This is only to load what it loads late. Its faults count on real calls.
            within(settings.policy.side_seconds, member.label, lambda: answer(member, frames, prints))  # noqa: B023
    return model


def _main(model_id: str, *names: str) -> None:
    child.die_with_parent()
    os.nice(_NICENESS)  # On a shared core, one call's question must not delay every call's audio.
    settings = child.inherited_settings()
    requests, answers = Connection(0, writable=False), Connection(os.dup(1), readable=False)
    os.dup2(2, 1)
    # The alarm ends a process that hangs after its worker has gone.
    signal.alarm(round(2 * PATIENCE_SECONDS))
    try:
        model, failure = _load(settings, model_id, names), None
    except SpkstreamError as error:
        failure = str(error)
    with suppress(EOFError, OSError):
        answers.send_bytes(msgpack.packb([failure]))
        while not failure:
            signal.alarm(0)
            spent = time.process_time()
            name, *arrays = msgpack.unpackb(requests.recv_bytes())
            signal.alarm(round(2 * settings.policy.side_seconds) + 1)
            member, fault, found = model.member(name), None, []
            try:
                found = [*map(_plain, answer(member, *(_array(*array) for array in arrays)))]
            except Exception as error:
                fault = str(blame(member.label, error))
            answers.send_bytes(msgpack.packb([fault, time.process_time() - spent, *found]))
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
