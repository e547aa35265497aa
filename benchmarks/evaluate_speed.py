"""Time `spkstream evaluate` from start to exit on a large made-up trial list, confidence intervals included.

Scores are normal with a known EER, and the score file is in another order than the trials.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import NormalDist

import numpy as np
from timing import SPKSTREAM, Timed, run, timed

SPEAKERS = 1250
SEPARATION = 4.0
# Name: files a speaker, share of target trials, trial line, score line, and the two files' headers.
SHAPES = {
    "ours": (
        8,
        0.01,
        "m{a}\tt{b}-{y}\t{label}",
        "m{a}\tt{b}-{y}\t{score:.6f}",
        "model\tutt\tlabel",
        "model\tutt\tscore",
    ),
    "voxceleb": (
        120,
        0.5,
        "{same:d} id{a}/video/{x:05}.wav id{b}/video/{y:05}.wav",
        "id{a}/video/{x:05}.wav id{b}/video/{y:05}.wav {score:.6f}",
        "",
        "",
    ),
}


def write_lists(folder: Path, shape: str, count: int) -> None:
    files, target_share, trial_line, score_line, trial_header, score_header = SHAPES[shape]
    rng = np.random.default_rng(0)
    first = rng.integers(SPEAKERS, size=count)
    same = rng.random(count) < target_share
    second = np.where(same, first, (first + rng.integers(1, SPEAKERS, count)) % SPEAKERS)
    takes = rng.integers(files, size=(2, count))
    # A pair that is drawn twice must get the same score both times.
    pair = ((first * SPEAKERS + second) * files + takes[1]) * files + (takes[0] if "{x" in trial_line else 0)
    noise = rng.normal(size=count)[np.unique(pair, return_inverse=True)[1]]
    scores = SEPARATION * (noise + np.where(same, SEPARATION, -SEPARATION) / 2)
    columns = [column.tolist() for column in (first, second, *takes, same, scores)]
    for name, header, line, order in (
        ("trials", trial_header, trial_line, range(count)),
        ("scores", score_header, score_line, rng.permutation(count).tolist()),
    ):
        with (folder / name).open("w") as file:
            file.write(header and header + "\n")
            for row in order:
                a, b, x, y, target, score = (column[row] for column in columns)
                label = "target" if target else "nontarget"
                print(line.format(a=a, b=b, x=x, y=y, same=target, label=label, score=score), file=file)


def measure(shape: str, trials: int, runs: int) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        write_lists(Path(folder), shape, trials)
        return timed(lambda: run(*SPKSTREAM, "evaluate", "scores", "trials", "--json", cwd=folder), runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(f"{args.trials:,} trials; best of {args.runs}; the true EER is {NormalDist().cdf(-SEPARATION / 2):.2%}")
    for shape in SHAPES:
        took = measure(shape, args.trials, args.runs)
        result = json.loads(took.result.stdout)
        low, high = result["intervals"]["eer"]
        print(f"{shape:9} {took}; EER {result['eer']:.2%} ({low:.2%} to {high:.2%})")


if __name__ == "__main__":
    main()
