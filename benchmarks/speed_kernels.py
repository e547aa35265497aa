"""MFCC, training's iterations and the frame scorer beside their peers, by CPU time."""

import io
import os
import shutil
import warnings
from functools import partial
from itertools import islice

import librosa
import numpy as np
import soundfile
from dev import trial_folder
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from timing import Row, heading, line, run, timed

from spkstream.acoustic import em, variational
from spkstream.acoustic.gmm import select
from spkstream.engine.model import Model
from spkstream.frontend.framer import Framer
from spkstream.frontend.mfcc import Mfcc
from spkstream.frontend.settings import HOP, Features, Framing
from spkstream.lab.trials import read_tests

GAUSSIANS, DIMENSION = 512, 39


def kaldi(program, *arguments):
    if (found := shutil.which(program, path=os.environ.get("KALDI_BIN"))) is None:
        raise RuntimeError(f"Kaldi's {program} is neither on PATH nor in KALDI_BIN")
    return run(found, *arguments)


def less_start(work, idle):
    """The CPU time of one of Kaldi's programs, less that of the same with no input."""
    return timed(work, 2).cpu - timed(idle, 2).cpu


def compared(work, ours, peers, frames, target):
    against = "; ".join(f"{name} {1e6 * cpu / frames:.2f}, {cpu / ours:.1f} x" for name, cpu in peers.items())
    line(work, f"{1e6 * ours / frames:.2f}", against)
    fastest = min(peers, key=peers.get)
    ratio = peers[fastest] / ours
    return Row(work, f"{target} x {' and '.join(peers)}", f"{ratio:.1f} x {fastest}", ratio >= target)


def mfcc(arguments, name, recordings):
    framer, stage = Framer(200), Mfcc(Framing(window="povey"), [Features(filters=23, energy=True, lifter=22)])
    framer.reserve(1)

    def ours():
        for samples in recordings:
            framer.reset(0)
            stage(framer.push(np.array([0]), np.array([0, samples.size]), samples), harmonics=False)

    with open(archive := arguments.work / "wav.ark", "wb") as file:
        for number, samples in enumerate(recordings):
            soundfile.write(wav := io.BytesIO(), samples, 8000, format="WAV")
            file.write(f"u{number} ".encode() + wav.getvalue())
    program = partial(kaldi, "compute-mfcc-feats", "--sample-frequency=8000", "--dither=0")
    work = partial(program, f"ark:{archive}", f"ark:{os.devnull}")
    floats, sizes = [x / np.float32(32768) for x in recordings], {"n_fft": 256, "win_length": 200, "hop_length": HOP}
    analyse = partial(librosa.feature.mfcc, sr=8000, n_mfcc=13, n_mels=23, **sizes)
    peers = {
        "Kaldi": less_start(work, partial(program, "--help")),
        "librosa": timed(lambda: [analyse(y=y) for y in floats], 3).cpu,
    }
    return compared(f"MFCC, {name}", timed(ours, 7).cpu, peers, sum(map(len, recordings)) / HOP, 8)


def kaldis_iteration(arguments, ubm, frames):
    """The E step alone, with every Gaussian, as ours."""
    text, model, features, sums = (arguments.work / f"em.{suffix}" for suffix in ("txt", "mdl", "ark", "acc"))
    parts = {"WEIGHTS": ubm.weights, "MEANS_INVVARS": ubm.means / ubm.variances, "INV_VARS": 1 / ubm.variances}
    with open(text, "w") as file:
        file.write("<DiagGMM>\n")
        for tag, values in parts.items():
            rows = "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(values))
            file.write(f"<{tag}> [ {rows} ]\n")
        file.write("</DiagGMM>\n")
    kaldi("gmm-global-copy", text, model)
    sizes = b"".join(b"\4" + size.to_bytes(4, "little") for size in frames.shape)
    features.write_bytes(b"all \0BFM " + sizes + frames.astype("<f4").tobytes())
    program = partial(kaldi, "gmm-global-acc-stats")
    return less_start(partial(program, model, f"ark:{features}", sums), partial(program, "--help"))


def scikit_learns_iteration(kind, frames):
    peer = kind(n_components=GAUSSIANS, covariance_type="diag", init_params="random_from_data", tol=0, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        peer.set_params(max_iter=1).fit(frames)
        one, three = (timed(partial(peer.set_params(max_iter=count).fit, frames), 3).cpu for count in (1, 3))
    return (three - one) / 2


def iterations(arguments, ubm, frames):
    size = f"{GAUSSIANS} x {DIMENSION}, {len(frames):,} frames"
    ours = timed(partial(next, em.iterate(ubm, frames)), 5).cpu
    peers = {
        "Kaldi": kaldis_iteration(arguments, ubm, frames),
        "scikit-learn": scikit_learns_iteration(GaussianMixture, frames),
    }
    yield compared(f"an EM iteration, {size}", ours, peers, len(frames), 5)
    ours = timed(partial(next, variational.iterate(ubm, frames, variational.Prior.around(frames))), 5).cpu
    peers = {"scikit-learn": scikit_learns_iteration(BayesianGaussianMixture, frames)}
    yield compared(f"a variational iteration, {size}", ours, peers, len(frames), 15)


def frame_scorer(ubm, frames):
    """Against BLAS: on a product of the same shape, and at its best, on a large square one."""
    frames, square = ubm.pad(frames), np.ones((1536, 1536), np.float32)
    wide, matrix = np.ones((2000, 2 * DIMENSION + 1), np.float32), np.ones((2 * DIMENSION + 1, GAUSSIANS), np.float32)
    ours = timed(partial(select, ubm, frames), 9).cpu / len(frames)
    same = timed(partial(np.matmul, wide, matrix, out=wide @ matrix), 50).cpu / len(wide)
    best = 2 * len(square) ** 3 / timed(partial(np.matmul, square, square, out=square.copy()), 5).cpu
    rate, work = 2 * matrix.size / ours, f"the frame scorer, best 5 of {GAUSSIANS} x {DIMENSION}"
    line(work, f"{1e6 * ours:.2f}", f"the bare matrix product {1e6 * same:.2f}")
    measured = f"{rate / 1e9:.0f} GFLOP/s: {same / ours:.0%} of BLAS on that product, {rate / best:.0%} of its best"
    return Row(work, "", measured, None)


def kernels(arguments):
    heading("Work", "µs a frame", "Peers")
    for seconds, condition in (3, "clean-3s"), (60, "mobile-60s"):
        tests = read_tests(trial_folder(arguments, condition) / "test.tsv")
        recordings = [test.load() for test in islice(tests.values(), 900 // seconds)]
        yield mfcc(arguments, f"files of {seconds} s", recordings)
    ear = (model := Model()).ear(model.members())
    frames = np.concatenate([ear.recording(samples).features("a")[:, :DIMENSION] for samples in recordings])[:30_000]
    ubm = next(islice(em.iterate(em.scattered(frames, GAUSSIANS, np.random.default_rng(0)), frames), 3, None))[0]
    for step in 6, 1:
        yield from iterations(arguments, ubm, frames[::step].copy())
    yield frame_scorer(ubm, frames)
