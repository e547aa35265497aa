"""A read-only copy of the package, run by a user who has no home."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import spkstream
from spkstream.bus.client import Client
from spkstream.demo_clips import clip
from tests.serving import speech, wait_for

NOBODY = 65534
# The interpreter may lie in root's home, so the server's processes keep the right to read, and no other.
_DROP = [
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]
_KERNEL = """
from spkstream.compiled import kernel
from spkstream.cli import main

@kernel
def double(x):
    return 2 * x

main.build_app = lambda: lambda **_: print(double(2), double(2.5))
main.main()
"""


@pytest.fixture
def install():
    """Gives a folder, and a function that seals it and starts Python with the folder first on its path."""
    with tempfile.TemporaryDirectory() as name:
        (site := Path(name, "site")).mkdir()
        (scratch := Path(name, "tmp")).mkdir()
        os.chmod(name, 0o755)
        scratch.chmod(0o1777)
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": site, "TMPDIR": scratch, "HOME": site}
        environment |= {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}

        def start(*arguments, **options):
            subprocess.run(["chmod", "-R", "a+rX,a-w", site], check=True)
            command = [*_DROP * (os.geteuid() == 0), sys.executable, *map(str, arguments)]
            return subprocess.Popen(command, env=environment, cwd=scratch, text=True, **options)

        yield site, scratch, start


def test_a_first_run_says_once_that_it_compiles_and_the_second_finds_the_kernels(install):
    site, scratch, start = install
    (site / "program.py").write_text(_KERNEL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    first, second = (start("-m", "program", **pipes).communicate() for _ in range(2))

    assert (first[0].count("data saved"), first[1].count("Compiling kernels")) == (2, 1), first
    assert (second[0].count("data loaded"), second[0].splitlines()[-1], second[1]) == (2, "4 5.0", "")
    [kept] = scratch.iterdir()
    assert (kept.name.startswith("spkstream-kernels-"), kept.stat().st_mode & 0o777) == (True, 0o700)


def test_a_cache_folder_that_others_can_write_is_not_used(install):
    site, scratch, start = install
    (site / "program.py").write_text(_KERNEL)
    (planted := scratch / f"spkstream-kernels-{os.geteuid() or NOBODY}").mkdir()
    planted.chmod(0o777)

    assert start("-m", "program", stdout=subprocess.PIPE).communicate()[0] == "4 5.0\n"
    assert not [*planted.iterdir()]


def test_a_warmed_install_compiles_nothing_and_loads_nothing_during_a_call(cli, install):
    site, scratch, start = install
    assert cli("warm").returncode == 0
    shutil.copytree(Path(spkstream.__file__).parent, site / "spkstream")
    log, store = scratch / "log", ("--store", scratch / "voices.db")
    with log.open("a") as out:
        assert start("-m", "spkstream", "enroll", "john", clip("john", "enrol"), *store, stdout=out).wait() == 0
        options = "--workers", "1", "--bus", "127.0.0.1:0", "--http", "off", "--rtp", "127.0.0.1:0"
        (config := scratch / "server.toml").write_text("spare_workers = 0")
        with start("-m", "spkstream", "serve", "--config", config, *store, *options, stdout=out, stderr=out) as server:
            try:
                wait_for(lambda: '"event": "ready"' in log.read_text() or server.poll() is not None)
                before = log.read_text()
                [ready] = (line for line in before.splitlines() if '"event": "ready"' in line)
                with Client(json.loads(ready)["bus"]) as client:
                    plain, prompted = client.stream("john"), client.stream("john", text="1 2 3")
                    for call in plain, prompted:
                        call.push(speech("john"))
                    assert (plain.finish().decision, prompted.finish().final) == ("accept", True)
            finally:
                server.terminate()
    assert f"data loaded from '{site}" in before
    assert "data saved" not in before
    assert "[cache]" not in log.read_text().removeprefix(before)
