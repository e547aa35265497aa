"""Long vectors as 4,096 sign bits. The share of bits in which two sketches differ is their angle over pi, nearly."""

from functools import cache

import numpy as np

BITS = 4096
WORDS = BITS // 64


@cache
def _signs(size: int) -> np.ndarray:
    """Fixed pseudo-random signs. Sketches are stored, so these must never change."""
    mixed = np.arange(1, size + 1, dtype=np.uint64)
    for _ in range(2):
        mixed = mixed * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return np.where(mixed >> np.uint64(63), np.float32(1), np.float32(-1))


def sketch(vector: np.ndarray) -> np.ndarray:
    """Fold the vector onto `BITS` sums with random signs, and keep the sign of each: (WORDS,) uint64."""
    signed = np.zeros(-(-vector.size // BITS) * BITS, np.float32)
    np.multiply(vector, _signs(vector.size), out=signed[: vector.size])
    return np.packbits(signed.reshape(-1, BITS).sum(axis=0) > 0).view(np.uint64)
