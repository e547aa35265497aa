from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from spkstream import Engine
from spkstream.acoustic.packed import pack
from spkstream.decision.calibration import Calibration, Handover, Tail
from spkstream.decision.sequence import Thresholds
from spkstream.engine.aside import answer
from spkstream.engine.calls import Rules
from spkstream.engine.model import Member, Model
from spkstream.engine.patient import PatientPipeline
from spkstream.engine.printer import Printer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import ModelError
from spkstream.lab.additions import Additions, recipe_with
from spkstream.lab.cascade import fit_cascade, llrs_of
from spkstream.lab.fitting import fit_calibration
from spkstream.lab.rehearsal import Rehearsed
from tests.engine.test_self_check import hear_calls
from tests.extending.guest import Moody
from tests.voices import seconds, speech


@pytest.fixture
def engine(cascade, store):
    with Engine(store, cascade, {"side_seconds": 1}) as opened:
        yield opened


class Slow:
    """A side pool that answers when it is told to."""

    def __init__(self):
        self.jobs, self.heard = [], []

    def ask(self, member, frames, prints):
        self.jobs.append((Future(), answer(member, frames, prints)))
        self.heard.append(len(frames))
        return self.jobs[-1][0]

    def release(self):
        while self.jobs:
            future, found = self.jobs.pop()
            future.set_result(found)


def test_the_second_stage_decides_a_doubtful_call_after_the_wait(engine):
    updates = engine.stream("john").push(speech("john"))

    assert [(u.speech_seconds, u.decision, "moody" in u.scores) for u in updates[:3]] == [
        (2, "undecided", False),
        (4, "accept", True),
        (8, "accept", True),
    ]
    assert updates[1].scores["moody"] == updates[2].scores["moody"]
    assert engine.verify("john", speech("linda"), sample_rate=8000).decision == "reject"


@pytest.mark.parametrize("length", [3, 25])
@pytest.mark.parametrize("patience", [1, 7, 1000])
def test_results_do_not_depend_on_when_the_pool_answers(engine, length, patience):
    audio, side = seconds(speech("john"), 0, length), Slow()
    call = engine.stream("john")
    expected = [*call.push(audio), call.finish()]
    pipeline, found = engine.pipeline(1, side), []
    slot = pipeline.open(engine.voiceprint("john"))
    for number, packet in enumerate(np.array_split(audio, 50)):
        found += pipeline.push(np.array([slot]), np.array([0, packet.size]), packet) + pipeline.collect()
        if number % patience == 0:
            side.release()
    found += pipeline.finish([slot])
    side.release()
    found += pipeline.collect()

    assert [replace(r, llr=0, scores={}) for _, r in found] == [replace(r, llr=0, scores={}) for r in expected]
    assert [result.llr for _, result in found] == pytest.approx([result.llr for result in expected], abs=1e-2)
    assert side.heard == [min(400, round(100 * expected[-1].speech_seconds))]


def test_a_simple_scorer_that_decides_alone_is_asked_at_every_point_and_window():
    model, settings = Model(), Moody.Settings.parse({"streams": ["b"]})
    members = [Member("moody", Moody(settings, {"b": model.streams["b"]}, {}), pack(np.zeros((0, 64))))]
    printer, side, audio = Printer(model, members), Slow(), seconds(speech("john"), 0, 13)
    voiceprint = Voiceprint("john", 0, printer.prints([printer.ear.recording(speech("john", "enrol"))]))
    tail = Tail(rates=(0.5,), llrs=(0,), slope=1)
    calibration = Calibration(weights={"moody": 1}, slope=(1, 0), offset=(50, 0), impostors=tail, reject=-9, change=9)
    pipeline = PatientPipeline(model, members, calibration, lambda: Rules(Thresholds(0, -9, 9, "")), side=side)
    slot = pipeline.open(voiceprint)
    found = pipeline.push(np.array([slot]), np.array([0, audio.size]), audio) + pipeline.finish([slot])
    while side.jobs:
        side.release()
        found += pipeline.collect()

    frames, final = printer.ear.recording(audio).features("b"), found[-1][1]
    assert side.heard == [200, 400, 300, 800, 300, len(frames)]
    distance = np.linalg.norm(frames.mean(axis=0) - voiceprint.prints["moody"].values)
    assert (final.final, final.decision, final.llr) == (True, "accept", pytest.approx(50 - distance, abs=1e-3))


@pytest.mark.parametrize(
    ("how", "cause"), [("raise", "out of sorts"), ("nan", "not finite"), ("hang", "did not answer within 1 s")]
)
def test_a_lost_second_stage_leaves_the_call_undecided_and_is_named(engine, mood, how, cause):
    call = engine.stream("john")
    engine.build_voiceprints("linda")
    mood(how)
    call.push(speech("john"))
    call.claim("linda")
    mood("")
    call.claim("john")
    result = call.finish()

    assert (result.decision, result.reason, result.llr) == ("undecided", "scorer failed", None)
    assert "the scorer moody" in result.failure and cause in result.failure


def test_a_call_that_is_not_in_doubt_never_meets_the_second_stage(cascade, store, mood):
    with Engine(store, cascade, {"false_accept_rate": 0.2}) as engine:  # The first stage has 0.4 %, and then 2 %.
        call = engine.stream("john")
        mood("raise")
        early, at_the_wait, *_ = call.push(speech("john"))
        result = call.finish()

    assert early.llr > 3
    assert [update.decision for update in (early, at_the_wait, result)] == ["undecided", "accept", "accept"]
    assert "moody" not in result.scores


def test_the_self_check_tightens_both_stages(cascade, store):
    with Engine(store, cascade, {"false_accept_rate": 0.2}) as engine:
        before = engine.refresh()
        report = hear_calls(engine, engine.self_check().threshold + 3)
        after = engine.refresh()

    assert (lift := report.threshold - report.calibrated) > 3
    assert after.thresholds.accept == pytest.approx(before.thresholds.accept + lift)
    assert after.second.accept == pytest.approx(before.second.accept + lift)


def test_the_span_is_cut_to_the_wait_which_a_model_remembers(cascade):
    def span(base, **settings):
        return recipe_with(base, Additions(scorers={"moody": {"span": 30}}, second="moody", **settings)).scorers[
            "moody"
        ]["span"]

    assert [span(Model()), span(Model(), wait=8), span(cascade), span(cascade, wait=30)] == [16, 8, 4, 30]


def test_a_second_stage_or_an_uncalibrated_cascade_cannot_decide(cascade, store):
    with pytest.raises(ModelError, match="only in the cascade"):
        Engine(store, cascade, {"scorers": ["moody"]})
    model = Model(cascade.folder)
    plain = tuple(found.model_copy(update={"cascade": None}) for found in model.description.calibrations)
    model.description = model.description.model_copy(update={"calibrations": plain})
    with pytest.raises(ModelError, match="no calibration for its cascade"):
        Engine(store, model)


def simulated(seed, count=30_000):
    rng = np.random.default_rng(seed)
    claimed, caller = rng.integers(300, size=(2, count))
    caller[: count // 10] = claimed[: count // 10]
    noise = rng.normal(size=(count, 6, 2)).cumsum(axis=1) / np.sqrt(np.arange(1, 7))[:, None]
    points = noise + (claimed == caller)[:, None, None] * np.array([2.5, 4])
    points[:, 4:, 1] = points[:, 3:4, 1]
    return Rehearsed(points, points[:, :1], points[:, :1] * np.nan, claimed, caller, np.zeros(count, bool))


def test_the_two_stages_together_keep_to_one_false_accept_rate():
    calls, fresh = simulated(0), simulated(1)
    first = fit_calibration(calls, {"cheap": 0})
    cascade = fit_cascade(calls, first, ["cheap", "dear"], Handover(wait=16, first_share=0.5))
    early, late = llrs_of(first, fresh.points), llrs_of(cascade.fused, fresh.points)

    at_once = (early[:, 1:5] >= [*map(first.impostors.threshold, (0.0002, 0.0002, 0.0002, 0.005))]).any(axis=1)
    accepted = at_once | (late[:, 4:] >= cascade.fused.impostors.threshold(0.01)).any(axis=1)

    assert at_once[~fresh.is_target].mean() > 0.001
    assert 0.005 < accepted[~fresh.is_target].mean() <= 0.01
    assert accepted[fresh.is_target].mean() > 0.97
