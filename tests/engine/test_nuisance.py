from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from spkstream.lab.spill import Spill
from spkstream.plugin import fit_nuisance

SIZE = 200


@pytest.mark.parametrize("channels", [0, 50])
def test_what_a_channel_does_to_every_voice_is_shrunk_though_no_voice_shows_it_alone(tmp_path, channels):
    rng, (codec, words, voice) = np.random.default_rng(0), np.eye(SIZE)[:3]

    def heard(vectors):
        return [SimpleNamespace(statistics=lambda _, row=row: row) for row in vectors]

    def speech(count):
        return 0.1 * rng.standard_normal((count, SIZE)) + rng.standard_normal((count, 1)) * words + 5

    with ExitStack() as stack:
        corpus = SimpleNamespace(
            rng=rng,
            spill=lambda: stack.enter_context(closing(Spill(tmp_path))),
            voices=lambda _: (heard(speech(8) + rng.standard_normal() * voice) for _ in range(100)),
            channels=lambda _: ((heard(s := speech(4)), heard(s + codec)) for _ in range(channels)),
        )
        mean, nap = fit_nuisance(corpus, "test", ["a"], lambda _, rows: rows, 5)["a"]

    assert mean == pytest.approx(np.full(SIZE, 5), abs=0.3)
    kept = [np.linalg.norm(nap.apply(direction)) for direction in (codec, words, voice)]
    assert kept == pytest.approx([0.1 if channels else 1, 0.15, 1], abs=0.06)
