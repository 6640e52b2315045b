"""Random samples of rows. A draw depends on the seed and the row's position, never on the blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.kernels.rows.random import uniform_at

# Samples are gathered where the driver runs. The cap is fixed so that memory changes no result.
MAX_SAMPLE_BYTES = 128 * 2**20
GROWTH = 4
_BULKY_SHARE = 1 / 8
_MOST_SMALL_PARTS = 16
_SMALL_BYTES = 2**20


@dataclass(frozen=True)
class Sample:
    """Rows drawn independently. A row is in when its `draw`, uniform on [0, 1), is below its `rate`."""

    rows: np.ndarray
    row_weights: np.ndarray
    positions: np.ndarray
    draws: np.ndarray
    rates: np.ndarray  # above 1 for a row that would be in a smaller sample too

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weights(self) -> np.ndarray:
        """Weights under which sums over the sample estimate sums over all rows."""
        return self.row_weights / np.minimum(self.rates, 1)

    def take(self, which: np.ndarray, rate_factor: float = 1) -> Self:
        return type(self)(
            self.rows.take(which, axis=0),
            self.row_weights[which],
            self.positions[which],
            self.draws[which],
            self.rates[which] * rate_factor,
        )

    def thinned(self, size: int) -> Self:
        """Return the `size` rows that lower rates would have drawn."""
        if len(self) <= size:
            return self
        needed = self.draws / self.rates
        factor = np.partition(needed, size)[size]
        return self.take(np.flatnonzero(needed < factor), factor)

    def growing_from(self, size: int) -> Iterator[Self]:
        """Yield ever larger parts, beyond one of `size` rows. The last is the whole sample."""
        while size < len(self):
            size = size * GROWTH if 2 * GROWTH * size < len(self) else len(self)
            yield self.thinned(size)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Join samples of different blocks, in order of position."""
        names = ("rows", "row_weights", "positions", "draws", "rates")
        whole = cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
        in_order = (np.diff(whole.positions) > 0).all()
        return whole if in_order else whole.take(np.argsort(whole.positions))


@dataclass(frozen=True)
class Drawn:
    """A sample in the making, as a summary. Small parts join early: there may be a million blocks."""

    parts: list[Sample]

    def merge(self, other: Self) -> Self:
        parts = self.parts + other.parts
        is_small = len(parts) > _MOST_SMALL_PARTS and sum(part.rows.nbytes for part in parts) < _SMALL_BYTES
        return type(self)([Sample.joined(parts)] if is_small else parts)


def sample_block(block: Block, rates: float | np.ndarray, seed: int) -> Drawn:
    positions = block.positions()
    draws = uniform_at(positions, seed)
    drawn = np.flatnonzero(draws < rates)
    part = Sample(
        block.rows if len(drawn) == len(block) else block.rows.take(drawn, axis=0),
        np.ones(len(drawn)) if block.weights is None else block.weights[drawn],
        positions[drawn],
        draws[drawn],
        np.broadcast_to(rates, len(block))[drawn].astype(np.float64),
    )
    return Drawn([part])


def largest_sample(blocks: Blocks) -> int:
    return max(1, MAX_SAMPLE_BYTES // (blocks.row_bytes + 32))


def is_bulky(blocks: Blocks, size: int) -> bool:
    """Return whether a sample of this size is too large to be merged on the workers."""
    return _BULKY_SHARE * largest_sample(blocks) < min(size, blocks.layout.n_rows)


def draw_sample(blocks: Blocks, size: int, seed: int, enough: float = np.inf) -> Fit[tuple[Sample, int]]:
    """Draw about `size` rows, or all if there are no more. Return them, and the count of all rows.

    Rows are drawn in proportion to nothing but chance, and those of weight zero are left out.
    It takes one pass, or two when most rows turn out to be missing and fewer than `enough` are drawn.
    """
    rate, bulky = size / blocks.layout.n_rows, is_bulky(blocks, size)
    drawn, n_rows = yield from reduce(blocks, partial(_sample, rate, seed), bulky=bulky)
    falls_short = rate < 1 and (n_rows <= size or 2 * n_rows < blocks.layout.n_rows)
    if falls_short and sum(map(len, drawn.parts)) < enough:
        drawn, n_rows = yield from reduce(blocks, partial(_sample, size / max(n_rows, 1), seed), bulky=bulky)
    return Sample.joined(drawn.parts), n_rows


def _sample(rate: float, seed: int, block: Block) -> tuple[Drawn, int]:
    block = block.weighty()
    return sample_block(block, rate, seed), len(block)
