"""The voices whose sketches score best, for a batch of calls, in one pass over the sketches."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spkstream.acoustic.sketch import BITS, WORDS
from spkstream.compiled import inner, kernel
from spkstream.simd import prefetch

_AHEAD = 6
_LINE_WORDS = 8
assert WORDS // _LINE_WORDS * 8 < 256


class Sketches(NamedTuple):
    """Vector i has its sketch at the start of `table[rows[i]]`.

    A pair ranks by its inner product times the sum of its `weights`, less the voice's `offsets`.
    """

    table: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray


@intrinsic
def _differing(typing: Any, first: Any, at: Any, second: Any, other: Any) -> Any:
    """The bits in which the sketches at two flat indices differ. Counts add up as bytes, a cache line at a time."""

    def emit(context: Any, b: Any, _: Any, a: Any) -> Any:
        size = 8 * _LINE_WORDS
        line, wide = ir.VectorType(ir.IntType(8), size), ir.VectorType(ir.IntType(32), size)

        def call(name: str, result: Any, value: Any) -> Any:
            return b.call(
                cgutils.get_or_insert_function(b.module, ir.FunctionType(result, [value.type]), name), [value]
            )

        starts = [
            b.bitcast(b.gep(context.make_array(kind)(context, b, array).data, [index]), line.as_pointer())
            for kind, array, index in ((first, a[0], a[1]), (second, a[2], a[3]))
        ]
        counts = ir.Constant(line, None)
        for step in range(WORDS // _LINE_WORDS):
            bits = b.xor(*(b.load(b.gep(start, [cgutils.int32_t(step)]), align=1) for start in starts))
            counts = b.add(counts, call(f"llvm.ctpop.v{size}i8", line, bits))
        return call(f"llvm.vector.reduce.add.v{size}i32", ir.IntType(32), b.zext(counts, wide))

    return types.int32(first, types.intp, second, types.intp), emit


@inner
def _replace_least(scores: np.ndarray, chosen: np.ndarray, score: float, voice: int) -> None:
    """In a heap whose root is its least."""
    at = 0
    while 2 * at + 1 < scores.size:
        child = 2 * at + 1
        if child + 1 < scores.size and scores[child + 1] < scores[child]:
            child += 1
        if scores[child] >= score:
            break
        scores[at], chosen[at], at = scores[child], chosen[child], child
    scores[at], chosen[at] = score, voice


@kernel
def _scan(voices: Sketches, calls: Sketches, scores: np.ndarray, chosen: np.ndarray) -> None:
    (table, rows, lengths, weights, offsets), (queries, own_rows, own_lengths, own_weights, _) = voices, calls
    for i in range(rows.size):
        ahead = rows[min(i + _AHEAD, rows.size - 1)] * table.shape[1]
        for word in range(0, WORDS + 1, _LINE_WORDS):
            prefetch(table, ahead + min(word, WORDS - 1))
        at, length, weight, offset = rows[i] * table.shape[1], lengths[i], weights[i], offsets[i]
        for call in range(own_rows.size):
            differing = _differing(table, at, queries, own_rows[call] * queries.shape[1])
            cosine = np.float32(BITS // 2 - differing) * np.float32(np.pi / BITS)
            score = cosine * length * own_lengths[call] * (weight + own_weights[call]) - offset
            if score > scores[call, 0]:
                _replace_least(scores[call], chosen[call], score, i)


def shortlists(voices: Sketches, calls: Sketches, size: int) -> np.ndarray:
    """Each call's best voices, in no order: (calls, size). There must be that many."""
    chosen = np.tile(np.arange(size), (calls.rows.size, 1))
    _scan(voices, calls, np.full(chosen.shape, -np.inf, np.float32), chosen)
    return chosen
