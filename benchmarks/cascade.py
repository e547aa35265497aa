"""The cascade on dev: `ready` builds it from a network, `accuracy` gives its error rates and `load` its cost.

`ready` learns compensation and cohort from the background speakers, and plays dev as calls. Each figure of `accuracy`
comes from a fit to the calls of other speakers than the trial's. Embeddings are cached in the work folder; `load` runs
a real server, which has no such cache.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hashlib
import json
import shutil
import time
from collections import Counter
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import psutil
import soxr
from dev import FOLDS, Dev, parser, trial_folder

from spkstream import Engine
from spkstream.audio import RATE, g711
from spkstream.bus.connection import Connection
from spkstream.bus.settings import ServerSettings, read_settings
from spkstream.bus.temporary import temporary_server
from spkstream.decision.calibration import Handover
from spkstream.engine.model import Model
from spkstream.lab import metrics
from spkstream.lab.additions import Additions, calibrate_default, train_additions
from spkstream.lab.calibrate import channels
from spkstream.lab.cascade import fit_default, llrs_of, rehearse_default
from spkstream.lab.fitting import SECONDS
from spkstream.lab.manifests import read_manifest
from spkstream.lab.rehearsal import Rehearsed
from spkstream.lab.scoring import enrol_models, in_doubt, score_tests
from spkstream.lab.speakers import read_speakers
from spkstream.lab.trials import read_enrolments
from spkstream_onnx import OnnxSettings
from spkstream_onnx.network import Network, fetch

CONDITIONS = ("clean-3s", "clean-10s", "mobile-10s")
RATE_OF_FALSE_ACCEPTS = 0.01


def digest(content):
    return hashlib.sha256(content).hexdigest()[:24]


def cache_embeddings(folder):
    folder.mkdir(parents=True, exist_ok=True)
    embed, network_digest = Network.embed, cache(digest)

    def cached(self, samples):
        if not (path := folder / f"{network_digest(self.content)}-{digest(samples.tobytes())}.npy").exists():
            np.save(path, embed(self, samples))
        return np.load(path)

    Network.embed = cached


def ready(dev, arguments, folder):
    speech = arguments.data / "speech"
    noises = read_manifest(speech / "noise.tsv", need_speaker=False)
    scorers = {"onnx": {"source": arguments.network, "span": arguments.span, "int8": arguments.int8}}
    corpus = {"speakers": arguments.speakers, "seconds": 12}
    additions = Additions(scorers=scorers, second="onnx", corpus=corpus, **arguments.handover[0].model_dump())
    shutil.rmtree(folder / "built", ignore_errors=True)
    background = [s for s in read_speakers([speech / "background.tsv"]) if s.name.startswith("ls-")]
    model = train_additions(dev.model, additions, background, noises, folder / "built", 0, dev.pool)
    calls = rehearse_default(model, dev.speakers, channels(model, dev.speakers, noises), 0, dev.pool)
    np.savez(folder / "rehearsed.npz", **vars(calls))
    calibrate_default(model, calls, arguments.handover[0], {"source": "dev.tsv", "speakers": len(dev.speakers)})


def fits(dev, model, calls, handover):
    """For each pair of folds, a calibration that heard no speaker of either."""
    for pair in combinations_with_replacement(range(FOLDS), 2):
        heard = ~np.isin(dev.folds, pair)
        yield pair, fit_default(model, calls.take(np.flatnonzero(heard[calls.claimed] & heard[calls.caller])), handover)


def of_pair(dev, pair, claimed, callers):
    return np.equal(np.sort([dev.folds[claimed], dev.folds[callers]], axis=0).T, pair).all(axis=1)


def decide(llrs, accept, reject, first=0):
    """The seconds of speech at which each call is accepted, or infinity; and whether it is left in doubt."""
    alive = ~np.logical_or.accumulate(llrs < reject, axis=1)
    passed = np.where(alive & (llrs >= accept), SECONDS[1 + first :][: llrs.shape[1]], np.inf).min(axis=1)
    return passed, alive[:, -1] & np.isinf(passed)


def per_call(dev, arguments, folder):
    """The rehearsed calls of 60 s, decided point by point."""
    model, calls = Model(folder / "built" / "model"), Rehearsed(**np.load(folder / "rehearsed.npz"))
    print("| Wait, share | Calls | Accepted %, cheap alone | Accepted %, cascade | Escalated % | Median s of speech |")
    print("|---" * 6 + "|")
    for handover in arguments.handover:
        asked = np.searchsorted(SECONDS[1:], handover.wait)
        (alone, accepted), escalated = np.zeros((2, calls.caller.size)), np.zeros(calls.caller.size, bool)
        for pair, first in fits(dev, model, calls, handover):
            rows, cascade = of_pair(dev, pair, calls.claimed, calls.caller), first.cascade
            early, late = (llrs_of(found, calls.points[rows])[:, 1:] for found in (first, cascade.fused))

            alone[rows] = decide(early, first.impostors.threshold(RATE_OF_FALSE_ACCEPTS), first.reject)[0]
            accept = handover.accept(first.impostors, RATE_OF_FALSE_ACCEPTS, SECONDS[1 : asked + 2])
            passed, escalated[rows] = decide(early[:, : asked + 1], accept, cascade.reject)
            accept = cascade.fused.impostors.threshold(RATE_OF_FALSE_ACCEPTS)
            second = decide(late[:, asked:], accept, cascade.fused.reject, asked)[0]
            accepted[rows] = np.where(escalated[rows], second, passed)
        whole = np.isfinite(calls.points[:, -2, 0])
        for true, degraded in ((true, degraded) for true in (True, False) for degraded in (False, True)):
            rows = whole & (calls.is_target == true) & (calls.degraded == degraded)
            name = f"{rows.sum()} {'true' if true else 'impostors'}, {'degraded' if degraded else 'clean'}"
            figures = " | ".join(
                f"{100 * found[rows].mean():.1f}" for found in (alone < np.inf, accepted < np.inf, escalated)
            )
            times = ", ".join(f"{np.median(found[rows & (found < np.inf)]):g}" for found in (alone, accepted) if true)
            print(f"| {handover.wait:g}, {handover.first_share} | {name} | {figures} | {times} |", flush=True)


def accuracy(dev, arguments, folder):
    model, calls = Model(folder / "built" / "model"), Rehearsed(**np.load(folder / "rehearsed.npz"))
    scorers, voiceprints = [*model.recipe.default, "onnx"], {}
    fitted = [(handover, *fit) for handover in arguments.handover for fit in fits(dev, model, calls, handover)]
    print("| Trials | System | EER % | without the odd two | minDCF | actDCF |\n" + "|---" * 6 + "|")
    for condition in CONDITIONS:
        trials, tests, claimed, callers = dev.condition(condition)
        if not voiceprints:
            enrolments = read_enrolments(trial_folder(arguments, condition) / "enroll.tsv")
            voiceprints = dict(
                zip(trials.models, enrol_models(model, scorers, enrolments, trials, dev.pool), strict=True)
            )
        scored = score_tests(model, scorers, [voiceprints[name] for name in trials.models], tests, trials, dev.pool)
        claimed, callers = claimed[trials.model_index], callers[trials.utt_index]
        cheap, both = np.zeros((2, len(trials)))
        cascades = {handover: np.zeros(len(trials)) for handover in arguments.handover}
        for handover, pair, first in fitted:
            rows = of_pair(dev, pair, claimed, callers)
            scores = {name: found[rows, None] for name, found in scored.by_scorer.items()}
            cheap[rows], both[rows] = (c.llr(scores, scored.seconds[rows])[:, 0] for c in (first, first.cascade.fused))
            doubted = in_doubt(first, cheap[rows], scored.seconds[rows], RATE_OF_FALSE_ACCEPTS)
            cascades[handover][rows] = np.where(doubted, both[rows], cheap[rows])
        systems = {
            "first stage": cheap,
            "onnx alone": scored.by_scorer["onnx"],
            "always both": both,
            **{f"cascade, {at.wait:g} s, share {at.first_share}": llrs for at, llrs in cascades.items()},
        }
        np.savez(folder / f"{condition}.npz", **systems, is_target=trials.is_target, claimed=claimed, callers=callers)
        for name, llrs in systems.items():
            llrs = np.nan_to_num(llrs)
            true, false = llrs[trials.is_target], llrs[~trials.is_target]
            usual = llrs[trials.is_target & ~np.isin(callers, dev.odd)]
            actual = "" if name == "onnx alone" else f"{metrics.act_dcf(true, false):.3f}"
            print(
                f"| {condition} | {name} | {100 * metrics.eer(true, false):.2f} "
                f"| {100 * metrics.eer(usual, false):.2f} "
                f"| {metrics.min_dcf(true, false):.3f} | {actual} |",
                flush=True,
            )


def sherpa_microseconds(network, model, samples):
    """sherpa-onnx's CPU time a frame on 8 s, and the `onnx` scorer's own."""
    import sherpa_onnx

    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(fetch(network)), num_threads=1)
    extractor, ours = (
        sherpa_onnx.SpeakerEmbeddingExtractor(config),
        Network(model.member("onnx").scorer.arrays["network"].tobytes()),
    )
    wide = soxr.resample(samples[: 8 * RATE].astype(np.float32) / 32768, RATE, 2 * RATE)

    def theirs():
        stream = extractor.create_stream()
        stream.accept_waveform(2 * RATE, wide)
        stream.input_finished()
        extractor.compute(stream)

    def cost(work):
        start = time.process_time()
        work()
        return (time.process_time() - start) / 800 * 1e6

    costs = [(cost(theirs), cost(lambda: UNCACHED(ours, samples[: 8 * RATE]))) for _ in range(6)]
    return np.median(costs, axis=0).round(1).tolist()


UNCACHED = Network.embed


def with_pauses(samples, rng):
    """G.711 packets of the same length, about half speech: 3 s of the line's own quiet follow each 5 s of reading."""
    packets = samples.reshape(-1, 160)
    quiet, places = np.argsort(packets.std(axis=1))[: len(packets) // 20], np.arange(len(packets))
    chosen = np.where(places % 400 < 250, places // 400 * 250 + places % 400, rng.choice(quiet, places.size))
    return g711.encode_ulaw(packets[chosen].ravel()).reshape(-1, 160)


def planned_calls(dev, count):
    """Each call's audio, the model that it claims, and whether it is true. Every other is mobile."""
    rng, conditions, tapes = np.random.default_rng(0), [dev.condition(f"{c}-60s") for c in ("clean", "mobile")], {}
    for number in range(count):
        (trials, tests, *_), true = conditions[number % 2], number % 20 not in (7, 16)
        trial = rng.choice(np.flatnonzero(trials.is_target == true))
        if (key := (number % 2, utt := trials.utts[trials.utt_index[trial]])) not in tapes:
            tapes[key] = with_pauses(tests[utt].load(), rng)
        yield tapes[key], trials.models[trials.model_index[trial]], true


def play(connection, calls, ramp):
    """Start the calls evenly over `ramp` seconds, in real time, and return their final results and the peak."""
    starts, finals, peak = (np.arange(len(calls)) * ramp * 50 / len(calls)).astype(int), {}, 0
    tapes = {id(tape): tape for tape, *_ in calls}
    audio, places = np.stack([*tapes.values()]), np.array([[*tapes].index(id(tape)) for tape, *_ in calls])
    length, epoch = audio.shape[1], time.monotonic()

    def listen(seconds):
        finals.update({m["call"]: m for m in connection.receive(seconds) if m["type"] == "result" and m["final"]})

    for tick in range(starts[-1] + length):
        listen(0)
        while (wait := epoch + tick / 50 - time.monotonic()) > 0:
            listen(wait)
        for number in np.flatnonzero(starts == tick).tolist():
            connection.send("open", call=number, encoding="ulaw", speaker=calls[number][1])
        live = np.flatnonzero((starts <= tick) & (tick < starts + length))
        connection.send_audio(live, np.arange(live.size + 1) * 160, audio[places[live], tick - starts[live]].tobytes())
        peak = max(peak, live.size)
        for number in np.flatnonzero(starts + length - 1 == tick).tolist():
            connection.send("finish", call=number)
    deadline = time.monotonic() + 30
    while len(finals) < len(calls) and time.monotonic() < deadline:
        listen(0.1)
    return finals, peak


def share_a_core(pid):
    """Keep a worker and its side pool to one core, and the gateway and this process off it."""
    core, *others = sorted(os.sched_getaffinity(0))
    worker, own = psutil.Process(pid), psutil.Process()
    pinned = [worker, *worker.children()]
    for process in own, *own.children(recursive=True):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, [core] if process in pinned else others)


def load(dev, arguments, folder):
    model = folder / "built" / "model"
    store = folder / f"voices-{Model(model).id}.db"  # Another model's voiceprints would be rebuilt during the run.
    calls = [*planned_calls(dev, arguments.calls)]
    with Engine(store, model) as engine:
        for name, utterances in read_enrolments(trial_folder(arguments, "clean-60s") / "enroll.tsv").items():
            if not engine.store.has(name):
                engine.enroll(name, *(utterance.path for utterance in utterances), force=True)
    # Several of these names are one person, whom the self-check would take for a false accept.
    options = {"workers": 1, "tick_ms": arguments.tick_ms, "log_level": "error", "policy": {"self_check": False}}
    settings = read_settings(store=str(store), model=model, **options)
    with temporary_server(settings) as endpoint, Connection(endpoint) as connection:
        before = connection.status()
        share_a_core(before["workers"][0]["pid"])
        finals, peak = play(connection, calls, arguments.ramp)
        after = connection.status()
    cpu = {name: after["workers"][0][name] - before["workers"][0][name] for name in ("cpu_seconds", "side_cpu_seconds")}
    cpu["gateway_cpu_seconds"] = after["cpu_seconds"] - before["cpu_seconds"]
    outcomes = Counter(
        f"{'true' if calls[number][2] else 'impostor'}: {final['reason'] or final['decision']}"
        for number, final in finals.items()
    )
    sherpa, ours = sherpa_microseconds(arguments.network, Model(model), g711.ULAW[calls[0][0].ravel()])
    heard = [final for final in finals.values() if final["reason"] != "overloaded"]
    figures = {
        "peak_calls": peak,
        "no_final_result": len(calls) - len(finals),
        "outcomes": dict(sorted(outcomes.items())),
        "escalated": np.mean(["onnx" in final["scores"] for final in heard]),
        "speech_share": round(np.mean([final["speech_seconds"] for final in heard]) / 60, 2),
        **{name: round(seconds, 1) for name, seconds in cpu.items()},
        "calls_per_core": round(60 * len(heard) / (cpu["cpu_seconds"] + cpu["side_cpu_seconds"])),
        "calls_per_core_with_gateway": round(60 * len(heard) / sum(cpu.values())),
        "sherpa_onnx_us_a_frame": sherpa,
        "onnx_us_a_frame": ours,
    }
    print(json.dumps(figures, indent=1))


def handover_of(text):
    wait, share = text.split(",")
    return Handover(wait=float(wait), first_share=float(share))


def main():
    steps = {"ready": ready, "calls": per_call, "accuracy": accuracy, "load": load}
    options = parser(__doc__)
    options.add_argument("steps", nargs="+", choices=steps)
    options.add_argument("--network", default="campplus", help="as for `spkstream onnx`")
    options.add_argument("--speakers", type=int, default=240, help="to learn compensation and cohort from")
    options.add_argument(
        "--handover", type=handover_of, nargs="+", default=[Handover()], help="each WAIT,SHARE; `ready` takes the first"
    )
    options.add_argument("--span", type=float, default=OnnxSettings().span)
    options.add_argument("--no-int8", dest="int8", action="store_false")
    options.add_argument("--calls", type=int, default=2000)
    options.add_argument("--ramp", type=float, default=120, help="seconds over which the calls start")
    options.add_argument("--tick-ms", type=float, default=ServerSettings.model_fields["tick_ms"].default)
    dev = Dev(arguments := options.parse_args())
    folder = (
        arguments.work / f"cascade-{digest(repr((arguments.network, arguments.span, arguments.int8)).encode())[:8]}"
    )
    cache_embeddings(arguments.work / "embeddings")
    for step in arguments.steps:
        steps[step](dev, arguments, folder)


if __name__ == "__main__":
    main()
