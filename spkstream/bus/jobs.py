"""The clerk's process: the jobs that need an engine but are not live audio. Arguments and answers are plain values."""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import structlog

from spkstream.audio import RATE, Capture
from spkstream.bus import child
from spkstream.bus.claims import keep_fresh
from spkstream.bus.logs import configure_logs
from spkstream.bus.protocol import TOO_MANY_ATTEMPTS
from spkstream.bus.settings import ServerSettings
from spkstream.engine.api import Engine
from spkstream.engine.result import Result
from spkstream.errors import ModelError, SpkstreamError, UnknownSpeakerError
from spkstream.store import DecisionRecord, clean_name

log = structlog.get_logger()

Upload = tuple[str, bytes]
"""A file's extension, with its dot, and its content."""

_QUICK = ("prompt", "check_claim", "self_check")
_NICENESS = 5
_REBUILD_PAGE, _REBUILD_SECONDS = 256, 1.0


class Jobs:
    def __init__(self, engine: Engine, folder: str, settings: ServerSettings) -> None:
        self._engine, self._folder, self._settings = engine, folder, settings
        self._turns = [threading.Lock() for _ in range(64)]

    def enroll(self, name: str, files: list[Upload], codec: list[str], **options: Any) -> dict[str, Any]:
        with self._saved(files, codec) as (folder, paths):
            done = asdict(self._engine.enroll(name, *paths, **options))
        return done | {"warnings": [warning.replace(folder, "") for warning in done["warnings"]]}

    def enroll_call(self, name: str, samples: bytes, standing: dict[str, Any], **options: Any) -> dict[str, Any]:
        audio = np.frombuffer(samples, "<i2").astype(np.int16)
        return asdict(self._engine.enroll_call(name, audio, Result.from_dict(standing), **options))

    def verify(self, name: str, files: list[Upload], codec: list[str], **options: Any) -> dict[str, Any]:
        """An upload is an attempt on the account, as a call is. Those on one account take turns."""
        name, store, limit = clean_name(name), self._engine.store, self._settings.failed_attempts
        with self._turns[hash(name) % len(self._turns)]:
            if limit and store.failed_attempts([name], time.time() - self._settings.attempt_seconds)[name] >= limit:
                refused = Result("undecided", TOO_MANY_ATTEMPTS, final=True, model=self._engine.model.id, speaker=name)
                store.note_decision(DecisionRecord.of(refused, source="verify", actor=options.get("actor")))
                return refused.to_dict()
            with self._saved(files, codec) as (_, [path]):
                options.setdefault("attempt", True)
                return self._engine.verify(name, path, **options).to_dict()

    def identify(self, files: list[Upload], codec: list[str], **options: Any) -> dict[str, Any]:
        with self._saved(files, codec) as (_, [path]):
            return self._engine.identify(path, **options).to_dict()

    def prompt(self) -> str:
        if self._engine.model.prompted is None:
            raise ModelError("this model cannot check words, so a prompt is of no use: it lacks the `phrase` scorer")
        return self._engine.prompt()

    def check_claim(self, name: str, text: str) -> None:
        self._engine.voiceprint(name, text=text)

    def self_check(self) -> dict[str, Any]:
        return asdict(self._engine.self_check())

    def check(self) -> str:
        self._engine.check()
        return self._engine.model.id

    def rebuild(self, after: int) -> tuple[int, int, int, bool]:
        """Make voiceprints for a while. Return the revision reached, how many are ready or failed, and if all are."""
        built = failed = 0
        page, until = (
            self._engine.store.revisions(after=after, limit=_REBUILD_PAGE),
            time.monotonic() + _REBUILD_SECONDS,
        )
        for name, _, after in page:
            try:
                self._engine.build_voiceprints(name)
                built += 1
            except UnknownSpeakerError:
                pass
            except ModelError:
                failed += 1
            if time.monotonic() > until:
                return after, built, failed, False
        return after, built, failed, not page

    @cached_property
    def _candidate(self) -> Engine:
        shadow = self._settings.shadow
        assert shadow is not None
        policy = self._engine.policy.model_copy(update={"scorers": shadow.scorers})
        return self._settings.open_engine(shadow.model or self._engine.model, policy)

    def check_shadow(self) -> None:
        try:
            self._candidate.check()
        except SpkstreamError as error:
            raise ModelError(f"the shadow cannot decide: {error}") from error
        self._engine.warm()

    def shadow(self, name: str, samples: bytes) -> dict[str, dict[str, Any]]:
        """Judge a call with both. If either accepts it, both also judge it against a speaker with a similar voice."""
        audio, judged = np.frombuffer(samples, "<i2").astype(np.int16), {}
        engines = {"current": self._engine, "candidate": self._candidate}
        for side, engine in engines.items():
            engine.build_voiceprints(name)
            began, result = time.process_time(), engine.verify(name, audio, sample_rate=RATE, audit=False)
            judged[side] = {field: getattr(result, field) for field in ("decision", "llr", "model", "failure")}
            judged[side] |= {"cpu_seconds": time.process_time() - began, "decoy": None}
        if any(found["decision"] == "accept" for found in judged.values()):
            for decoy in self._engine.voiceprint(name).decoys[:1]:
                with suppress(ModelError):  # The decoy's speech may not have been kept.
                    found = [e.verify(decoy.name, audio, sample_rate=RATE, audit=False) for e in engines.values()]
                    judged["current"]["decoy"], judged["candidate"]["decoy"] = (each.decision for each in found)
        return judged

    @contextmanager
    def _saved(self, files: list[Upload], codec: list[str]) -> Iterator[tuple[str, list[Capture]]]:
        """Decoders read files, so uploads lie in an owner-only folder for the length of the job."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            numbers = [f" {number + 1}" if len(files) > 1 else "" for number in range(len(files))]
            paths = [Path(folder, f"upload{n}{suffix}") for n, (suffix, _) in zip(numbers, files, strict=True)]
            for path, (_, content) in zip(paths, files, strict=True):
                path.write_bytes(content)
            try:
                yield folder + os.sep, [Capture(path, codec) for path in paths]
            except SpkstreamError as error:
                raise type(error)(str(error).replace(folder + os.sep, "")) from None


def _main(private: str) -> None:
    configure_logs(settings := child.inherited_settings())
    os.nice(_NICENESS)  # Live calls come first.
    answers, writing = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)
    shutil.rmtree(folder := os.path.join(private, "uploads"), ignore_errors=True)
    os.mkdir(folder)
    jobs: Jobs | SpkstreamError
    try:
        jobs = Jobs(engine := settings.open_engine(settings.model, settings.policy), folder, settings)
        keep_fresh(engine)
    except SpkstreamError as error:
        jobs = error

    def run(number: int, job: str, arguments: dict[str, Any]) -> None:
        try:
            if isinstance(jobs, SpkstreamError):
                raise jobs
            answer = msgpack.packb([number, None, getattr(jobs, job)(**arguments)], default=np.generic.item)
        except SpkstreamError as error:
            answer = msgpack.packb([number, type(error).__name__, str(error)])
        except Exception as error:
            log.exception("job failed", job=job)
            answer = msgpack.packb([number, "BusError", f"{job} failed with {type(error).__name__}; see the log"])
        with writing:
            answers.write(answer)
            answers.flush()
        if isinstance(jobs, SpkstreamError):
            os._exit(1)  # The next job starts afresh, by when the cause may be gone.

    quick, slow = ThreadPoolExecutor(2, "quick"), ThreadPoolExecutor(2, "slow")
    requests = msgpack.Unpacker(max_buffer_size=0)
    while data := sys.stdin.buffer.read1(1 << 20):  # type: ignore[union-attr]
        requests.feed(data)
        for number, job, arguments in requests:
            (quick if job in _QUICK else slow).submit(run, number, job, arguments)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
