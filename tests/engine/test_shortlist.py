import numpy as np
import pytest

from spkstream.acoustic.sketch import BITS, WORDS
from spkstream.engine.shortlist import Sketches, shortlists


@pytest.mark.parametrize("size", [1, 2, 26, 300])
def test_shortlists_are_the_best_by_brute_force(size):
    rng = np.random.default_rng(size)

    def sketches(count):
        table = rng.integers(2**64, size=(2 * count, WORDS + 18), dtype=np.uint64)
        return Sketches(
            table, rng.permutation(2 * count)[:count], *rng.uniform([[1], [1], [0]], 2, (3, count)).astype("f4")
        )

    voices, calls = sketches(300), sketches(5)
    voices.table[voices.rows[:2]] = calls.table[calls.rows[0]], ~calls.table[calls.rows[0]]
    bits = (calls.table[calls.rows, None] ^ voices.table[voices.rows])[..., :WORDS]
    cosines = np.pi * (0.5 - np.unpackbits(bits.copy().view(np.uint8), axis=2).sum(axis=2) / BITS)
    scores = (
        cosines * np.outer(calls.lengths, voices.lengths) * (calls.weights[:, None] + voices.weights) - voices.offsets
    )

    assert np.array_equal(np.sort(shortlists(voices, calls, size)), np.sort(np.argsort(-scores)[:, :size]))
