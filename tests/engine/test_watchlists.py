import numpy as np
import pytest

from spkstream import Engine
from spkstream.engine import index_files
from spkstream.engine.index import open_index
from spkstream.engine.printer import Printer
from spkstream.errors import UnknownSpeakerError
from spkstream.store import Recording
from tests.voices import speech


def names(result):
    return [(match.name, match.watchlist) for match in result.matches]


def test_identify_gives_the_best_matches_or_nobody(engine):
    found, nobody = (engine.identify(speech(voice), sample_rate=8000) for voice in ("john", "cori"))

    assert (names(found.result), found.voices) == ([("john", None)], 2)
    assert found.result.llr == pytest.approx(engine.verify("john", speech("john"), sample_rate=8000).llr, abs=1e-4)
    assert (nobody.result.decision, nobody.result.matches) == ("reject", ())
    assert engine.identify(np.zeros(8000, np.int16), sample_rate=8000).result.reason == "too little speech"
    with pytest.raises(UnknownSpeakerError, match="no watchlist"):
        engine.identify(speech("john"), watchlist="absent", sample_rate=8000)


@pytest.mark.parametrize("scorers", [None, ["gmm-ubm"]])
def test_every_call_is_checked_against_the_watchlists(store, model, scorers):
    with Engine(store, model, {"scorers": scorers}) as engine:
        engine.store.add_to_watchlist("john", "fraud")
        unclaimed = engine.stream()
        updates = unclaimed.push(speech("john"))

        assert names(updates[1]) == names(unclaimed.finish()) == [("john", "fraud")]
        assert names(engine.verify("linda", speech("john"), sample_rate=8000)) == [("john", "fraud")]
        assert names(engine.verify("linda", speech("linda"), sample_rate=8000)) == []


def test_the_index_follows_the_store(engine):
    def listed():
        return names(engine.verify("linda", speech("cori"), sample_rate=8000))

    engine.enroll("mallory", speech("john"), sample_rate=8000, watchlist="fraud")
    assert listed() == []
    engine.store.delete("mallory")
    assert not any(engine.store.index_folder.iterdir())
    engine.enroll("mallory", speech("cori", "enrol"), sample_rate=8000, watchlist="fraud")
    assert listed() == [("mallory", "fraud")]
    engine.enroll("mallory", speech("cori"), sample_rate=8000)
    assert listed() == [("mallory", "fraud")]
    assert engine.identify(speech("cori"), sample_rate=8000).voices == 3
    engine.store.remove_from_watchlist("mallory", "fraud")
    assert listed() == []


def test_a_cut_off_index_is_rebuilt(engine):
    expected = engine.identify(speech("john"), sample_rate=8000)
    for path in engine.store.index_folder.glob("*.rows"):
        path.write_bytes(path.read_bytes()[:-1000])

    assert engine.identify(speech("john"), sample_rate=8000) == expected


def test_the_shortlist_finds_what_an_exhaustive_search_finds(engine, model):
    john, rng = engine.voiceprint("john").prints["supervector"], np.random.default_rng(0)
    for number in range(150):  # Voices that share more and more of john's voiceprint.
        shared = rng.random(john.values.size) < 0.75 * (number / 150) ** 6
        values = np.where(shared, john.values, rng.permutation(john.values))
        prints = {"supervector": john._replace(values=values).to_bytes()}
        engine.store.enrol(f"voice {number}", [Recording(None, 10)], model.id, prints, expected_revision=None)
    printer = Printer(model, model.members())
    query = printer.as_test([printer.ear.recording(speech("john"))]).scored["supervector"]

    index = open_index(engine.store, model.id, model.searcher, None, engine.voiceprint)

    assert len(index) == 152
    assert index.search(query, 3) == index.search(query, 3, exhaustive=True)
    assert index.search(query, 3)[0][0] == "john"


def test_rows_that_are_read_score_as_those_that_are_mapped_and_a_deleted_voice_goes_from_both(
    engine, model, monkeypatch
):
    printer = Printer(model, model.members())
    query = printer.as_test([printer.ear.recording(speech("john"))]).scored["supervector"]
    mapped = open_index(engine.store, model.id, model.searcher, None, engine.voiceprint)
    monkeypatch.setattr(index_files, "_MOST_MAPPED_BYTES", 0)
    monkeypatch.setattr(index_files, "_ROWS_AT_ONCE", 1)
    read = open_index(engine.store, model.id, model.searcher, None, engine.voiceprint)

    john, linda = mapped.search(query, 3)
    assert (john[0], read.search(query, 3)) == ("john", [john, linda])
    engine.delete("john")
    assert mapped.search(query, 3) == read.search(query, 3) == [linda]
