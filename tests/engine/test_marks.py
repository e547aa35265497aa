import numpy as np

from spkstream.engine.marks import mark_rows, rows_since


def test_marks_round_as_float16_does_and_are_taken_off_only_for_windows():
    rng = np.random.default_rng(0)
    rows = (rng.choice([-1, 1], (3, 5001)) * np.exp(rng.uniform(-9, 11, (3, 5001)))).astype(np.float32)
    rows[2, :5] = 0, 1e-6, 2049, 2051, 1e6
    marks, expected = np.zeros(rows.shape, np.uint16), np.minimum(rows[2], 65504).astype(np.float16)
    expected[1] = 0

    mark_rows(rows, np.array([2]), marks)
    found = rows_since(rows, np.array([2, 2, 0]), marks, np.array([True, False, True]))

    assert np.array_equal(marks[2].view(np.float16), expected)
    assert np.array_equal(found, [rows[2] - expected, rows[2], rows[0]])
