"""Running independent pieces of work on several processes or on a cluster, with the same results as on one."""

import importlib
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from spkstream.errors import SettingsError, SpkstreamError
from spkstream.lab.cluster import Cluster
from spkstream.lab.progress import progress
from spkstream.startup import importing

T = TypeVar("T")
R = TypeVar("R")


def _import(module: str) -> None:
    with importing():
        importlib.import_module(module)


class Pool:
    """With one job, the work runs in this process. Otherwise functions and their arguments must pickle.

    `cluster` is a Dask scheduler's address. Work for it must name its files by `Path`, not by `str`.
    """

    def __init__(self, jobs: int = 1, cluster: str | None = None) -> None:
        if cluster is not None and jobs > 1:
            raise SettingsError("give --jobs or --cluster, not both: a cluster's own workers set how much runs at once")
        self._cluster = None if cluster is None else Cluster(cluster)
        self.jobs = self._cluster.threads if self._cluster else jobs
        self._executor = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) if jobs > 1 else None

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        if self._cluster:
            self._cluster.close()

    def prepare(self, module: str) -> None:
        """Start the processes now and have them import the work's module, while this one reads its lists."""
        for _ in range(self.jobs):
            if self._executor:
                self._executor.submit(_import, module)

    def map(self, function: Callable[[T], R], items: Sequence[T], task: str) -> Iterator[R]:
        """Yield the results in order, under a progress bar."""
        runner = self._cluster or self._executor
        try:
            yield from progress(runner.map(function, items) if runner else map(function, items), task, len(items))
        except BrokenProcessPool as error:
            raise SpkstreamError(f"{task}: a worker process died, perhaps for lack of memory") from error


def in_pieces(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
