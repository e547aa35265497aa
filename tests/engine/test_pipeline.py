"""Calls that share blocks and batches, against each call alone."""

from dataclasses import replace

import numpy as np
import pytest

from spkstream import Engine
from spkstream.compiled import offsets_of
from tests.voices import speech


@pytest.mark.parametrize("scorer", ["supervector", "gmm-ubm"])
def test_points_windows_and_ends_that_share_a_batch_give_what_each_call_gives_alone(store, model, scorer):
    def exact(result):
        return replace(result, llr=None, scores={}, matches=tuple(match.name for match in result.matches))

    def llrs(results):
        return [llr for result in results for llr in (result.llr or 0, *(match.llr for match in result.matches))]

    john, linda = np.resize(speech("john"), 50 * 8000), np.resize(speech("linda"), 20 * 8000)
    calls = [("john", john), ("john", np.r_[john[:64000], linda]), (None, linda[:50000]), ("linda", john[:3000])]
    calls += [("john", john[: 8000 * seconds + 123]) for seconds in range(1, 12)]
    with Engine(store, model, {"scorers": [scorer], "self_check": False}) as engine:
        engine.store.add_to_watchlist("linda", "fraud")
        pipeline = engine.pipeline(len(calls))
        left = {pipeline.open(name and engine.voiceprint(name)): audio for name, audio in calls}
        results = {slot: [] for slot in left}
        while left:
            packets, ending = [audio[:9000] for audio in left.values()], [s for s in left if left[s].size <= 9000]
            block = np.array([*left]), offsets_of([*map(len, packets)]), np.concatenate(packets)
            for slot, result in pipeline.push(*block, ending):
                results[slot].append(result)
            left = {slot: audio[9000:] for slot, audio in left.items() if slot not in ending}

        for (name, audio), together in zip(calls, results.values(), strict=True):
            alone = [*(call := engine.stream(name)).push(audio), call.finish()]
            assert [*map(exact, together)] == [*map(exact, alone)]
            assert llrs(together) == pytest.approx(llrs(alone), abs=2e-3)
    finals = [exact(found[-1]) for found in results.values()]
    assert (finals[0].points, finals[1].reason, finals[2].matches) == (5, "voice changed", ("linda",))
