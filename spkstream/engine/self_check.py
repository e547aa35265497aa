"""Measuring false accepts with no labels: an accepted caller is an impostor to every other enrolled speaker.

A sample of live calls is also scored against decoys: enrolled speakers whose voices are like the claimed one, but not
so like it as to be the same person. The share of decoys that would have been accepted is the false-accept rate on the
operator's own channel.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spkstream.engine.model import Member
from spkstream.engine.result import CheckReport
from spkstream.engine.voiceprint import DECOYS, Print, Voiceprint
from spkstream.engine.voices import Voices

_CALLS_A_SECOND, _BURST = 2.0, 200.0
_CALLS_A_SPEAKER, _CALLS_KEPT = 5, 2000
_LEAST_CALLS = 20
_CONFIDENCE = 1.645  # one-sided, 95 %
_MARGIN = 0.8
_DUPLICATE = 7.0
"""Two voiceprints are one person's if their normalised score is above this."""


def _wilson(rate: float, count: float) -> tuple[float, float]:
    spread = _CONFIDENCE**2 / count
    middle, half = rate + spread / 2, np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    return max(float(middle - half) / (1 + spread), 0.0), float(middle + half) / (1 + spread)


def _likeness(member: Member, a: Print, b: Print) -> float:
    """The cosine of two voiceprints, normalised by both."""
    x, y = a.values.astype(np.float32), b.values.astype(np.float32)
    raw = float(x @ y / np.sqrt((x @ x) * (y @ y) + 1))
    return float(member.normalised(np.array([[raw]]), a.moments[None], b.moments[None, None])[0, 0])


class SelfCheck:
    """It is safe to share between threads. Only `note` may be called from an audio loop; the rest use the store."""

    def __init__(self, voices: Voices, fused: Sequence[Member], target: float) -> None:
        self._voices, self._store, self._fused, self._target = voices, voices.store, [*fused], target
        self._noted: deque[tuple[str, list[float]]] = deque(maxlen=_CALLS_KEPT)
        self._lock = threading.Lock()
        self._allowance, self._counted_at = _BURST, time.monotonic()

    @property
    def _key(self) -> str:
        return f"{self._voices.model.id}:{self._voices.model.calibration(self._fused).version}"

    def calibrated(self) -> float:
        return self._voices.model.calibration(self._fused).impostors.threshold(self._target)

    def _allowed(self) -> bool:
        with self._lock:
            now = time.monotonic()
            self._allowance = min(self._allowance + (now - self._counted_at) * _CALLS_A_SECOND, _BURST)
            self._counted_at, allowed = now, self._allowance >= 1
            self._allowance -= allowed
            return allowed

    def with_decoys(self, claimed: Voiceprint) -> Voiceprint:
        """Add the more similar half of some speakers picked at random, unless enough calls are being checked."""
        searcher = self._voices.model.searcher
        if searcher is None or not self._allowed():
            return claimed
        own = claimed.prints[searcher.name]
        others = [
            (_likeness(searcher, own, other.prints[searcher.name]), other) for other in self._sample(claimed.name)
        ]
        ranked = sorted((item for item in others if item[0] < _DUPLICATE), key=lambda item: -item[0])
        return replace(claimed, decoys=tuple(other for _, other in ranked[: (len(ranked) + 1) // 2]))

    def _sample(self, but: str) -> list[Voiceprint]:
        """Other speakers, whose voiceprints are ready."""
        members = self._voices.members
        return [
            Voiceprint(name, revision, {m.name: Print.from_bytes(m, prints[m.name]) for m in members})
            for name, revision, prints in self._store.sample_prints(self._voices.model.id, 2 * DECOYS)
            if name != but and all(member.name in prints for member in members)
        ]

    def note(self, speaker: str, llrs: np.ndarray) -> None:
        self._noted.append((speaker, llrs.round(3).tolist()))

    def save(self) -> None:
        """Store the noted calls, and publish a new threshold if they call for one."""
        with self._lock:
            calls = [self._noted.popleft() for _ in range(len(self._noted))]
        if not calls:
            return
        self._store.add_checks(self._key, calls, a_speaker=_CALLS_A_SPEAKER, in_all=_CALLS_KEPT)
        checks = self._store.checks(self._key)
        report = self._report(checks)
        if report.interval is None or report.calls < _LEAST_CALLS:
            return
        wanted = max(
            float(np.quantile(np.concatenate(checks), 1 - _MARGIN * self._target, method="higher")) + 1e-3,
            report.calibrated,
        )
        too_loose = report.interval[0] > self._target
        too_tight = report.interval[1] < self._target / 2 and wanted < report.threshold
        if too_loose or too_tight:
            evidence = {"accept": wanted, "rate": report.rate, "trials": report.trials}
            self._store.publish_thresholds(f"{self._key}@{self._target:g}", evidence)

    def threshold(self) -> tuple[float, str]:
        """The accept threshold in force, which is never looser than the calibrated one, and its version."""
        name = f"{self._key}@{self._target:g}"
        number, published = self._store.thresholds(name) or (0, {"accept": -np.inf})
        return max(self.calibrated(), published["accept"]), f"{name.partition(':')[2]}.{number}"

    def report(self) -> CheckReport:
        return self._report(self._store.checks(self._key))

    def _report(self, checks: list[list[float]]) -> CheckReport:
        threshold, version = self.threshold()
        llrs = np.concatenate([[], *checks])
        rate = float(np.mean(llrs >= threshold)) if llrs.size else None
        # A call's decoys share its audio, so they count as half as many independent trials.
        interval = None if rate is None else _wilson(rate, llrs.size / 2)
        return CheckReport(len(checks), llrs.size, rate, interval, self._target, threshold, self.calibrated(), version)
