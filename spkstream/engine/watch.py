"""Matching a call against lists of voices."""

from collections.abc import Mapping

import numpy as np

from spkstream.decision.calibration import Calibration, rate_per_voice
from spkstream.engine.hearing import Scored
from spkstream.engine.index import Index
from spkstream.engine.result import Match

MOST_MATCHES = 5


class Watch:
    """Some lists, by name, with one threshold that allows for their combined length. The name None is every speaker."""

    def __init__(
        self, scorer: str, calibration: Calibration, indexes: Mapping[str | None, Index], false_alarm_rate: float
    ) -> None:
        self.scorer, self._calibration, self._indexes = scorer, calibration, indexes
        self.voices = sum(map(len, indexes.values()))
        rate = rate_per_voice(false_alarm_rate, self.voices)
        self.threshold = calibration.impostors.threshold(rate)
        self.fitted = calibration.impostors.is_fitted(rate)
        """Whether the threshold comes from a fitted tail, the lists being longer than calibration could measure."""

    def matches(self, scored: Scored, seconds: float, top: int = MOST_MATCHES) -> list[Match]:
        """One call's matches above the threshold, best first."""
        return self.matches_of_each(scored, np.array([seconds]), top)[0]

    def matches_of_each(self, scored: Scored, seconds: np.ndarray, top: int = MOST_MATCHES) -> list[list[Match]]:
        """The same for many calls at once."""
        found: list[list[Match]] = [[] for _ in seconds]
        for watchlist, index in self._indexes.items():
            names, scores = index.search_each(scored, top)
            llrs = self._calibration.llr({self.scorer: scores}, seconds)
            for call, rank in np.argwhere(llrs >= self.threshold).tolist():
                found[call].append(Match(names[call][rank], float(llrs[call, rank]), watchlist))
        return [sorted(matches, key=lambda match: -match.llr)[:top] for matches in found]
