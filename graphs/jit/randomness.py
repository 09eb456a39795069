"""Counter-based random numbers: each draw is a pure function of a key and an index.

There is no state between draws, so any round can be replayed, and loops of draws vectorise.
"""

import math
from functools import lru_cache

import numpy as np

from graphs.jit import Floats, kernel, signed
from graphs.jit.vectors import from_bits, log, sin, sum_of
from graphs.validation import validate_integer

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def derive_key(seed: int, purpose: str) -> int:
    """Return a key whose draws are independent of those of any other `seed` or `purpose`."""
    return _hash_parts(validate_integer("seed", seed, least=0), *purpose.encode())


@lru_cache
def _hash_parts(*entropy: int) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64).view(np.int64)[0])


@kernel(inline=True)
def derive_subkey(key: int, index: int) -> int:
    """Return the output of the SplitMix64 generator at position `index` after `key`."""
    bits = np.uint64(key) + np.uint64(index + 1) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return signed(bits ^ (bits >> np.uint64(31)))


@kernel(inline=True)
def draw_uniform(key: int, index: int) -> float:
    """Return a uniform sample from the open interval (0, 1)."""
    # The top bits become the mantissa of a float in [1, 2), as a conversion would not vectorise.
    mantissa = signed(np.uint64(derive_subkey(key, index)) >> np.uint64(12)) ^ (1 << 51)
    return from_bits(mantissa | (1023 << 52)) - (1 - 2.0**-53)


@kernel(inline=True)
def compute_laplace_quantile(share: float) -> float:
    tail = log(2 * min(share, 1 - share))
    return tail if share < 0.5 else -tail


@kernel(inline=True)
def draw_normal(key: int, index: int) -> float:
    """Return a standard normal sample, by the Box-Muller transform.

    The angle spans only pi, which gives its sine the same distribution as over 2 pi.
    """
    radius = math.sqrt(-2 * log(draw_uniform(key, 2 * index)))
    return radius * sin(math.pi * (draw_uniform(key, 2 * index + 1) - 0.5))


@kernel(brief=True)
def pick_index(weights: Floats, threshold: float) -> int:
    """Return the index at which the cumulative `weights` exceed `threshold`, never of weight 0."""
    start = 0
    block_size = 256
    while start + block_size < len(weights):
        block_sum = sum_of(weights[start : start + block_size])
        if block_sum > threshold:
            break
        threshold -= block_sum
        start += block_size
    for i in range(start, len(weights)):
        threshold -= weights[i]
        if threshold < 0:
            return i
    last = len(weights) - 1  # rounding left a small remainder of `threshold`
    while last > 0 and weights[last] == 0:
        last -= 1
    return last
