"""A small time-delay network, for all speakers, that names the part of a phone at a frame from the 0.5 s around it.

Its classes are the roots of the tree of states, with the three of silence as one. Its last hidden layer, whitened,
places a sound so that noise and the line move it little; `templates` compares those places.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

STEP = 3
"""It is run on one frame in this many."""
PLACE_SIZE = 96
_DELAYS = 1, 1, 2, 3
"""Each hidden layer hears the one below now, and this many steps before and after."""
_HIDDEN = 112
_STRETCHES, _STRETCH_STEPS, _LEAST_BATCHES, _ROUNDS, _WHITENING_BATCHES = 24, 32, 100, 20, 80
_LOG_STRIDES = math.log(1.8), math.log(3.6)
"""Training steps by this many frames, since words said alone are much slower than read speech."""
_RATE, _WARM_UP, _DECAY = 3e-3, 100, 0.05


class Sounds(NamedTuple):
    """A row for each `STEP` of some frames."""

    posteriors: np.ndarray
    """Every class's log posterior, less the likeliest one's."""
    places: np.ndarray
    """Of unit length."""


def steps_of(features: np.ndarray) -> np.ndarray:
    """The frame that stands for each `STEP`."""
    return features.take(np.arange(STEP // 2, len(features) + STEP // 2, STEP), axis=0, mode="clip")


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(1e-12))[:, None]


def _spliced(rows: np.ndarray, delay: int) -> np.ndarray:
    wide = np.zeros((len(rows), 3, rows.shape[1]), rows.dtype)
    wide[delay:, 0], wide[:, 1], wide[:-delay, 2] = rows[:-delay], rows, rows[delay:]
    return wide.reshape(len(rows), -1)


def _affine(rows: np.ndarray, layer: np.ndarray) -> np.ndarray:
    out = rows @ layer[:-1]
    out += layer[-1]
    return out


def hidden(layers: Sequence[np.ndarray], rows: np.ndarray, trace: list | None = None) -> np.ndarray:
    """The last hidden layer. All but the first add to the one below. `trace` gains their inputs and active units."""
    for number, (layer, delay) in enumerate(zip(layers, _DELAYS, strict=False)):
        out = _affine(given := _spliced(rows, delay), layer)
        np.maximum(out, 0, out=out)
        if trace is not None:
            trace.append((given, out > 0))
        rows = np.add(out, rows, out=out) if number else out
    return rows


def _shapes(dimension: int, classes: int) -> list[tuple[int, int]]:
    return [(3 * a + 1, b) for a, b in pairwise([dimension, *[_HIDDEN] * len(_DELAYS)])] + [(_HIDDEN + 1, classes)]


class Perceptron:
    """`classes` has each state's class. A layer's array ends with the row of its biases."""

    def __init__(self, arrays: Mapping[str, np.ndarray], dimension: int, classes: np.ndarray) -> None:
        self.classes, self._dimension, count = classes, dimension, int(classes.max()) + 1
        found = [arrays[f"perceptron.{name}"] for name in (*range(len(_DELAYS) + 1), "whitening", "places")]
        if [a.shape for a in found] != [*_shapes(dimension, count), (_HIDDEN + 1, PLACE_SIZE), (count, PLACE_SIZE)]:
            raise ValueError("the HMM's perceptron has the wrong shape")
        *self._layers, last, whitening, places = (array.astype(np.float32) for array in found)
        self._last, self.usual = np.hstack([last, whitening]), places[classes]
        """Each state's place, for all speakers."""

    def __call__(self, steps: np.ndarray) -> Sounds:
        """From the `steps_of` rotated features."""
        out = _affine(hidden(self._layers, steps[:, : self._dimension]), self._last)
        logits = out[:, :-PLACE_SIZE]
        return Sounds(logits - logits.max(axis=1, keepdims=True), unit(out[:, -PLACE_SIZE:]))

    def along(self, posteriors: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Those of each frame's state."""
        return posteriors[np.arange(states.size) // STEP, self.classes[states]]


def gradients(layers: Sequence[np.ndarray], rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Of the summed cross-entropy, by each layer."""
    trace: list[tuple[np.ndarray, np.ndarray]] = []
    errors = _affine(top := hidden(layers[:-1], rows, trace), layers[-1])
    errors = np.exp(np.maximum(errors - errors.max(axis=1, keepdims=True), -30))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(labels.size), labels] -= 1
    found, errors = [np.vstack([top.T @ errors, errors.sum(axis=0)])], errors @ layers[-1][:-1].T
    for number, (given, active) in reversed([*enumerate(trace)]):
        own, delay = errors * active, _DELAYS[number]
        found.append(np.vstack([given.T @ own, own.sum(axis=0)]))
        if number:
            before, now, after = np.hsplit(own @ layers[number][:-1].T, 3)
            errors += now
            errors[:-delay] += before[delay:]
            errors[delay:] += after[:-delay]
    return found[::-1]


def _whitening(top: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """From the last hidden layer to places, and each class's own."""
    variances, axes = np.linalg.eigh(np.cov(top[labels > 0].T))
    matrix = axes[:, -PLACE_SIZE:] / np.sqrt(variances[-PLACE_SIZE:] + 1e-4 * variances[-1])
    whitening, sums = np.vstack([matrix, -top.mean(axis=0) @ matrix]), np.zeros((classes, PLACE_SIZE))
    np.add.at(sums, labels, unit(_affine(top, whitening)))
    return {"whitening": whitening, "places": unit(sums)}


def fit_perceptron(
    examples: Iterable[tuple[np.ndarray, np.ndarray]],
    classes: int,
    passes: float,
    rng: np.random.Generator,
    progress: Callable[[Sequence, str], Iterable] = lambda items, task: items,
) -> dict[str, np.ndarray]:
    """Learn from recordings' (frames, dimension) rotated features and their classes, by AdamW."""
    features, labels = map(np.concatenate, zip(*examples, strict=True))

    def batch() -> tuple[np.ndarray, np.ndarray]:
        """Stretches from anywhere, each at its own pace, end to end."""
        starts, strides = rng.integers(labels.size, size=(_STRETCHES, 1)), rng.uniform(*_LOG_STRIDES, (_STRETCHES, 1))
        times = (starts + np.arange(_STRETCH_STEPS) * np.exp(strides)).astype(int).ravel() % labels.size
        return features[times].astype(np.float32), labels[times]

    layers = [rng.standard_normal(s, np.float32) / (2 * s[0] ** 0.5) for s in _shapes(features.shape[1], classes)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    steps = max(int(passes * labels.size / (_STRETCHES * _STRETCH_STEPS)), _LEAST_BATCHES)
    for part in progress(np.array_split(np.arange(steps), _ROUNDS), "perceptron"):
        for step in part.tolist():
            rate = _RATE * min((step + 1) / _WARM_UP, 1 - step / steps)
            for layer, gradient, mean, square in zip(layers, gradients(layers, *batch()), means, squares, strict=True):
                gradient += 1e-12  # A dead unit's averages would otherwise fade into slow, subnormal numbers.
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                layer -= rate * (mean / (np.sqrt(square) + 1e-4) + _DECAY * layer)
    rows, labels = map(
        np.concatenate, zip(*(batch() for _ in range(min(_WHITENING_BATCHES, steps // 10))), strict=True)
    )
    arrays = {str(n): layer for n, layer in enumerate(layers)} | _whitening(hidden(layers[:-1], rows), labels, classes)
    return {f"perceptron.{name}": array.astype(np.float16) for name, array in arrays.items()}
