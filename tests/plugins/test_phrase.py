import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from spkstream import Engine
from spkstream.audio import RATE
from spkstream.errors import CallError, EnrolmentError, WordsError

TEXT = "4 0 7 7 1 9"
SILENCE = np.random.default_rng(0).normal(0, 30, 2 * RATE).astype(np.int16)


def outcome(result):
    return result.decision, result.reason


def play(call, samples, size=160):
    return [result for at in range(0, samples.size, size) for result in call.push(samples[at : at + size])]


def test_the_right_voice_with_the_right_words_is_accepted_with_all_its_scores(vowels, engine):
    result = engine.verify("ana", vowels.say(0, TEXT), sample_rate=RATE, text="407-719")

    assert (result.decision, result.text, result.final) == ("accept", TEXT, True)
    assert {f"phrase{part}" for part in ("", ".warped", ".warp", ".gain", ".sd-gain", ".si-gain")} <= {*result.scores}
    assert result.scores["phrase.gain"] == pytest.approx(
        result.scores["phrase.sd-gain"] - result.scores["phrase.si-gain"]
    )


@pytest.mark.parametrize("said", ["4 0 7 7 1 8", "5 0 7 7 1 9", "4 0 7 1 9", "0 4 7 7 1 9", "open"])
def test_a_recording_of_the_right_voice_saying_something_else_is_rejected_with_no_score(vowels, engine, said):
    result = engine.verify("ana", vowels.say(0, said), sample_rate=RATE, text=TEXT)
    assert (*outcome(result), result.llr, result.scores) == ("reject", "wrong words", None, {})


def test_other_voices_with_the_right_words_are_not_accepted(vowels, engine):
    results = [engine.verify("ana", vowels.say(speaker, TEXT), sample_rate=RATE, text=TEXT) for speaker in range(1, 6)]
    assert {result.decision for result in results} == {"reject"}
    assert any(result.llr is not None for result in results)


def test_a_phrase_needs_less_speech_than_a_free_call_and_silence_decides_nothing(vowels, engine):
    word = vowels.say(0, "open")
    assert engine.verify("ana", word, sample_rate=RATE, text="open").llr is not None
    assert engine.verify("ana", word, sample_rate=RATE).reason == "too little speech"
    assert outcome(engine.verify("ana", 0 * SILENCE, sample_rate=RATE, text=TEXT)) == ("undecided", "too little speech")


def test_a_live_call_is_decided_at_the_pause_after_a_second_try_whatever_its_packets(vowels, engine):
    slip, phrase = vowels.say(0, "4 0 8"), vowels.say(0, TEXT)
    audio, runs = np.concatenate([slip, SILENCE, phrase, SILENCE, slip]), []
    for size in 160, 777, audio.size:
        call = engine.stream("ana", text=TEXT)
        runs.append([*play(call, audio, size), call.finish()])

    first, second, final = runs[0]
    assert runs[0] == runs[1] == runs[2]
    assert [*map(outcome, runs[0])] == [("undecided", "wrong words"), ("accept", None), ("accept", None)]
    assert 0 < second.audio_seconds - (slip.size + SILENCE.size + phrase.size) / RATE < 1.3 and second.llr == final.llr
    assert first.audio_seconds < second.audio_seconds


def test_on_a_line_that_never_falls_silent_the_words_are_still_found(vowels, engine, monkeypatch):
    monkeypatch.setattr(vowels.model.prompted.scorer, "doubts", lambda rows, *_: (0, 0, max(len(rows) - 400, 0)))
    [result] = play(engine.stream("ana", text=TEXT), np.tile(vowels.say(0, TEXT), 4), RATE)
    assert 3 < result.speech_seconds <= 6 and result.llr is not None  # At the second look, hangover aside.


def test_a_caller_may_pause_after_every_digit(vowels, engine):
    assert engine.verify("ana", vowels.say(0, TEXT, pause=1.2), sample_rate=RATE, text=TEXT).decision == "accept"


def test_a_caller_who_never_says_the_words_is_turned_away_in_bounded_time(vowels, engine):
    call = engine.stream("ana", text=TEXT)
    updates = play(call, np.tile(vowels.say(0, "1 2 3 5 6 8"), 30), RATE)
    assert (*outcome(updates[-1]), updates[-1].final) == ("reject", "wrong words", False)


def test_only_audio_after_the_prompt_counts_and_each_prompt_must_be_earned(vowels, engine):
    phrase, call = np.concatenate([vowels.say(0, TEXT), SILENCE]), engine.stream()
    play(call, phrase)
    assert call.claim("ana", text=TEXT) == [] and play(call, SILENCE) == []
    assert play(call, phrase)[-1].decision == "accept"
    call.claim("ana", text="1 2 3")
    assert call.result is None and outcome(play(call, phrase)[-1]) == ("undecided", "wrong words")


def test_a_voice_that_was_rejected_gets_no_second_chance_from_a_new_prompt(vowels, engine):
    phrase, pipeline = vowels.say(0, TEXT), engine.pipeline()
    accepted = engine.verify("ana", phrase, sample_rate=RATE, text=TEXT)
    for earlier, expected in (
        (replace(accepted, decision="reject", llr=-9.0, text="1 2 3"), "reject"),
        (replace(accepted, decision="reject", reason="wrong words", llr=None, text="1 2 3"), "accept"),
    ):
        slot = pipeline.open(engine.voiceprint("ana"), resume=earlier, text=TEXT)
        pipeline.push(np.array([slot]), np.array([0, phrase.size]), phrase)
        assert pipeline.finish([slot])[0][1].decision == expected


def test_one_pipeline_serves_calls_with_and_without_a_text(vowels, engine):
    audio, texts, pipeline = (
        vowels.say(0, f"{TEXT} {TEXT}"),
        [None, f"{TEXT} {TEXT}", None, "1 " * 12],
        engine.pipeline(),
    )
    slots = np.array([pipeline.open(engine.voiceprint("ana", text), text=text) for text in texts])
    for at in range(0, audio.size, 800):
        packet = audio[at : at + 800]
        pipeline.push(slots, np.arange(5) * packet.size, np.tile(packet, 4))

    finals = [result for _, result in pipeline.finish(slots) if result.final]

    alone = [engine.verify("ana", audio, sample_rate=RATE, text=text) for text in texts]
    assert [(*outcome(r), r.llr) for r in finals] == [(*outcome(r), pytest.approx(r.llr, abs=1e-3)) for r in alone]
    assert [[*result.scores][:1] for result in finals] == [["supervector"], ["phrase"], ["supervector"], []]


def test_a_scorer_that_fails_never_accepts(vowels, engine, monkeypatch):
    monkeypatch.setattr(vowels.model.prompted.scorer, "said", lambda *_: 1 / 0)
    result = engine.verify("ana", vowels.say(0, TEXT), sample_rate=RATE, text=TEXT)
    assert outcome(result) == ("undecided", "scorer failed")


@pytest.mark.parametrize(("text", "message"), [("1 sesame", "'sesame'"), ("", "no words"), ("1" * 61, "at most 60")])
def test_a_text_that_cannot_be_checked_is_an_error(engine, text, message):
    with pytest.raises(WordsError, match=message):
        engine.stream("ana", text=text)


def test_enrolment_checks_its_words_and_needs_less_speech_with_them(vowels, engine):
    audio = vowels.say(1, text := "0 1 2 3 4 5 6 7 8 9")
    with pytest.raises(WordsError, match="'sesame'"):
        engine.enroll("bo", audio, sample_rate=RATE, text="sesame")
    with pytest.raises(EnrolmentError, match="too little speech"):
        engine.enroll("bo", audio, sample_rate=RATE)
    assert "others need 8 s" in engine.enroll("bo", audio, sample_rate=RATE, text=text, force=True).warnings[0]


@pytest.mark.parametrize("keep_speech", [True, False])
def test_a_speaker_enrolled_with_no_text_can_be_prompted(vowels, tmp_path, keep_speech):
    with Engine(tmp_path / "v.db", vowels.model, {"keep_speech": keep_speech, "scorers": ["phrase"]}) as engine:
        engine.warm()
        engine.enroll("ana", vowels.say(0, "0 1 2 3 4 5 6 7 8 9 " * 3, 7), sample_rate=RATE, force=True)
        prompts = [engine.prompt() for _ in range(3)]
        results = [engine.verify("ana", vowels.say(0, text), sample_rate=RATE, text=text) for text in prompts]
        with pytest.raises(CallError, match="needs the text"):
            engine.stream("ana")
    assert len({*prompts}) > 1 and all(len(text.split()) == 6 for text in prompts)
    assert "accept" in {result.decision for result in results}


def test_verify_takes_a_text(vowels, engine, cli, tmp_path):
    soundfile.write(path := tmp_path / "call.wav", vowels.say(0, TEXT), RATE)
    where = "--store", tmp_path / "voices.db", "--model", vowels.model.folder
    right, wrong, unknown = (
        cli("verify", "ana", path, "--json", "--text", text, *where) for text in (TEXT, "123456", "hm")
    )

    assert [done.returncode for done in (right, wrong, unknown)] == [0, 1, 2]
    assert json.loads(wrong.stdout)["reason"] == "wrong words" and "'hm'" in unknown.stderr
