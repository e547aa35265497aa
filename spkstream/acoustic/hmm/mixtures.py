"""The Gaussians of an HMM's states on one stream of features, and their adaptation to a speaker."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from spkstream.acoustic.hmm.adaptation import RegressionTree, adapted_shifts
from spkstream.acoustic.hmm.codebooks import Codebooks
from spkstream.compiled import offsets_of
from spkstream.simd import LANES, padded

NAMES = "means", "variances", "weights", "books", "occupancies"


class Mixtures:
    """Made from arrays with the `NAMES`. `pause` has the states of silence."""

    def __init__(self, arrays: Mapping[str, np.ndarray], pause: np.ndarray) -> None:
        self.arrays = arrays
        means, variances, weights, books, occupancies = map(arrays.__getitem__, NAMES)
        count, _, self.dimension = means.shape
        self.width, self.row_size = padded(self.dimension + 1), count * (self.dimension + 1) * LANES
        shapes = {"variances": means.shape, "weights": (books.size, LANES), "occupancies": (count, LANES)}
        shapes |= {"means": (count, LANES, self.dimension)}
        if wrong := [name for name, shape in shapes.items() if arrays[name].shape != shape]:
            raise ValueError(f"the HMM's {wrong[0]} have the wrong shape")
        if min(variances.min(), weights.min()) <= 0 or occupancies.min() < 0:
            raise ValueError("a variance or a probability of the HMM is out of range")
        if books.min() < 0 or books.max() >= count:
            raise ValueError("the HMM names a codebook that it does not have")
        self.codebooks, self.silent = (
            Codebooks.of(means, variances, weights, books),
            np.isin(range(count), books[pause]),
        )
        """Which codebooks are silence's."""
        self._spoken = np.repeat(~self.silent, LANES)[:, None]

    @cached_property
    def regression_tree(self) -> RegressionTree:
        means, variances = (
            self.arrays[name].reshape(-1, self.dimension).astype(float) for name in ("means", "variances")
        )
        return RegressionTree(means, np.sqrt(variances), self.arrays["occupancies"].ravel())

    def shifts(self, statistics: np.ndarray, method: str, relevance: float, shrink: float = 0) -> np.ndarray:
        """(gaussians, dimension). Silence is not adapted: it is the room's, not the voice's.

        With `shrink`, a Gaussian's shift is divided by sqrt(1 + shrink * its squared length over the mean of those), so
        that no few sounds decide.
        """
        found = self.codebooks.by_gaussian(statistics) * self._spoken
        shifts = adapted_shifts(self.regression_tree, found, method, relevance) * self._spoken
        squares = (shifts**2).sum(axis=1, keepdims=True)
        return shifts / np.sqrt(1 + shrink * squares / (squares[self._spoken].mean() + 1e-12))

    def speaker(self, statistics: np.ndarray, method: str, relevance: float) -> np.ndarray:
        """The row of the speaker who has these statistics."""
        return self.codebooks.speaker(self.shifts(statistics, method, relevance))


def side_by_side(streams: Sequence[Mixtures]) -> Codebooks:
    """For `rescore`: the same states on several streams of one dimension. A row is the streams' rows, joined."""
    firsts = offsets_of([len(stream.silent) for stream in streams])
    moved = (s.codebooks._replace(books=s.codebooks.books + first) for s, first in zip(streams, firsts, strict=False))
    return Codebooks(*map(np.concatenate, zip(*moved, strict=True)))
