"""How a speaker says the words that they enrolled on: for each state, where the perceptron placed their own sounds.

A word said alone is often far from the phones that read speech teaches, but near the same speaker's other takes of it.
"""

from collections.abc import Iterable

import numpy as np

from spkstream.acoustic.hmm.perceptron import PLACE_SIZE, STEP, Perceptron, Sounds, unit

_MOST_STATES = 192
SIZE = _MOST_STATES * (1 + PLACE_SIZE)
"""Templates are the states' numbers, rising, and then their places."""
_NUMBER_UNIT = 2.0**-13
"""Keeps a number exact, and below one, which marks a row that is not used."""
_PRIOR_FRAMES = 2
_SILENCE_BONUS = 0.1
"""Silence is many sounds, and none of them lies very near their mean."""
_FLOOR = -4.0
"""Under a log posterior, since the network is too sure of itself on speech of a kind that it has not heard."""


def templates_of(perceptron: Perceptron, takes: Iterable[tuple[Sounds, np.ndarray, float]]) -> np.ndarray:
    """From takes with their frames' states and their weights. The states with the most frames are kept."""
    sums, counts = _PRIOR_FRAMES * perceptron.usual, np.zeros(len(perceptron.usual))
    for sounds, states, weight in takes:
        np.add.at(sums, states, weight * sounds.places[np.arange(states.size) // STEP])
        counts += weight * np.bincount(states, minlength=counts.size)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_STATES)])
    numbers, places = np.ones(_MOST_STATES), np.zeros((_MOST_STATES, PLACE_SIZE))
    numbers[: kept.size], places[: kept.size] = kept * _NUMBER_UNIT, unit(sums[kept])
    return np.concatenate([numbers, places.ravel()], dtype=np.float32)


def likeness(perceptron: Perceptron, sounds: Sounds, states: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """(steps, states): the cosine with the speaker's own place for each state or, if they have none, the usual one."""
    numbers, places, wanted = templates[:_MOST_STATES], perceptron.usual[states], states * _NUMBER_UNIT
    rows = numbers[:-1].searchsorted(wanted)
    is_own = numbers[rows] == wanted
    places[is_own] = templates[_MOST_STATES:].reshape(-1, PLACE_SIZE)[rows[is_own]]
    return sounds.places @ places.T + np.float32(_SILENCE_BONUS) * (perceptron.classes[states] == 0)


def floored(perceptron: Perceptron, sounds: Sounds, states: np.ndarray) -> np.ndarray:
    """(steps, states): the log posteriors of the states' classes."""
    return np.maximum(sounds.posteriors, _FLOOR).take(perceptron.classes[states], axis=1)
