"""The impostors who do best with a phrase: those who say the very words of the enrolment, on the same line.

Words are cut from transcribed recordings. Speakers enrol on some takes of the words that most of them have, and call
with other takes, joined.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from spkstream.audio import RATE
from spkstream.audio.degrade import handset, line, to_floats, to_int16
from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.hearing import scores_of
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import WordsError
from spkstream.frontend.settings import HOP
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.speakers import Speaker, read_seconds, rng_for

_MOST_SPEAKERS, _MOST_IMPOSTORS, _SECONDS = 80, 12, 60
_VOCABULARY, _ENROLLED_TAKES, _JOINED, _PHRASES = 16, 2, 3, 8
_SHORTEST_FRAMES, _LEAD = 18, round(0.15 * RATE)
_SHARED_LINES = 4
_LEAST_IMPOSTOR_TRIALS = 500


class _Talker(NamedTuple):
    number: int
    gender: str
    takes: dict[str, list[np.ndarray]]


def fused_names(model: Model, name: str) -> list[str]:
    return [name, *(f"{name}.{part}" for part in cast(PromptedScorer, model.member(name).scorer).fused)]


def _cut(folder: Path, name: str, speakers: Sequence[tuple[int, Speaker]]) -> list[_Talker]:
    """Each take has the quiet from the start of its recording on either side."""
    model, talkers = Model(folder), []
    scorer, ear = cast(PromptedScorer, model.member(name).scorer), model.ear([model.member(name)])
    [(stream, hmm)] = [(key, found.hmm) for key, found in scorer.streams.items()]
    for number, speaker in speakers:
        talker, left = _Talker(number, speaker.gender, {}), _SECONDS * RATE
        for utterance in speaker.sessions[0]:
            with suppress(WordsError):
                graph = hmm.speller.sequence(words := scorer.words(utterance.text))
                heard = ear.recording(samples := read_seconds([utterance], _SECONDS))
                if path := hmm.align(hmm.rotate(heard.padded(stream)), graph):
                    spans = [heard.speech.frames[graph.labels[path.nodes] == place] for place in range(len(words))]
                    quiet = samples[: min(_LEAD, spans[0][0] * HOP)]
                    for word, frames in zip(words, spans, strict=True):
                        if frames.size >= _SHORTEST_FRAMES:
                            said = samples[max(frames[0] - 1, 0) * HOP : (frames[-1] + 3) * HOP]
                            talker.takes.setdefault(word, []).append(np.concatenate([quiet, said, quiet[::-1]]))
                if (left := left - samples.size) <= 0:
                    break
        talkers.append(talker)
    return talkers


def _shared_line(seed: int, number: int, samples: np.ndarray) -> np.ndarray:
    rng = rng_for(seed, "shared line", number)
    return line(to_int16(handset(to_floats(samples), rng)), rng)


def _play(folder: Path, name: str, seed: int, task: tuple[Sequence[_Talker], int]) -> np.ndarray:
    """The task has the number of the line that all share, or 0 for none."""
    (talkers, shared), model, rng = task, Model(folder), rng_for(seed, "same words")
    send: Callable[[np.ndarray], np.ndarray] = partial(_shared_line, seed, shared) if shared else np.asarray
    printer, names = Printer(model, members := model.members([name])), fused_names(model, name)
    repeated = Counter(word for talker in talkers for word, takes in talker.takes.items() if len(takes) > 1)
    enrolled, prints, rows = [], [], [np.zeros((0, 2 + len(names)))]
    for talker in talkers:
        own = {word: talker.takes[word] for word, _ in repeated.most_common(_VOCABULARY) if word in talker.takes}
        used = {word: min(max(len(takes) - 1, 1), _ENROLLED_TAKES) for word, takes in own.items()}
        spare = {word: takes[used[word] :] for word, takes in own.items() if len(takes) > 1}
        speech = (printer.ear.recording(send(take), word) for word in own for take in own[word][: used[word]])
        if len(spare) >= _JOINED and (spoken := [heard for heard in speech if heard.seconds]):
            enrolled.append(talker._replace(takes={word: spare.get(word, []) for word in own}))
            prints.append(Voiceprint("", 0, printer.prints(spoken)))
    scorer, numbers = TrialScorer(model, members, prints, 1 + _MOST_IMPOSTORS), np.array([t.number for t in enrolled])
    for place, (number, gender, takes) in enumerate(enrolled):
        for _ in range(_PHRASES):
            words = rng.permutation([word for word in takes if takes[word]])[:_JOINED].tolist()
            alike = [
                i for i, t in enumerate(enrolled) if i != place and t.gender == gender and t.takes.keys() >= {*words}
            ]
            claims = np.array([place, *rng.permutation(alike)[:_MOST_IMPOSTORS]], np.int64)
            heard = printer.ear.recording(send(np.concatenate([takes[w][rng.integers(len(takes[w]))] for w in words])))
            if heard.seconds >= members[0].scorer.least_speech:
                scores = scores_of(scorer.heard([heard], claims, " ".join(words)).scored)
                rows.append(
                    np.column_stack([*np.broadcast_arrays(numbers[claims], number), *(scores[n][0] for n in names)])
                )
    return np.concatenate(rows)


def rehearse_alike(
    model: Model, name: str, speakers: Sequence[Speaker], lined: bool, seed: int, pool: Pool
) -> list[np.ndarray]:
    """A table for each group of trials that has enough: as recorded and, if `lined`, on shared lines.

    A row has the claimed speaker, the caller, then the scores of `fused_names`. Speakers with one session and those
    with several are likely to come from different corpora, and play apart. A scorer with no HMM has no tables.
    """
    if not all(stream.recipe.hmm for stream in model.member(name).scorer.streams.values()):
        return []
    pieces = in_pieces([*enumerate(speakers[:_MOST_SPEAKERS])], 10)
    talkers = [t for piece in pool.map(partial(_cut, model.folder, name), pieces, "cutting words") for t in piece]
    corpora = [[t for t in talkers if (len(speakers[t.number].sessions) > 1) == several] for several in (False, True)]
    tasks = [(corpus, shared) for corpus in corpora if corpus for shared in range(1 + _SHARED_LINES * lined)]
    tables = pool.map(partial(_play, model.folder, name, seed), tasks, "playing the same words")
    return [table for table in tables if np.count_nonzero(table[:, 0] != table[:, 1]) >= _LEAST_IMPOSTOR_TRIALS]
