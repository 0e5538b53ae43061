"""Seed derivation, and a SplitMix64 generator for kernels whose state is a caller-allocated array."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.engine.arrays import Floats
from skerry.engine.jit.decorators import jit_function, jit_inline

type RngState = NDArray[np.uint64]
STATE_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*parts: int) -> int:
    """Hash `parts`, such as (seed, island index, generation), to a 62-bit seed."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 2


def create_rng_state(seed: int = 0) -> RngState:
    return np.array([seed], np.uint64)


@jit_inline
def mix_bits(state: Any) -> Any:
    """Return the 64 output bits for `state`. The next state is `state + STATE_INCREMENT`."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit_inline
def draw_bits(rng: RngState) -> Any:
    rng[0] += STATE_INCREMENT
    return mix_bits(rng[0])


@jit_inline
def draw_uniform(rng: RngState) -> float:
    return float(np.int64(draw_bits(rng) >> np.uint64(11))) * 2.0**-53


@jit_inline
def draw_index(rng: RngState, count: int) -> Any:
    return np.int64(((draw_bits(rng) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))


@jit_function
def draw_normal(rng: RngState) -> float:
    return math.sqrt(-2 * math.log(1 - draw_uniform(rng))) * math.cos(2 * math.pi * draw_uniform(rng))


@jit_function
def draw_weighted_index(rng: RngState, cumulative_weights: Floats) -> int:
    """Draw an index with a probability proportional to its increment of `cumulative_weights`."""
    last_index = len(cumulative_weights) - 1
    threshold, index = draw_uniform(rng) * cumulative_weights[last_index], 0
    for bound in cumulative_weights[:last_index]:
        index += bound <= threshold
    return index
