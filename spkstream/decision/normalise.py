"""Score normalisation against a fixed cohort, so that a score does not depend on who else is enrolled.

A recording's moments are the mean and deviation of its scores on the cohort. Its channel's place may follow them: see
`spkstream.engine.channels`.
"""

from typing import Literal

import numpy as np

Method = Literal["none", "t-norm", "as-norm"]
CHANNEL_SIZE = 56
"""A multiple of 8, so that the rows of a search index stay whole vectors."""
MOMENTS_SIZE = 2 + CHANNEL_SIZE


def cohort_moments(scores: np.ndarray, method: Method, nearest: int) -> np.ndarray:
    """The mean and deviation of each row of cohort scores: (rows, 2). Adaptive S-norm takes only the `nearest`."""
    if method == "none" or scores.shape[1] < 2:
        return np.tile(np.array([0, 1], np.float32), (len(scores), 1))
    if method == "as-norm" and nearest < scores.shape[1]:
        scores = np.partition(scores, -nearest, axis=1)[:, -nearest:]
    return np.stack([scores.mean(axis=1), scores.std(axis=1) + np.float32(1e-9)], axis=1)


def normalise(raw: np.ndarray, method: Method, test: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
    """Normalise (tests, n) raw scores by the tests' (tests, size) moments and the speakers' (tests, n, size)."""
    scores = (raw - test[:, :1]) / test[:, 1:2]
    if method == "as-norm":
        scores = (scores + (raw - enrolled[..., 0]) / enrolled[..., 1]) / 2
    return scores


def widened(moments: np.ndarray) -> np.ndarray:
    """One recording's moments as a voiceprint keeps them: with an ordinary channel, if they have none."""
    return np.pad(moments.astype(np.float32), (0, MOMENTS_SIZE - moments.size))
