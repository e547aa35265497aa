import numpy as np

from spkstream.acoustic.packed import from_nibbles, pack, pack_queries, product, to_nibbles


def test_four_bits_keep_the_inner_products_of_long_vectors():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((6, 20_000)) * rng.uniform(0.1, 10, (6, 1))
    rows[5] = 0
    queries = rows[:5] / rows[:5].std(axis=1, keepdims=True) + rng.standard_normal((5, 20_000))

    small = to_nibbles(pack(rows))

    assert small.values.nbytes == rows.size // 2
    found, scale = product(from_nibbles(small), pack_queries(queries)), 20_000 * rows.std(axis=1) + 1e-9
    np.testing.assert_allclose(found / scale, queries @ rows.T / scale, atol=0.01)
