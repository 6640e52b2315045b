"""How the rows are cut into blocks."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

MAX_BLOCK_BYTES = 32 * 2**20
# Small input is still cut up, so that every thread has work: in 2 from 512 KB, in 4 from 2 MB, and so on.
_UNCUT_BYTES = 2**17
_WANTED_BLOCKS = 16
# Labels, bounds and positions cost this much per row, however few the features.
_MIN_ROW_BYTES = 32


@dataclass(frozen=True)
class Layout:
    """A regular grid of blocks over the row dimensions, numbered in C order.

    It follows from the data alone, never from the machine, so that results do too.
    """

    shape: tuple[int, ...]
    block_shape: tuple[int, ...]

    @classmethod
    def over(cls, shape: tuple[int, ...], chunk_shape: tuple[int, ...], row_bytes: int) -> Self:
        """Gather whole chunks into blocks of even size, growing along the last dimension first."""
        row_bytes = max(row_bytes, _MIN_ROW_BYTES)
        total_bytes = prod(shape) * row_bytes
        n_blocks = _WANTED_BLOCKS
        while n_blocks > 1 and total_bytes < n_blocks**2 * _UNCUT_BYTES:
            n_blocks //= 2
        target_rows = min(-(-prod(shape) // n_blocks), MAX_BLOCK_BYTES // row_bytes)

        block = [max(1, min(chunk, size)) for chunk, size in zip(chunk_shape, shape, strict=True)]
        for axis in reversed(range(len(shape))):
            n_chunks = max(1, -(-shape[axis] // block[axis]))
            n_cuts = -(-n_chunks // max(1, target_rows // prod(block)))
            block[axis] = max(1, min(shape[axis], block[axis] * -(-n_chunks // n_cuts)))
        return cls(tuple(shape), tuple(block))

    @property
    def n_rows(self) -> int:
        """The number of rows, missing ones included."""
        return prod(self.shape)

    @property
    def block_rows(self) -> int:
        return prod(self.block_shape)

    @cached_property
    def grid(self) -> tuple[int, ...]:
        return tuple(-(-size // step) for size, step in zip(self.shape, self.block_shape, strict=True))

    @cached_property
    def n_blocks(self) -> int:
        return prod(self.grid)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The size of every cut along each dimension, as Dask writes chunks."""
        return tuple(
            tuple(min(step, size - start) for start in range(0, size, step))
            for size, step in zip(self.shape, self.block_shape, strict=True)
        )

    def cell(self, index: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(index, self.grid)))

    def region(self, index: int) -> tuple[slice, ...]:
        return tuple(
            slice(cut * step, min((cut + 1) * step, size))
            for cut, step, size in zip(self.cell(index), self.block_shape, self.shape, strict=True)
        )

    def region_shape(self, index: int) -> tuple[int, ...]:
        return tuple(cut.stop - cut.start for cut in self.region(index))

    def positions(self, index: int) -> np.ndarray:
        """Return where each row of a block lies in the C-order flattening of all rows."""
        first, *others = self.region(index)
        flat = np.arange(first.start, first.stop, dtype=np.int64)
        for cut, size in zip(others, self.shape[1:], strict=True):
            flat = np.add.outer(flat * size, np.arange(cut.start, cut.stop)).ravel()
        return flat
