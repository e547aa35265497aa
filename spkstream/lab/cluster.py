"""Running a pool's work on a Dask cluster whose machines have this spkstream and see the same files."""

import hashlib
import io
import itertools
import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from spkstream.errors import SettingsError, SpkstreamError
from spkstream.extras import require

CONNECT_SECONDS, WORKER_SECONDS = 5.0, 30.0
_PACKAGE = Path(__file__).parents[1]
_TASKS_A_THREAD = 3
_FILES_A_FOLDER = 50


class ClusterError(SpkstreamError):
    """A cluster that cannot be reached, or cannot do the work."""


class _Parcel(NamedTuple):
    pickled: bytes
    sizes: dict[str, int | None]
    """The files that it names, and with None the folders."""


@cache
def _build() -> str:
    """The version, and a digest that tells two checkouts of one version apart."""
    files = sorted([*_PACKAGE.rglob("*.py"), _PACKAGE / "model" / "model.json"])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files if path.exists()))
    return f"{metadata.version('spkstream')} (source {digest.hexdigest()[:8]})"


def _in_package(relative: str) -> Path:
    return _PACKAGE / relative


def _size(path: Path) -> int | None:
    return None if path.is_dir() else path.stat().st_size


class _Packer(pickle.Pickler):
    """Makes paths mean on a worker what they mean here: it has its own working folder, and its own built-in model."""

    sizes: dict[str, int | None]

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Path) or not value.parts:
            return NotImplemented
        if (path := value.absolute()).is_relative_to(_PACKAGE):
            return _in_package, (str(path.relative_to(_PACKAGE)),)
        with suppress(OSError, ValueError):  # The work itself tells of a file that is missing here too.
            self.sizes[str(path)] = _size(path)
            for inner in itertools.islice(path.glob("[!.]*.npz"), _FILES_A_FOLDER):
                self.sizes[str(inner)] = _size(inner)
        return Path, (str(path),)


def _pack(value: Any) -> _Parcel:
    packer = _Packer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    packer.sizes = {}
    packer.dump(value)
    return _Parcel(file.getvalue(), packer.sizes)


def _unpack(parcel: _Parcel, worker: str) -> Any:
    for name, size in parcel.sizes.items():
        try:
            fault = "" if _size(Path(name)) == size else "it has another file there"
        except OSError as error:
            fault = str(error.strerror)
        if fault:
            raise ClusterError(
                f"the Dask worker {worker} cannot see {name} ({fault}): "
                "audio, models and --out must be on a file system that every worker shares, under the same path"
            )
    return pickle.loads(parcel.pickled)


def _require_build(who: str, theirs: object, ours: str) -> None:
    if theirs != ours:
        has = f"spkstream {theirs}" if isinstance(theirs, str) else "no spkstream that it can import"
        raise ClusterError(f"the Dask {who} has {has}, and this is {ours}: install the same one there, and restart it")


def _run(build: str, function: bytes, item: bytes) -> bytes:
    """Plain bytes pass through the scheduler, so Dask neither looks inside them nor shares them between tasks."""
    worker = require("distributed", extra="dask").get_worker().address
    _require_build(f"worker {worker}", _build(), build)  # It may have joined since the start.
    work, argument = (_unpack(pickle.loads(parcel), worker) for parcel in (function, item))
    threadpool_limits(1)  # Sums over several threads round differently.
    return pickle.dumps(work(argument), pickle.HIGHEST_PROTOCOL)


class Cluster:
    def __init__(self, address: str) -> None:
        self._dask, self._address = require("distributed", extra="dask"), address.strip()
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            if not self._dask.comm.get_address_host_port(self._address, strict=False)[1]:
                raise ValueError("it has no port")
            with warnings.catch_warnings(action="ignore"):
                self._client = self._dask.Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise SettingsError(f"cannot use {address!r} as a Dask scheduler's tcp://HOST:PORT: {error}") from None
        except (OSError, RuntimeError):
            raise ClusterError(f"no Dask scheduler answers at {self._address}") from None
        try:
            with self._errors():
                self.threads = self._await_workers()
                self._check_builds()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Yield the results in order. Only a few tasks a thread are out at a time, which bounds the memory."""
        shared = self._submit(bytes, pickle.dumps(_pack(function)))
        futures = (self._submit(_run, _build(), shared, pickle.dumps(_pack(item))) for item in items)
        out = deque(itertools.islice(futures, _TASKS_A_THREAD * self.threads))
        while out:
            yield self._result(out.popleft())
            out.extend(itertools.islice(futures, 1))

    def _submit(self, function: Callable[..., bytes], *arguments: Any) -> Any:
        with self._errors(), warnings.catch_warnings(action="ignore"):  # Dask remarks on a task that holds audio.
            return self._client.submit(function, *arguments, pure=False)

    def _result(self, future: Any) -> Any:
        with self._errors():
            while not future.done():
                try:
                    future.exception(timeout=1)
                except TimeoutError:
                    self._await_workers()
            failure = future.exception()
            if failure is None:
                return pickle.loads(future.result())
        if isinstance(failure, self._dask.KilledWorker):
            raise ClusterError("Dask workers keep dying on one piece of the work, perhaps for lack of memory")
        raise failure

    def _await_workers(self) -> int:
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the Dask scheduler has had no workers for {WORKER_SECONDS:g} s: "
                    f"start some with `dask worker {self._address}`"
                )
            time.sleep(0.1)
        return threads

    def _check_builds(self) -> None:
        try:
            theirs = self._client.run_on_scheduler(_build)
        except (ImportError, AttributeError):
            theirs = None
        _require_build("scheduler", theirs, _build())
        for worker, theirs in self._client.run(_build, on_error="return").items():
            _require_build(f"worker {worker}", theirs, _build())

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            lost = isinstance(error, (OSError, CancelledError)) or self._client.status != "running"
            if lost and not isinstance(error, SpkstreamError):
                raise ClusterError(f"lost the Dask scheduler at {self._address}") from None
            raise
