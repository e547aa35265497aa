import numpy as np
import pytest

from spkstream.engine.calls import WINDOW_FRAMES
from spkstream.engine.contracts import Evidence
from spkstream.engine.trials import Test as Call
from spkstream.engine.trials import TrialScorer
from tests.voices import seconds, speech


def test_an_echo_is_the_cosine_of_a_window_with_the_first_six_seconds(model):
    [member], audio = model.members(), np.concatenate([seconds(speech("john"), 0, 14), seconds(speech("cori"), 0, 12)])
    scorer, heard = TrialScorer(model, [member], [], 0), model.ear([member]).recording(audio)
    edges = range(2 * WINDOW_FRAMES, heard.speech.frames.size + 1, WINDOW_FRAMES)
    parts = [heard.part(slice(start, stop)) for start, stop in zip([0, *edges], edges, strict=False)]
    statistics = {name: np.stack([part.statistics(name) for part in parts]) for name in member.scorer.streams}
    cosines = member.scorer.likeness(Evidence(np.ones(len(parts)), statistics))[0, 1:]

    for _ in range(2):  # The second call must not meet the first one's memory.
        played = scorer.along(Call([audio], np.zeros(0, int)), window=WINDOW_FRAMES)
        echoes = [outcome.scored[member.name].echoes[0] for _, outcome in played]

        assert echoes == pytest.approx([np.nan, np.nan, *cosines], abs=2e-3, nan_ok=True)
    assert echoes[-1] < echoes[2] / 3
