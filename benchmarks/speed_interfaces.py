"""Enrol, verify and identify through the command, Python, the bus and HTTP: the median wall time of one request.

The store holds dev's speakers, all on a watchlist. No peer has these interfaces.
"""

import json
import tempfile
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

import numpy as np
import soundfile
from dev import trial_folder
from servers import LOOPBACK, running
from timing import SPKSTREAM, Row, heading, line, run, timed

from spkstream import Engine
from spkstream.audio import RATE, read_audio
from spkstream.bus.client import Client
from spkstream.frontend.settings import FRAMES_PER_SECOND, HOP
from spkstream.lab.trials import read_enrolments, read_tests, read_trials

WATCHLIST = "dev"
_NAMES = (f"new-{number}" for number in count())


def command(store):
    start = partial(run, *SPKSTREAM)
    return {
        "enrol": lambda path: start("enroll", next(_NAMES), path, "--store", store),
        "verify": lambda path: start("verify", "caller", path, "--store", store),
        "identify": lambda path: start("identify", path, "--watchlist", WATCHLIST, "--store", store),
    }


def python(engine):
    return {
        "enrol": lambda path: engine.enroll(next(_NAMES), path),
        "verify": partial(engine.verify, "caller"),
        "identify": partial(engine.identify, watchlist=WATCHLIST),
    }


def bus(client):
    """A call sent as fast as the server takes it. It enrols from its last 30 s, and with no claim it identifies."""

    def call(path, claim=None, enrol=False):
        (live := client.stream(claim)).push(read_audio(path))
        if enrol:
            live.enroll(next(_NAMES))
        if not (final := live.finish()).matches and not enrol:
            raise RuntimeError(f"a listed caller was not found: {final}")

    return {"enrol": partial(call, enrol=True), "verify": partial(call, claim="caller"), "identify": call}


def http(address):
    def post(route, path):
        with build_opener(ProxyHandler({})).open(f"{address}/v1/{route}", path.read_bytes()) as answer:
            return json.load(answer)

    return {
        "enrol": lambda path: post(f"speakers/{next(_NAMES)}", path),
        "verify": partial(post, "speakers/caller/verify"),
        "identify": partial(post, f"identify?watchlist={WATCHLIST}"),
    }


def prepare(arguments, engine, folder):
    """Fill the store, and write one caller's audio for each request."""
    trials = trial_folder(arguments, "clean-60s")
    key = read_trials(trials / "trials.tsv")
    caller, call = key.name(key.is_target.argmax()).split()
    for name, [enrolment] in read_enrolments(trials / "enroll.tsv").items():
        engine.enroll("caller" if name == caller else name, enrolment.path, watchlist=WATCHLIST, force=True)
    samples = read_tests(trials / "test.tsv")[call].load()
    spoken = engine.model.ear(engine.model.members()).recording(samples).speech.frames
    lengths = {"30 s of speech": spoken[30 * FRAMES_PER_SECOND] * HOP, "10 s": 10 * RATE, "5 min": 300 * RATE}
    for label, length in lengths.items():
        soundfile.write(folder / f"{label}.wav", np.resize(samples, length), RATE)
    small = {"enrol": "30 s of speech", "verify": "10 s", "identify": "10 s"}
    return [(job, label, folder / f"{label}.wav") for job in small for label in (small[job], "5 min")]


def interfaces(arguments):
    took = timed(partial(run, *SPKSTREAM, "--help"), 5)
    yield Row("`--help`", "0.3 s", str(took), took.wall < 0.3)
    with tempfile.TemporaryDirectory(dir=arguments.work) as name, Engine(store := f"{name}/voices.db") as engine:
        requests, walls = prepare(arguments, engine, folder := Path(name)), {}
        (folder / "settings.toml").write_text("spare_workers = 0\n")
        with (
            running(folder, "serve", "--store", store, "--workers", 1, *LOOPBACK) as server,
            Client(server.addresses["bus"]) as client,
        ):
            ways = {"Command": command(store), "Python": python(engine), "Bus": bus(client)}
            ways["HTTP"] = http(server.addresses["http"])
            heading("ms", *ways)
            for job, label, path in requests:
                for way, jobs in ways.items():
                    repeats = 3 if way == "Command" or label == "5 min" else 7
                    walls[job, label, way] = median(timed(partial(jobs[job], path)).wall for _ in range(repeats))
                line(f"{job}, {label}", *(f"{1e3 * walls[job, label, way]:.0f}" for way in ways))
    for way in "Python", "HTTP":
        wall = walls["enrol", "30 s of speech", way]
        yield Row(f"enrolling 30 s of speech, warm, {way}", "100 ms", f"{1e3 * wall:.0f} ms", wall < 0.1)
    wall = walls["verify", "10 s", "Command"]
    yield Row("`verify` of 10 s", "1.5 s", f"{wall:.2f} s", wall < 1.5)
