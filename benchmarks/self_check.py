"""The self-check where every enrolment and call shares one device or noise: error rates before and after it has run.

Each dev speaker enrols on 30 s of one session. Their other sessions are cut into calls of 30 s, and half of those go
through the live engine, which learns from the ones that it accepts. The rest are measured: each claims its own speaker
and every other of its gender, and counts as accepted if any point passes the threshold.
"""

import tempfile
from contextlib import suppress

import numpy as np
from dev import Dev, parser

from spkstream import Engine
from spkstream.audio import RATE
from spkstream.audio.degrade import to_floats, to_int16
from spkstream.engine.calls import POINT_FRAMES
from spkstream.engine.trials import Test, TrialScorer
from spkstream.errors import EnrolmentError
from spkstream.lab.speakers import read_seconds
from spkstream.lab.studies.mismatch_channels import environments, read_noises, sensors

SECONDS, MOST_CALLS = 30, 8


def recordings(speakers):
    """Each speaker's enrolment, and the calls with their speakers."""
    enrolments, calls = [], []
    for speaker in speakers:
        sessions = [read_seconds(session, SECONDS * MOST_CALLS) for session in speaker.sessions]
        first, *others = sorted(sessions, key=lambda samples: (samples.size < SECONDS * RATE, samples.size))
        enrolments.append(first[: SECONDS * RATE])
        size = SECONDS * RATE
        own = [samples[end - size : end] for samples in others for end in range(size, samples.size + 1, size)]
        calls += [(speaker, samples) for samples in own[:MOST_CALLS]]
    return enrolments, calls


def peaks(engine, speakers, calls):
    """The highest `llr` of the true claims, and of the impostors'."""
    members, known = engine.model.members(), [speaker for speaker in speakers if engine.store.has(speaker.name)]
    scorer = TrialScorer(engine.model, members, [engine.build_voiceprints(s.name) for s in known], len(known))
    calibration, true, false = engine.model.calibration(members), [], []
    for caller, samples in calls:
        test = Test([samples], claims := np.flatnonzero([speaker.gender == caller.gender for speaker in known]))
        outcomes = [*(outcome for _, outcome in scorer.along(test, POINT_FRAMES)), *scorer.whole([test])]
        llrs = [
            calibration.llr({name: found.scores for name, found in scored.items()}, np.array([seconds]))[0]
            for scored, seconds in outcomes
        ]
        for claim, peak in zip(claims, np.fmax.reduce(llrs), strict=True):
            (true if known[claim] is caller else false).append(peak)
    return np.array(true), np.array(false)


def main():
    dev, rng = Dev(arguments := parser(__doc__).parse_args()), np.random.default_rng(0)
    enrolments, calls = recordings(dev.speakers)
    channels = sensors(0) | environments(read_noises(arguments.data / "speech" / "noise.tsv", 0))
    print("| Shared | Enrolled | Calls checked | Impostors accepted %: before | after | True %: before | after |")
    print("|---" * 7 + "|")
    for name, channel in channels.items():

        def played(samples, channel=channel):
            return to_int16(channel(to_floats(samples), rng)) if channel else samples

        with tempfile.TemporaryDirectory() as folder, Engine(f"{folder}/voices.db", dev.model) as engine:
            for speaker, samples in zip(dev.speakers, enrolments, strict=True):
                with suppress(EnrolmentError):  # Noise may leave too little speech.
                    engine.enroll(speaker.name, played(samples), sample_rate=RATE, force=True)
            for caller, samples in calls[::2]:
                if engine.store.has(caller.name):
                    call = engine.stream(caller.name)
                    call.push(played(samples))
                    call.finish()
            report, enrolled = engine.self_check(), sum(engine.store.has(speaker.name) for speaker in dev.speakers)
            true, false = peaks(engine, dev.speakers, [(caller, played(samples)) for caller, samples in calls[1::2]])
        rates = [np.mean(llrs >= at) for llrs in (false, true) for at in (report.calibrated, report.threshold)]
        figures = " | ".join(f"{100 * rate:.1f}" for rate in rates)
        print(f"| {name} | {enrolled} | {report.calls} | {figures} |", flush=True)
    print(f"\n{len(calls[::2])} live calls, then {len(calls[1::2])} measured ones.")


if __name__ == "__main__":
    main()
