"""A small network that names the part of a phone at a frame, from the frames around it. All speakers share it.

It errs differently from the Gaussians, so together they tell words apart better. Its classes are the roots of the tree
of states, with the three of silence as one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from spkstream.compiled import kernel
from spkstream.simd import LANES

STEP = 3
"""It is run on one frame in this many."""
_REACH = 6
_AROUND = np.arange(-_REACH, _REACH + 1, STEP)
_FLOOR = -4.0
"""Under a log posterior, since the network is too sure of itself on speech of a kind that it has not heard."""
_HIDDEN = 256, 192
_BATCH, _LEAST_BATCHES, _ROUNDS = 512, 300, 20
_RATE, _WARM_UP, _DECAY = 3e-3, 100, 0.05


@kernel
def _blend(emitted: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> None:
    for tile in range(emitted.shape[0]):
        for lane in range(LANES):
            row = scores[min((tile * LANES + lane) // STEP, len(scores) - 1)]
            for i in range(classes.size):
                emitted[tile, i, lane] += row[classes[i]]


def _forward(layers: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """Each layer's input, then the last one's output."""
    found = [rows]
    for layer in layers:
        found.append(rows := rows @ layer[:-1] + layer[-1])
        if layer is not layers[-1]:
            np.maximum(rows, 0, out=rows)
    return found


class Perceptron:
    """`classes` has each state's class. A layer's array ends with the row of its biases."""

    def __init__(self, arrays: Mapping[str, np.ndarray], dimension: int, classes: np.ndarray) -> None:
        layers = [arrays[f"perceptron.{number}"] for number in range(len(_HIDDEN) + 1)]
        self._priors, self._dimension, self._classes = arrays["perceptron.priors"], dimension, classes
        sizes = pairwise((_AROUND.size * dimension, *_HIDDEN, classes.max() + 1))
        if [(a + 1, b) for a, b in sizes] != [a.shape for a in layers] or self._priors.shape != layers[-1].shape[1:]:
            raise ValueError("the HMM's perceptron has the wrong shape")
        self._layers = [layer.astype(np.float32) for layer in layers]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """For each `STEP` of some rotated features, every class's log posterior less the likeliest one's."""
        times = np.arange(0, len(features), STEP)[:, None] + STEP // 2 + _AROUND
        rows = features[np.clip(times, 0, len(features) - 1), : self._dimension].reshape(len(times), -1)
        rows = _forward(self._layers, rows)[-1]
        return rows - rows.max(axis=1, keepdims=True)

    def along(self, posteriors: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Those of each frame's state."""
        return posteriors[np.arange(states.size) // STEP, self._classes[states]]

    def blend(self, posteriors: np.ndarray, emitted: np.ndarray, states: np.ndarray, weight: float) -> None:
        """Add the network's log-likelihoods, times `weight`, to the `emissions` of these states."""
        _blend(emitted, weight * (np.maximum(posteriors, _FLOOR) - self._priors), self._classes[states])


def gradients(layers: Sequence[np.ndarray], rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Of the summed cross-entropy, by each layer."""
    (*inputs, errors), found = _forward(layers, rows), []
    errors = np.exp(np.maximum(errors - errors.max(axis=1, keepdims=True), -30))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(labels.size), labels] -= 1
    for layer, given in zip(layers[::-1], inputs[::-1], strict=True):
        found.append(np.vstack([given.T @ errors, errors.sum(axis=0)]))
        if given is not rows:
            errors = (errors @ layer[:-1].T) * (given > 0)
    return found[::-1]


def fit_perceptron(
    examples: Iterable[tuple[np.ndarray, np.ndarray]],
    classes: int,
    passes: float,
    rng: np.random.Generator,
    progress: Callable[[Sequence, str], Iterable] = lambda items, task: items,
) -> dict[str, np.ndarray]:
    """Learn from recordings' (frames, dimension) rotated features and their classes, by AdamW."""
    parts = [
        (np.pad(rows, ((_REACH, _REACH), (0, 0)), "edge"), np.pad(labels, _REACH, constant_values=-1))
        for rows, labels in examples
    ]
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    del parts
    usable, sizes = np.flatnonzero(labels >= 0), (_AROUND.size * features.shape[1], *_HIDDEN, classes)
    layers = [rng.standard_normal((a + 1, b), np.float32) / a**0.5 for a, b in pairwise(sizes)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    steps = max(int(passes * usable.size / _BATCH), _LEAST_BATCHES)
    for part in progress(np.array_split(np.arange(steps), _ROUNDS), "perceptron"):
        for step in part.tolist():
            times, rate = rng.choice(usable, _BATCH), _RATE * min((step + 1) / _WARM_UP, 1 - step / steps)
            found = gradients(layers, features[times[:, None] + _AROUND].reshape(_BATCH, -1), labels[times])
            for layer, gradient, mean, square in zip(layers, found, means, squares, strict=True):
                gradient += 1e-12  # A dead unit's averages would otherwise fade into slow, subnormal numbers.
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                layer -= rate * (mean / (np.sqrt(square) + 1e-4) + _DECAY * layer)
    counts = np.bincount(labels[usable], minlength=classes) + 1
    arrays = {f"perceptron.{number}": layer.astype(np.float16) for number, layer in enumerate(layers)}
    return arrays | {"perceptron.priors": np.log(counts / counts.sum()).astype(np.float32)}
