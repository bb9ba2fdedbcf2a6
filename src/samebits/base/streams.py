"""Random numbers as pure functions of a key and a position: SplitMix64, in numpy or torch."""

import hashlib
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Integers = TypeVar("Integers", np.ndarray, "Tensor")


def signed(value: int) -> int:
    """Return `value` modulo 2**64, as an int64. torch has no uint64 arithmetic."""
    return (value + 2**63) % 2**64 - 2**63


GAMMA = signed(0x9E3779B97F4A7C15)
_ROUNDS = ((30, signed(0xBF58476D1CE4E5B9)), (27, signed(0x94D049BB133111EB)), (31, 0))


def key(seed: int, *purpose: str | int) -> int:
    """Return the key of the stream that `seed` gives to one purpose, such as ("shuffle", epoch)."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little", signed=True)


def seed_of(key: int) -> int:
    """Return a key as the seed of one of torch's generators."""
    return key % 2**63


def mix(state: Integers) -> Integers:
    """Scramble int64 states in place. One to one, so distinct states never tie in a sort."""
    if isinstance(state, np.ndarray):
        unsigned = state.view(np.uint64)
        for shift, multiplier in _ROUNDS:
            unsigned ^= unsigned >> np.uint64(shift)
            if multiplier:
                state *= multiplier
        return state
    for shift, multiplier in _ROUNDS:
        high = state >> shift
        high &= (1 << (64 - shift)) - 1  # drop the sign bits that a signed shift brings in
        state ^= high
        if multiplier:
            state *= multiplier
    return state


def draws(stream: int, positions: Integers) -> Integers:
    """Return the int64 values of a stream at int64 `positions`."""
    return mix(positions * GAMMA + stream)


def permutation(stream: int, n: int) -> np.ndarray:
    """Return the numbers below `n` in random order."""
    return draws(stream, np.arange(n, dtype=np.int64)).argsort()


def uniform(stream: int, n: int) -> np.ndarray:
    """Return `n` float32 values in [-1, 1), each a multiple of 2**-23."""
    top = draws(stream, np.arange(n, dtype=np.int64)) >> 40
    return top.astype(np.float32) * np.float32(2.0**-23)
