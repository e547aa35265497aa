"""Searching 100,000 voices: time and memory a query, and the share of an exhaustive search's hits that are lost.

The synthetic voiceprints mix cohort voiceprints with noise, so that they spread like real ones. Dev's enrolments are
planted among them, and the queries are dev's 3 s, 10 s and mobile tests, many of which only just pass the threshold.
It writes a 2.2 GB index to the work folder and removes it.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from dev import Dev, parser

from spkstream.acoustic.packed import Packed, pack, product
from spkstream.engine.index import Index
from spkstream.engine.index_files import IndexFiles
from spkstream.engine.trials import Test, TrialScorer
from spkstream.engine.voiceprint import Print
from spkstream.engine.watch import Watch

PIECE = 500


def synthetic(cohort, real, count, rng):
    """Yield pieces of voiceprints, as long as the real ones and with their cohort statistics."""
    length = np.mean([np.linalg.norm(found.values * found.scale) for found in real])
    noise = (rng.standard_normal(cohort.shape, np.float32) * cohort.std(axis=0)).astype(np.float32)
    voices = np.vstack([cohort, noise])
    for first in range(0, count, PIECE):
        rows = np.empty((min(PIECE, count - first), cohort.shape[1]), np.float32)
        for row in rows:
            a, b = rng.integers(len(cohort), size=2)
            row[:] = voices[a] + voices[b] + np.roll(voices[len(cohort) + a], rng.integers(row.size))
        values, scales = pack(rows * (length / np.linalg.norm(rows, axis=1, keepdims=True)))
        yield [real[rng.integers(len(real))]._replace(values=v, scale=s) for v, s in zip(values, scales, strict=True)]


def main():
    options = parser(__doc__)
    options.add_argument("--voices", type=int, default=100_000)
    dev, rng = Dev(arguments := options.parse_args()), np.random.default_rng(0)
    member, outcomes = dev.model.searcher, []
    real: list[Print] = [found.prints[member.name] for found in dev.voiceprints((member.name,)).values()]
    for condition in "clean-3s", "clean-10s", "mobile-10s":
        trials, tests, _, _ = dev.condition(condition)
        played = (Test(tests[name].blocks(), np.zeros(0, int)) for name in trials.utts[::4])
        outcomes += [found for found in TrialScorer(dev.model, [member], [], 0).whole(played) if found.seconds >= 1]
    queries = [outcome.scored[member.name] for outcome in outcomes]
    embeddings = Packed(*(np.concatenate(part) for part in zip(*(query.embeddings for query in queries), strict=True)))
    moments, exact = np.concatenate([query.moments for query in queries]), []
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        files, number = IndexFiles(Path(folder) / "index", real[0].values.size), 0
        for piece in (
            p
            for part in ([real], synthetic(member.cohort.unpack(), real, arguments.voices - len(real), rng))
            for p in part
        ):
            for found in piece:
                files.append(str(number), number, number, found)
                number += 1
            raw = product(Packed(np.stack([p.values for p in piece]), np.float32([p.scale for p in piece])), embeddings)
            exact.append(member.normalised(raw, moments, np.float32([[p.moments for p in piece]])))
        calibration, seconds = dev.model.calibration([member]), np.array([outcome.seconds for outcome in outcomes])
        llrs, before = calibration.llr({member.name: np.hstack(exact)}, seconds), psutil.Process().memory_info()
        watch = Watch(member.name, calibration, {None: Index(member, files, files.scan(), np.arange(number))}, 0.01)
        os.sync()  # Writing the index out would otherwise share the memory bus with the searches.
        times, hits, lost = [], 0, 0
        for query, row, length in zip(queries, llrs, seconds, strict=True):
            for _ in range(2):  # The second time, the shortlist is surely in the page cache.
                started = time.perf_counter()
                found = watch.matches(query, length)
                times.append(time.perf_counter() - started)
            best = np.argpartition(row, -5)[-5:]
            wanted = {str(voice) for voice in best if row[voice] >= watch.threshold}
            hits, lost = hits + len(wanted), lost + len(wanted - {match.name for match in found})
        after, disk = psutil.Process().memory_info(), sum(path.stat().st_size for path in Path(folder).iterdir())
    print(f"{number} voices, {len(queries)} queries")
    for label, part in ("first", times[::2]), ("repeated", times[1::2]):
        print(f"{label}: median {1e3 * np.median(part):.2f} ms, p99 {1e3 * np.quantile(part, 0.99):.2f} ms")
    print(
        f"memory: {(after.rss - before.rss) / 1e6:.0f} MB, of which {(after.shared - before.shared) / 1e6:.0f} shared; "
        f"disk {disk / 1e9:.2f} GB"
    )
    print(f"lost {lost} of the exhaustive search's {hits} hits, at llr {watch.threshold:.2f}")


if __name__ == "__main__":
    main()
