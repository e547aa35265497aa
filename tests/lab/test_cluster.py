"""A real Dask cluster on loopback. Its worker has another working folder than the commands."""

import os
import socket
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from distributed import Client

from spkstream.demo_clips import VOICES, clip
from spkstream.engine.model import Model
from spkstream.errors import AudioError, SettingsError
from spkstream.lab import cluster
from spkstream.lab.build import build_model
from spkstream.lab.cluster import ClusterError
from spkstream.lab.pool import Pool
from spkstream.lab.presets import recipe_for
from spkstream.lab.utterance import Utterance
from tests.serving import wait_for
from tests.voices import write_corpus

_SCHEDULER = """
import asyncio, distributed
async def main():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as s:
        print(s.address, flush=True)
        await s.finished()
asyncio.run(main())
"""


@contextmanager
def running(*arguments, folder):
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with running("-c", _SCHEDULER, folder=folder) as scheduler:
        found = scheduler.stdout.readline().strip()
        options = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --no-nanny --nthreads 2"
        with running("-m", "distributed.cli.dask_worker", found, *options.split(), folder=folder):
            with Client(found, set_as_default=False) as client:
                wait_for(client.nthreads)
            yield found


def test_scores_are_those_of_one_process(cli, address, tmp_path):
    for voice, kind in ((voice, kind) for voice in VOICES for kind in ("enrol", "call")):
        (tmp_path / f"{voice}-{kind}.opus").write_bytes(clip(voice, kind).read_bytes())
    (tmp_path / "e.tsv").write_text("model\tpath\n" + "".join(f"{v}\t{v}-enrol.opus\n" for v in VOICES))
    (tmp_path / "t.tsv").write_text("utt\tpath\n" + "".join(f"{v}\t{v}-call.opus\n" for v in VOICES))
    (tmp_path / "k.tsv").write_text("model\tutt\n" + "".join(f"{a}\t{b}\n" for a in VOICES for b in VOICES))
    command = ["score", "--enroll", "e.tsv", "--test", "t.tsv", "--trials", "k.tsv", "--out"]

    runs = [cli(*command, "here.tsv", cwd=tmp_path), cli(*command, "there.tsv", "--cluster", address, cwd=tmp_path)]

    assert [done.returncode for done in runs] == [0, 0], runs
    here, there = (
        [float(line.split()[2]) for line in (tmp_path / name).read_text().splitlines()[1:]]
        for name in ("here.tsv", "there.tsv")
    )
    assert (len(there), there) == (9, pytest.approx(here, abs=1e-4))


def test_training_gives_the_model_of_one_process(address, tmp_path):
    write_corpus(tmp_path / "corpus", (0.9, 1.1))
    recipe = recipe_for(
        "mismatch", ["streams.a.gaussians=8", "corpus={gate_scenes=100, codecs=['ulaw'], degraded=0.5}"]
    )
    with chdir(tmp_path), Pool(cluster=address) as pool:
        for name, each in ("here", Pool()), ("there", pool):
            build_model([Path("corpus")], recipe, Path(name), pool=each)
    assert Model(tmp_path / "there").description == Model(tmp_path / "here").description


def test_an_error_in_the_work_is_told_as_it_would_be_here(address, tmp_path):
    with Pool(cluster=address) as pool, pytest.raises(AudioError, match=r"absent\.wav"):
        [*pool.map(Utterance.load, [Utterance("a", tmp_path / "absent.wav", "ana")], "reading")]


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="needs /proc")
def test_a_file_that_the_worker_cannot_see_is_named(address, tmp_path):
    (tmp_path / "a.wav").write_bytes(b"only here")
    with chdir(tmp_path), Pool(cluster=address) as pool, pytest.raises(ClusterError, match="every worker shares"):
        [*pool.map(Path.read_bytes, [Path("/proc/self/cwd/a.wav")], "reading")]


def test_another_version_is_refused(address, monkeypatch):
    monkeypatch.setattr(cluster.metadata, "version", lambda _: "9.9")
    cluster._build.cache_clear()
    try:
        with pytest.raises(ClusterError, match=r"has spkstream \d.*, and this is 9\.9"):
            Pool(cluster=address)
    finally:
        cluster._build.cache_clear()


def test_no_scheduler_no_workers_and_bad_options_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    with running("-c", _SCHEDULER, folder=tmp_path) as scheduler, pytest.raises(ClusterError, match="no workers"):
        Pool(cluster=scheduler.stdout.readline())
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf, pytest.raises(ClusterError, match="no Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        Pool(cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    for jobs, given in (1, "ftp://127.0.0.1:1"), (1, "127.0.0.1"), (1, ""), (2, "tcp://127.0.0.1:1"):
        with pytest.raises(SettingsError):
            Pool(jobs, given)
