"""Summaries of a fixed size, which a pass over any number of rows can collect on its way."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from dclust.engine.block import Block

# Each block offers this many times its share, so the sample still fills when most blocks are empty.
_OFFER = 8


@dataclass(frozen=True)
class RowSample:
    """The rows with the lowest random keys. A block draws only its lowest keys, not one for each row."""

    limit: int
    keys: np.ndarray
    columns: dict[str, np.ndarray]  # with `rows` and `positions`

    def merge(self, other: Self) -> Self:
        keys = np.concatenate([self.keys, other.keys])
        kept = np.argsort(keys, kind="stable")[: self.limit]
        columns = {
            name: np.concatenate([values, other.columns[name]]).take(kept, axis=0)
            for name, values in self.columns.items()
        }
        return type(self)(self.limit, keys[kept], columns)


def sample_size(row_bytes: int, most_bytes: int = 8 * 2**20) -> int:
    return min(5000, max(16, most_bytes // row_bytes))


def sample_of(limit: int, columns: Collection[str], block: Block) -> RowSample | None:
    """Draw a block's offer for a sample of `limit` rows, with those of the named columns that it has."""
    if not len(block):
        return None
    layout, index = block.layout, block.index or 0
    count = min(len(block), limit)
    if layout.n_rows > limit:
        count = min(count, 1 + _OFFER * limit // layout.n_blocks)
    rng = np.random.default_rng(index)
    drawn = rng.choice(len(block), count, replace=False)
    # The gaps between sorted exponential draws are exponential themselves (Rényi, 1953).
    keys = np.cumsum(rng.exponential(size=count) / (len(block) - np.arange(count)))
    every = block.columns | {"rows": block.rows}
    if "positions" in columns:
        every["positions"] = block.positions()
    return RowSample(
        limit, keys, {name: every[name].take(drawn, axis=0) for name in columns if name in every}
    )
