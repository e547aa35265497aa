import numpy as np
import pytest

from spkstream.acoustic.nap import fit_nap
from spkstream.acoustic.packed import combine, pack, pack_queries, product
from spkstream.acoustic.sketch import sketch


@pytest.mark.parametrize(("rows", "queries", "size"), [(1, 1, 3), (7, 11, 100), (8, 2, 20001), (0, 3, 40)])
def test_integer_products_are_numpys_and_the_same_in_any_batch(rows, queries, size):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, size)), rng.normal(size=(queries, size))
    matrix, packed = pack(a), pack_queries(b)

    found = product(matrix, packed)

    np.testing.assert_allclose(found, b @ a.T, atol=0.05 * np.sqrt(size))
    for query in range(queries):
        np.testing.assert_array_equal(product(matrix, packed.take(slice(query, query + 1)))[0], found[query])
    np.testing.assert_array_equal(product(matrix, packed, np.tile(np.arange(rows), (queries, 1))), found)
    np.testing.assert_allclose(combine(matrix, np.ones(rows)), matrix.unpack().sum(axis=0), atol=1e-4)


def test_the_largest_sum_does_not_overflow():
    ones = np.ones((2, 100_000))

    np.testing.assert_allclose(product(pack(ones), pack_queries(ones)), 100_000, rtol=1e-5)


def test_nap_levels_the_largest_variances_and_leaves_the_rest():
    rng = np.random.default_rng(0)
    basis, deviations = np.linalg.qr(rng.normal(size=(200, 200)))[0], np.r_[20, 10, 5, np.ones(197)]
    rows = (rng.normal(size=(4000, 200)) * deviations @ basis.T).astype(np.float32)

    nap = fit_nap(lambda: np.array_split(rows, 5), 3, rng)

    projected = np.stack([nap.apply(row) for row in rows])
    np.testing.assert_allclose((projected @ basis).std(axis=0), np.minimum(deviations, 5), rtol=0.06)
    np.testing.assert_allclose(nap.lengths(rows), np.linalg.norm(projected, axis=1), rtol=0.02)


def test_sketches_estimate_small_cosines():
    rng, wanted = np.random.default_rng(0), np.repeat([-0.2, 0, 0.1, 0.3], 25)
    query = rng.normal(size=20000)
    vectors = wanted[:, None] * query + np.sqrt(1 - wanted[:, None] ** 2) * rng.normal(size=(100, 20000))

    differing = np.bitwise_count(np.stack([sketch(vector) for vector in vectors]) ^ sketch(query)).sum(axis=1)
    found = np.cos(np.pi * differing / 4096)

    assert abs((found - wanted).mean()) < 0.01
    assert (found - wanted).std() < 1.3 * np.pi / 2 / np.sqrt(4096)
