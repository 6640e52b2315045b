"""Random numbers addressed by position."""

import numpy as np

from dclust.kernels.compile import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def scramble(value: np.uint64) -> np.uint64:
    """Mix the bits of an integer, by the output function of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def uniform_at(positions: np.ndarray, seed: int) -> np.ndarray:
    """Return the numbers at some positions of the seed's uniform stream on [0, 1)."""
    stream = scramble(np.uint64(seed) + _GOLDEN)
    draws = np.empty(len(positions))
    for i in range(len(positions)):
        draws[i] = np.int64(scramble(stream + np.uint64(positions[i]) * _GOLDEN) >> np.uint64(11)) * 2.0**-53
    return draws
