"""The width of this processor's vectors, and arrays that are laid out for them."""

from math import prod

import numpy as np
from llvmlite import binding
from numba import config
from numba.extending import register_jitable
from numpy.typing import DTypeLike


def _cpu_features() -> set[str]:
    listed = (
        config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    )
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


CPU_FEATURES = _cpu_features()
REGISTER_BYTES = 64 if "avx512f" in CPU_FEATURES else 32 if "avx" in CPU_FEATURES else 16
VECTOR_BYTES = max(64, 2 * REGISTER_BYTES)

# The accumulators of a group take half of the registers on AVX-512, AVX2 and NEON alike.
GROUP = 8 if REGISTER_BYTES == 64 else 4
LINE = 8  # float64 values in a cache line
LANE_NUMBERS = np.arange(VECTOR_BYTES // 4, dtype=np.float32)
FLOAT64 = np.empty(0)  # names a dtype to `splat`
UNWEIGHTED = np.empty(0)  # in place of None, for which Numba would compile a kernel again


def n_lanes(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


@register_jitable
def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@register_jitable
def on_cache_line(room: np.ndarray) -> np.ndarray:
    """Return all but 64 bytes of an array, starting on a cache line.

    A vector that straddles cache lines takes twice as long to load.
    """
    skip = np.int64(-room.ctypes.data % 64) // room.itemsize
    return room[skip : skip + len(room) - 64 // room.itemsize]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return on_cache_line(np.zeros(prod(shape) + 64 // np.dtype(dtype).itemsize, dtype)).reshape(shape)


def in_strips(matrix: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return a matrix as (strips, rows, lanes): its columns cut into vectors, and padded with zeros."""
    width = n_lanes(dtype)
    n_whole, n_left = divmod(matrix.shape[1], width)
    strips = aligned_zeros((-(-matrix.shape[1] // width), len(matrix), width), dtype)
    strips[:n_whole] = matrix[:, : n_whole * width].reshape(len(matrix), n_whole, width).swapaxes(0, 1)
    strips[n_whole:, :, :n_left] = matrix[:, n_whole * width :]
    return strips
