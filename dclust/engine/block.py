"""The rows that one call sees, and per-row functions of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from dclust.engine.layout import Layout

NOISE = -1
MISSING = -2


@dataclass(eq=False)
class Block:
    """The complete rows in one region of a layout, or in all of it when `index` is None.

    Its arrays may be shared with the user or with other passes, so nothing writes to them.
    """

    layout: Layout
    index: int | None
    rows: np.ndarray  # (n, features), C-contiguous, finite, float32 or float64
    weights: np.ndarray | None = None  # (n,) float64
    valid: np.ndarray | None = None  # which of the region's rows are present; None means all
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # (n, ...) each: labels, truth
    n_outside: int = 0  # rows that became missing because a step is not defined for them
    losses: np.ndarray | None = None  # what reading left out; see `dclust.data.table.dropped_rows`
    # Disposable state that speeds up the next pass. Pop an entry while using it: a retry may overlap.
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"cache": {}}

    def __sizeof__(self) -> int:
        arrays = [self.rows, self.weights, self.valid, *self.columns.values()]
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def region(self) -> tuple[slice, ...]:
        """Where the block lies along each row dimension."""
        if self.index is None:
            return tuple(slice(0, size) for size in self.layout.shape)
        return self.layout.region(self.index)

    @property
    def region_shape(self) -> tuple[int, ...]:
        return self.layout.shape if self.index is None else self.layout.region_shape(self.index)

    def positions(self) -> np.ndarray:
        """Return each row's place among all rows, missing ones counted. It does not depend on the blocks."""
        every = np.arange(self.layout.n_rows) if self.index is None else self.layout.positions(self.index)
        return every if self.valid is None else every[self.valid]

    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def weighty(self) -> Self:
        """Return the block without its rows of weight zero."""
        return self if self.weights is None else self.where(self.weights > 0)

    def with_rows(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows)

    def with_column(self, name: str, values: np.ndarray) -> Self:
        extended = replace(self, columns=self.columns | {name: values})
        extended.cache = self.cache  # the rows are the same
        return extended

    def where(self, keep: np.ndarray) -> Self:
        """Return the block in which the rows outside a mask have become missing."""
        if keep.all():
            return self
        return replace(
            self,
            rows=self.rows.compress(keep, axis=0),
            weights=None if self.weights is None else self.weights[keep],
            valid=self.expand(keep, False).ravel(),
            columns={name: values[keep] for name, values in self.columns.items()},
        )

    def expand(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """Lay per-row values out on the block's region, with `fill` at the missing rows."""
        if self.valid is not None:
            present = values
            values = np.full((len(self.valid), *present.shape[1:]), fill, present.dtype)
            values[self.valid] = present
        return values.reshape(self.region_shape + values.shape[1:])

    def compact(self, values: np.ndarray) -> np.ndarray:
        """Undo `expand`: return the present rows' values from an array that is laid out on the region."""
        flat = values.reshape(-1, *values.shape[len(self.layout.shape) :])
        return flat if self.valid is None else flat[self.valid]


@dataclass(frozen=True)
class Output:
    """A function from a block to one value per row, or to `width` of them."""

    function: Callable[[Block], np.ndarray]
    dtype: DTypeLike
    width: int | None = None

    @classmethod
    def written(cls, write: Callable[[Block, np.ndarray], None], dtype: DTypeLike, width: int) -> Self:
        """Make an output from a function that fills a C-contiguous array, which may be part of the result."""
        return cls(_Writer(write, dtype, width), dtype, width)

    @classmethod
    def of_column(cls, name: str, dtype: DTypeLike) -> Self:
        return cls(partial(_column, name), dtype)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.width is None else (self.width,)

    @property
    def fill(self) -> float:
        return np.nan if np.dtype(self.dtype).kind == "f" else MISSING

    def __call__(self, block: Block) -> np.ndarray:
        if not len(block):
            return np.empty((0, *self.row_shape), self.dtype)
        return np.ascontiguousarray(self.function(block), self.dtype)

    def on_grid(self, block: Block) -> np.ndarray:
        return block.expand(self(block), self.fill)

    def store(self, block: Block, region: np.ndarray) -> None:
        """Put the values in the block's region of a whole result."""
        if isinstance(self.function, _Writer) and block.valid is None and region.flags.c_contiguous:
            self.function.write(block, region.reshape(len(block), *self.row_shape))
        else:
            region[...] = self.on_grid(block)


@dataclass(frozen=True)
class _Writer:
    write: Callable[[Block, np.ndarray], None]
    dtype: DTypeLike
    width: int

    def __call__(self, block: Block) -> np.ndarray:
        values = np.empty((len(block), self.width), self.dtype)
        self.write(block, values)
        return values


def _column(name: str, block: Block) -> np.ndarray:
    return block.columns[name]


def join(blocks: list[Block]) -> Block:
    """Return all the blocks of a layout as one, in order of position, so that the cuts leave no trace."""
    layout = blocks[0].layout
    if len(blocks) == 1:
        return replace(blocks[0], index=None)
    positions = [block.positions() for block in blocks]
    valid = np.zeros(layout.n_rows, bool)
    for present in positions:
        valid[present] = True
    rank = np.cumsum(valid) - 1

    def gather(parts: list[Any]) -> np.ndarray:
        dtype = np.result_type(*{part.dtype for part in parts})
        whole = np.empty((rank[-1] + 1, *parts[0].shape[1:]), dtype)
        for present, part in zip(positions, parts, strict=True):
            whole[rank[present]] = part
        return whole

    return Block(
        layout,
        None,
        gather([block.rows for block in blocks]),
        None if blocks[0].weights is None else gather([block.weights for block in blocks]),
        None if valid.all() else valid,
        {name: gather([block.columns[name] for block in blocks]) for name in blocks[0].columns},
        losses=None
        if blocks[0].losses is None
        else np.sum([cast(np.ndarray, b.losses) for b in blocks], axis=0),
    )
