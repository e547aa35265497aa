"""`lattice` on trial lists, against 1-best scoring and in fusion: `python benchmarks/lattice_accuracy.py FOLDER...`.

A folder has enroll.tsv, test.tsv and trials.tsv. A fusion is the mean of its scorers' `llr`, so nothing is fitted here.
Each cell is the EER in percent, and minDCF. With `--without`, the EER follows once more, without the true calls of the
speakers of those models.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from spkstream.engine.excerpt import hear_for_enrolment
from spkstream.engine.model import Member, Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import Test, TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.lab.metrics import eer, min_dcf
from spkstream.lab.metrics_bootstrap import compare, trial_speakers
from spkstream.lab.trials import read_enrolments, read_tests, read_trials

ONE_BEST = "1-best with MLLR"
PAIRS = ("lattice", ONE_BEST), ("lattice + gmm-ubm", "gmm-ubm"), ("lattice + supervector", "supervector")


def members_of(model: Model) -> list[Member]:
    lattice = model.member("lattice")
    settings = lattice.scorer.settings.model_copy(update={"one_best": True, "adaptation": "mllr"})
    baseline = replace(
        lattice, name=ONE_BEST, scorer=type(lattice.scorer)(settings, lattice.scorer.streams, lattice.scorer.arrays)
    )
    return [baseline, *model.members(["lattice", "gmm-ubm", "supervector"])]


def llrs(model: Model, folder: Path, cache: dict[bytes, Voiceprint]) -> dict[str, np.ndarray]:
    members, trials = members_of(model), read_trials(folder / "trials.tsv")
    enrolments, tests, printer = (
        read_enrolments(folder / "enroll.tsv"),
        read_tests(folder / "test.tsv"),
        Printer(model, members),
    )
    prints = []
    for name in trials.models:
        audio = [utterance.load() for utterance in enrolments[name]]
        if (key := b"".join(samples.tobytes() for samples in audio)) not in cache:
            cache[key] = Voiceprint(name, 0, printer.prints([hear_for_enrolment(printer.ear, [a]) for a in audio]))
        prints.append(cache[key])
    rows = [np.flatnonzero(trials.utt_index == number) for number in range(len(trials.utts))]
    scorer, found = (
        TrialScorer(model, members, prints, max(map(len, rows))),
        {m.name: np.zeros(len(trials)) for m in members},
    )
    played = (Test(tests[name].blocks(), trials.model_index[own]) for name, own in zip(trials.utts, rows, strict=True))
    for own, (scored, seconds) in zip(rows, scorer.whole(played), strict=True):
        for member in members if seconds >= 1 else ():
            name = "lattice" if member.name == ONE_BEST else member.name
            calibration = model.calibration([model.member(name)])
            found[member.name][own] = calibration.llr({name: scored[member.name].scores}, np.array([seconds]))[0]
    return found | {f"lattice + {name}": (found["lattice"] + found[name]) / 2 for name in ("gmm-ubm", "supervector")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--without", nargs="+", default=[], metavar="MODEL", help="names in enroll.tsv")
    parser.add_argument("--save", type=Path, help="a folder for each list's scores, as .npz")
    options = parser.parse_args()
    model, cache, columns = Model(options.model), {}, []
    for folder in options.folders:
        trials, scores = read_trials(folder / "trials.tsv"), llrs(model, folder, cache)
        if options.save:
            np.savez(options.save / f"{folder.name}.npz", **scores)
        split = {name: (found[trials.is_target], found[~trials.is_target]) for name, found in scores.items()}
        columns.append({name: f"{100 * eer(*both):.2f} / {min_dcf(*both):.2f}" for name, both in split.items()})
        speakers = trial_speakers(trials)
        if options.without:
            left_out = speakers[np.isin(np.array(trials.models)[trials.model_index], options.without), 0]
            usual = trials.is_target & ~np.isin(speakers[:, 0], left_out)
            for name, found in scores.items():
                columns[-1][name] += f" ({100 * eer(found[usual], split[name][1]):.2f})"
        for first, second in PAIRS:
            gap = compare(scores[first], scores[second], trials.is_target, speakers)["eer"]
            low, high = 100 * np.array(gap.interval or (np.nan, np.nan))
            columns[-1][f"EER of {first}, less {second}"] = f"{100 * gap.value:+.2f} ({low:+.2f} to {high:+.2f})"
    print(f"| System | {' | '.join(folder.name for folder in options.folders)} |\n{'|---' * (1 + len(columns))}|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
