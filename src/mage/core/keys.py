"""Keyed randomness: a draw depends on what it is for, never on when it is made."""

from functools import lru_cache
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

_MASK = (1 << 64) - 1
# SplitMix64's constants.
_INCREMENT, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@lru_cache(maxsize=1024)
def _number(word: str) -> int:
    return int.from_bytes(blake2b(word.encode(), digest_size=8).digest(), "little")


def derive(key: int, *parts: int | str) -> int:
    """A 64-bit key for `parts` under `key`, the same on every machine."""
    for part in parts:
        key = (key * _SECOND + _INCREMENT * (1 + (_number(part) if isinstance(part, str) else part))) & _MASK
        key = (key ^ (key >> 30)) * _FIRST & _MASK
        key ^= key >> 27
    return key


def uniforms(keys: NDArray[np.uint64], counters: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Draw number `counter` of each key's stream, in [0, 1)."""
    bits = keys + (counters + np.uint64(1)) * np.uint64(_INCREMENT)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(_FIRST)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(_SECOND)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)).astype(np.float64) / (1 << 53)
