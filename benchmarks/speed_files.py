"""Files to scores against kaldi_baseline.py, by CPU time, with one claimed speaker a test.

Kaldi's times leave out start-up and the decoding of audio. Ours include decoding, and the last column start-up too.
"""

import io
import sys
from contextlib import redirect_stderr
from functools import partial

import numpy as np
from dev import trial_folder
from timing import SPKSTREAM, Row, heading, line, run, timed, write_list

from spkstream.engine.model import Model
from spkstream.lab.pool import Pool
from spkstream.lab.scoring import enrol_models, score_tests
from spkstream.lab.trials import read_enrolments, read_tests, read_trials

MOST_TESTS = {"clean-3s": 1000, "mobile-10s": 1000, "mobile-60s": 100}
KALDIS_RECIPE = [
    "framing.frame_ms=25",
    "streams.a=false",
    "streams.kaldi={gaussians=512, mllt=false, features={filters=23, last_cepstrum=19}}",
    "scorers.gmm-ubm.streams=['kaldi']",
    "corpus.frames=100000",
]


def model_of_kaldis_size(arguments, base):
    """Plain MAP on one UBM of 512 x 60, behind the same speech detector. It is for timing, so it learns from little."""
    if not ((out := arguments.work / f"kaldi-size-{base.id}") / "model.json").exists():
        speech = arguments.data / "speech"
        header, *rows = (row.split("\t")[:3] for row in (speech / "background.tsv").read_text().splitlines())
        few = [(utt, speech / path, speaker) for utt, path, speaker in rows[:8]]
        manifest = write_list(arguments.work / "few.tsv", header, few)
        changes = [f"--set={change}" for change in KALDIS_RECIPE]
        run(*SPKSTREAM, "train", manifest, "--out", out, "--preset", "mismatch", "--extend", base.folder, *changes)
    return Model(out)


def lists_of(arguments, condition, count):
    folder = trial_folder(arguments, condition)
    header, *rows = (row.split("\t") for row in (folder / "trials.tsv").read_text().splitlines())
    claims = [*{row[1]: row for row in np.random.default_rng(0).permutation(rows)}.values()][:count]
    trials = write_list(arguments.work / "one-claim.tsv", header, claims)
    return {"--enroll": folder / "enroll.tsv", "--test": folder / "test.tsv", "--trials": trials}


def options_of(arguments, lists):
    return [*(f"{name}={path}" for name, path in lists.items()), "--out", arguments.work / "one-claim-scores.tsv"]


def kaldis_times(arguments, lists):
    script, background = arguments.data / "kaldi_baseline.py", arguments.data / "speech" / "background.tsv"
    options = "--cache", arguments.work / "kaldi-cache", "--background", background, "--max-hours", 0.5
    said = run(sys.executable, script, *options, *options_of(arguments, lists)).stderr
    return {key: float(value) for key, value in (word.split("=") for word in said.splitlines()[-1].split())}


def our_times(arguments, lists, model, scorers):
    """Of the tests, of those and the enrolments, and of the whole command."""
    trials = read_trials(lists["--trials"])
    enrolments, tests = read_enrolments(lists["--enroll"]), read_tests(lists["--test"])
    with redirect_stderr(io.StringIO()):
        enrolling = timed(partial(enrol_models, model, scorers, enrolments, trials, Pool()))
        testing = timed(partial(score_tests, model, scorers, enrolling.result, tests, trials, Pool()))
    options = "--model", model.folder, *(f"--scorer={name}" for name in scorers), *options_of(arguments, lists)
    return testing.cpu, testing.cpu + enrolling.cpu, timed(partial(run, *SPKSTREAM, "score", *options)).cpu


def files_to_scores(arguments):
    model = Model()
    systems = {
        "`gmm-ubm`": (model, ("gmm-ubm",), 10),
        "`gmm-ubm` at Kaldi's size": (model_of_kaldis_size(arguments, model), ("gmm-ubm",), None),
        "the default": (model, model.recipe.default, 5),
    }
    for found, scorers, _ in systems.values():  # Compile and load.
        our_times(arguments, lists_of(arguments, "clean-3s", 2), found, scorers)
    heading("Trials", "System", "µs a test frame", "Tests", "With enrolments", "Whole command")
    for condition, most in MOST_TESTS.items():
        kaldi = kaldis_times(arguments, lists := lists_of(arguments, condition, most))
        tests, frames = kaldi["test_cpu_s"], 100 * kaldi["test_audio_s"]
        both, label = tests + kaldi["enrol_cpu_s"], f"{kaldi['trials']:.0f} of {condition}"
        line(label, "Kaldi, 512 x 60", f"{1e6 * tests / frames:.2f}", f"{tests:.2f} s", f"{both:.2f} s", "")
        for name, (found, scorers, target) in systems.items():
            ours = our_times(arguments, lists, found, scorers)
            ratios = np.array([tests, both, both]) / ours
            line("", name, f"{1e6 * ours[0] / frames:.2f}", *map("{:.2f} s, {:.1f} x".format, ours, ratios))
            measured = "{:.1f} x on tests, {:.1f} x with enrolments ({:.1f} x with start-up)".format(*ratios)
            wanted = f"{target} x Kaldi" if target else ""
            yield Row(f"files to scores, {name}, {condition}", wanted, measured, target and min(ratios[:2]) >= target)
