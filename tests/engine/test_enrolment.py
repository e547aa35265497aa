import re
import shutil

import numpy as np
import pytest

from spkstream import Engine
from spkstream.engine.index import open_index
from spkstream.engine.model import Model
from spkstream.engine.model_files import write_description
from spkstream.engine.printer import Printer
from spkstream.errors import CallError, EnrolmentError, ModelError
from spkstream.store.keys import create_key
from tests.voices import seconds, speech


def test_too_little_speech_is_refused_with_how_much_more_is_needed(engine):
    with pytest.raises(EnrolmentError) as refusal:
        engine.enroll("cori", seconds(speech("cori"), 0, 4), sample_rate=8000)

    heard, needed, more = map(float, re.findall(r"([\d.]+) s", str(refusal.value)))
    assert 2 < heard < 4
    assert heard + more == pytest.approx(needed, abs=0.11)
    assert not engine.store.has("cori")


def test_adding_gives_what_enrolling_at_once_gives(engine):
    halves = np.array_split(speech("cori", "enrol"), 2)
    at_once = engine.enroll("at once", *halves, sample_rate=8000)
    engine.enroll("in turn", halves[0], sample_rate=8000)

    added = engine.enroll("in turn", halves[1], sample_rate=8000)

    assert added.added_seconds < added.speech_seconds == at_once.speech_seconds
    first, second = (engine.verify(name, speech("cori"), sample_rate=8000).llr for name in ("at once", "in turn"))
    assert first == second


def test_another_person_is_not_added_unless_forced(engine):
    before = engine.store.speaker("linda")

    with pytest.raises(EnrolmentError, match="another person"):
        engine.enroll("linda", speech("john"), sample_rate=8000)

    assert engine.store.speaker("linda") == before
    assert engine.enroll("linda", speech("john"), sample_rate=8000, force=True).speech_seconds > before.speech_seconds


@pytest.mark.parametrize("other", ["john", "cori"])
@pytest.mark.parametrize("turn", [6, 9])
def test_a_conversation_is_not_enrolled(engine, other, turn):
    turns = [seconds(speech(voice), start, start + turn) for start in range(0, 18, turn) for voice in ("linda", other)]

    with pytest.raises(EnrolmentError, match="two voices"):
        engine.enroll("both", np.concatenate(turns), sample_rate=8000)


def test_a_voice_that_is_already_known_brings_a_warning(engine):
    engine.store.add_to_watchlist("john", "fraud")

    alias, listed, new = (engine.enroll(f"new {v}", speech(v), sample_rate=8000) for v in ("linda", "john", "cori"))

    assert [(m.name, m.watchlist) for m in alias.matches + listed.matches] == [("linda", None), ("john", "fraud")]
    assert "already enrolled as 'linda'" in alias.warnings[0]
    assert "watchlist 'fraud'" in listed.warnings[0]
    assert new.warnings == ()


def test_silence_is_not_stored_and_a_long_recording_is_cut(engine):
    quiet = np.zeros(120 * 8000, np.int16)
    engine.enroll("sparse", np.concatenate([quiet, speech("cori"), quiet]), sample_rate=8000)
    long = engine.enroll("long", np.tile(speech("cori"), 20), sample_rate=8000)

    assert engine.store.recordings("sparse")[0].samples.size <= speech("cori").size + 4 * 8000
    assert engine.store.recordings("long")[0].samples.size == 300 * 8000
    assert "only 300 s" in long.warnings[0]


@pytest.fixture
def other_model(model, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "model")
    scorers = model.recipe.scorers | {"supervector": model.recipe.scorers["supervector"] | {"copies": 0}}
    recipe = model.recipe.model_copy(update={"scorers": scorers})
    write_description(folder, model.description.model_copy(update={"recipe": recipe}))
    return Model(folder)


def test_a_new_model_rebuilds_voiceprints_from_the_stored_speech(store, other_model):
    with Engine(store, other_model) as engine:
        assert engine.store.prints("linda", other_model.id) == {}
        rebuilt = engine.verify("linda", speech("linda"), sample_rate=8000)
        engine.enroll("afresh", speech("linda", "enrol"), sample_rate=8000)

        assert rebuilt.llr == engine.verify("afresh", speech("linda"), sample_rate=8000).llr
        assert "supervector" in engine.store.prints("linda", other_model.id)


def test_without_its_speech_a_voiceprint_serves_only_its_own_model(store, model, other_model):
    with Engine(store, model, {"keep_speech": False}) as engine:
        engine.enroll("cori", speech("cori", "enrol"), sample_rate=8000)
        assert engine.store.recordings("cori")[0].samples is None
        with pytest.raises(EnrolmentError, match="not kept"):
            engine.enroll("cori", speech("cori"), sample_rate=8000)
    with Engine(store, model, {"scorers": ["gmm-ubm"]}) as engine:
        assert engine.verify("cori", speech("cori"), sample_rate=8000).decision == "accept"
    with Engine(store, other_model) as engine:
        with pytest.raises(ModelError, match="'cori' was enrolled with another model"):
            engine.verify("cori", speech("cori"), sample_rate=8000)
        assert engine.enroll("someone else", speech("john", speed=0.8), sample_rate=8000).speech_seconds > 8


def test_a_live_call_adds_to_a_speaker_only_while_accepted_as_them(engine):
    call = engine.stream("linda")
    call.push(speech("linda"))

    for name, standing in ("john", call.result), ("linda", None):
        with pytest.raises(CallError, match="accepted"):
            engine.enroll_call(name, call.recent_audio(), standing)

    engine.enroll_call("linda", call.recent_audio(), call.result)
    assert engine.store.speaker("linda").recordings == 2


def test_an_enrolment_and_every_kind_of_decision_are_audited(engine):
    start = engine.store.audit(1)[0].number
    engine.enroll("cori", speech("cori", "enrol"), sample_rate=8000, consent="form 12", actor="clerk")
    verified = engine.verify("cori", speech("john"), sample_rate=8000, attempt=True)
    engine.verify("cori", speech("john"), sample_rate=8000, audit=False)
    engine.identify(speech("john"), sample_rate=8000)
    engine.stream("linda", call_id="never finished").push(speech("linda"))
    (call := engine.stream("john")).push(speech("john"))
    call.finish()

    entries = engine.store.audit(after=start)
    assert [(entry.decision or entry.action, entry.speaker) for entry in entries] == [
        *[("enroll", "cori"), ("consent", "cori"), ("reject", "cori")],
        *[("accept", None), ("match", "john"), ("accept", "linda"), ("accept", "john")],
    ]
    assert (entries[0].actor, entries[2].detail["llr"], entries[5].call) == ("clerk", verified.llr, "never finished")
    assert engine.store.failed_attempts(["cori"], 0) == {"cori": 1}


def test_an_encrypted_store_decides_the_same_and_its_index_shows_no_voiceprint(engine, store, model, tmp_path):
    def indexes():
        return b"".join(path.read_bytes() for path in engine.store.index_folder.iterdir())

    expected, values = (
        engine.identify(speech("john"), sample_rate=8000),
        engine.voiceprint("john").prints["supervector"].values,
    )
    assert values[:64].tobytes() in indexes()
    create_key(key := tmp_path / "key")
    engine.store.encrypt(key)

    with Engine(store, model, store_key=key) as encrypted:
        assert encrypted.identify(speech("john"), sample_rate=8000) == expected
    assert len(indexes()) > 2 * values.size
    assert values[:64].tobytes() not in indexes()
    assert b"linda" not in indexes()


def test_a_search_in_hand_stops_matching_a_deleted_speaker(engine, model):
    printer = Printer(model, model.members())
    query = printer.as_test([printer.ear.recording(speech("john"))]).scored["supervector"]
    index = open_index(engine.store, model.id, model.searcher, None, engine.voiceprint)

    engine.delete("john")

    assert [name for name, _ in index.search(query, 2)] == ["linda"]
