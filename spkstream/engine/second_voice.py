"""Telling whether one recording holds two voices."""

import numpy as np

from spkstream.acoustic import adapt
from spkstream.engine.contracts import Evidence
from spkstream.engine.model import Member
from spkstream.engine.streams import Heard

_WINDOW = 100
_LEAST_WINDOWS = 4
"""In each of the two parts."""
_MOST_WINDOWS = 100
_ROUNDS = 4


def _two_groups(products: np.ndarray) -> np.ndarray:
    """Given vectors' inner products, sort them into the two groups that differ most, and mark the larger."""
    count, likeness = len(products), products.astype(np.float64)
    np.fill_diagonal(likeness, np.nan)  # A window's likeness to itself says nothing.
    means = np.nanmean(likeness, axis=0)
    likeness = np.nan_to_num(likeness - means - means[:, None] + means.mean())
    leaning = np.linalg.eigh(likeness)[1][:, -1]
    for _ in range(_ROUNDS):
        below = np.clip(np.count_nonzero(leaning < 0), _LEAST_WINDOWS, count - _LEAST_WINDOWS)
        group = np.argsort(np.argsort(leaning)) >= below
        leaning = likeness[:, group].mean(axis=1) - likeness[:, ~group].mean(axis=1)
    return group == (2 * group.sum() >= count)


def split_voices(heard: Heard, member: Member) -> tuple[Heard, Heard] | None:
    """Cut the speech into short windows, and part them into the two most different voices. The larger comes first."""
    frames = heard.speech.frames.size
    count = min(frames // _WINDOW, _MOST_WINDOWS)
    if count < 2 * _LEAST_WINDOWS:
        return None
    edges, statistics = np.arange(count + 1) * frames // count, {}
    for name, stream in member.scorer.streams.items():
        rows = np.zeros((count, adapt.row_size(stream.ubm)), np.float32)
        heard.accumulate(name, adapt.Runs(edges[:-1], edges[1:], np.arange(count)), rows)
        statistics[name] = adapt.unflatten(stream.ubm, rows)
    larger = np.repeat(_two_groups(member.scorer.likeness(Evidence(np.diff(edges), statistics))), np.diff(edges))
    return heard.part(larger), heard.part(~larger)
