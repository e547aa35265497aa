from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import ClusterOption, JobsOption, ModelOption, ScorerOption
from spkstream.cli.server_options import FalseAcceptRateOption
from spkstream.startup import importing


def score(
    enroll: Annotated[Path, typer.Option(help="The enrolment list: model and path.")],
    test: Annotated[Path, typer.Option(help="The test list: utt and path.")],
    trials: Annotated[Path, typer.Option(help="The trials: model and utt.")],
    out: Annotated[Path, typer.Option(help="Where to write model, utt and score.")],
    scorer: ScorerOption = None,
    false_accept_rate: FalseAcceptRateOption = None,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """Score a trial list. Each score is the llr of the whole test.

    Without --scorer, a model's cascade is run, and the false-accept rate sets which trials are in doubt.
    """
    from spkstream.lab.pool import Pool

    with Pool(jobs, cluster) as pool:
        pool.prepare("spkstream.lab.scoring")
        with importing():
            import numpy as np

            from spkstream.engine.model import Model
            from spkstream.engine.policy import Policy
            from spkstream.lab.scoring import cascade_scores, enrol_models, fused_scores, score_tests
            from spkstream.lab.trials import read_enrolments, read_tests, read_trials, write_scores

        loaded = Model(model)
        members, cascade = loaded.members(scorer), None if scorer else loaded.cascade()
        policy = Policy.parse({} if false_accept_rate is None else {"false_accept_rate": false_accept_rate}, "options")
        names = [member.name for member in members]
        if len(members) > 1:
            loaded.calibration(members)
        elif loaded.find_calibration(members) is None:
            notice = f"{names[0]} has no calibration in this model, so these scores are not likelihood ratios"
            typer.echo(notice, err=True)
        wanted, enrolments, tests = read_trials(trials), read_enrolments(enroll), read_tests(test)
        voiceprints = enrol_models(loaded, [*names, cascade[0].name] if cascade else names, enrolments, wanted, pool)
        if cascade:
            scores, doubted = cascade_scores(loaded, voiceprints, tests, wanted, policy.false_accept_rate, pool)
            typer.echo(f"{doubted.sum()} trials were in doubt, and went to {cascade[0].name}", err=True)
        else:
            scores = fused_scores(loaded, score_tests(loaded, names, voiceprints, tests, wanted, pool))
    write_scores(out, wanted, np.nan_to_num(scores))
    typer.echo(f"{len(wanted)} trials scored; {np.isnan(scores).sum()} had too little speech and score 0", err=True)


def register(app: typer.Typer) -> None:
    app.command()(score)
