"""A million trials through `score` and `evaluate`, from start to exit."""

from functools import partial
from itertools import cycle, product

from dev import trial_folder
from evaluate_speed import SHAPES, measure
from timing import SPKSTREAM, Row, run, timed, write_list

from spkstream.lab.trials import read_enrolments, read_tests

SIDE = 1000


def lists_of(arguments, models, tests):
    """Every enrolment of 30 s against every test of 10 s. Files recur under new names, and are heard anew each time."""
    folder, work = trial_folder(arguments, "mobile-10s"), arguments.work
    enrolments = cycle(found[0].path for found in read_enrolments(folder / "enroll.tsv").values())
    calls = cycle(found.path for found in read_tests(folder / "test.tsv").values())
    names, utts = [f"m{number}" for number in range(models)], [f"t{number}" for number in range(tests)]
    return [
        *("--enroll", write_list(work / "many-enroll.tsv", ("model", "path"), zip(names, enrolments, strict=False))),
        *("--test", write_list(work / "many-test.tsv", ("utt", "path"), zip(utts, calls, strict=False))),
        *("--trials", write_list(work / "many-trials.tsv", ("model", "utt"), product(names, utts))),
        *("--out", work / "many-scores.tsv"),
    ]


def score(arguments):
    for options in [], ["--scorer", "gmm-ubm"]:  # Compile.
        run(*SPKSTREAM, "score", *lists_of(arguments, 16, 2), *options)
    command = partial(run, *SPKSTREAM, "score", *lists_of(arguments, SIDE, SIDE))
    one, two, ubm = (timed(partial(command, *options)) for options in ([], ["--jobs", 2], ["--scorer", "gmm-ubm"]))
    for name, took in ("the default", one), ("`gmm-ubm`", ubm):
        yield Row(f"{SIDE:,} x {SIDE:,} trials in `score`, {name}", "60 s", str(took), took.wall < 60)
    ratio = one.wall / two.wall
    yield Row("`score --jobs 2` against one job, on those", "1.8 x", f"{ratio:.2f} x: {two}", ratio >= 1.8)


def evaluate(arguments):
    for shape in SHAPES:
        took = measure(shape, 1_000_000, 2)
        yield Row(f"a million trials in `evaluate`, format: {shape}", "5 s", str(took), took.wall < 5)
