"""`spkstream evaluate`: error rates from a score file and its key."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import JsonOption
from spkstream.errors import SettingsError
from spkstream.startup import importing


def evaluate(
    scores: Annotated[Path, typer.Argument(help="Scores, as `model utt score`.")],
    trials: Annotated[Path, typer.Argument(help="Labelled trials: ours, Kaldi's, VoxCeleb's or NIST's.")],
    as_json: JsonOption = False,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report with plots to this file.")] = None,
    against: Annotated[Path | None, typer.Option(help="Another system's scores, to compare with.")] = None,
    p_target: Annotated[float, typer.Option(help="The prior of a target, for the DCF.")] = 0.01,
    c_miss: Annotated[float, typer.Option(help="The cost of a miss.")] = 1.0,
    c_fa: Annotated[float, typer.Option(help="The cost of a false accept.")] = 1.0,
) -> None:
    """Measure EER, minDCF, actDCF and Cllr, with confidence intervals."""
    with importing():
        from spkstream.lab.metrics import Costs
        from spkstream.lab.metrics_evaluation import evaluate_files

    if report and report.resolve() in [path.resolve() for path in (scores, trials, against) if path]:
        raise SettingsError(f"the report would overwrite {report}, which is an input")
    evaluation = evaluate_files(scores, trials, Costs(p_target, c_miss, c_fa), against)
    if report:
        from spkstream.lab.report import write_report

        name, trials_name, other_name = (typer.format_filename(path or "") for path in (scores, trials, against))
        write_report(report, evaluation, name=name, trials_name=trials_name, other_name=other_name)
    for warning in evaluation.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        print(json.dumps(evaluation.to_dict()))
        return
    rows = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(evaluation.heading())
    for title, *cells in rows:
        print("   ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
    print(evaluation.operating_point())


def register(app: typer.Typer) -> None:
    app.command()(evaluate)
