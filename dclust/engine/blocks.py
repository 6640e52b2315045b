"""A lazy sequence of blocks: how each is read and prepared, and which stay in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from dask import config, is_dask_collection, optimize

from dclust.engine.block import Block, Output
from dclust.engine.execution.dask_internals import tasks_of
from dclust.engine.execution.shared_values import common_keys, literal_keys
from dclust.engine.layout import Layout
from dclust.engine.merging import Span
from dclust.errors import InputError

MAX_FEATURES = 50_000_000


class RowKind(Enum):
    """What the rows of blocks may be like. Each estimator declares the kind that it accepts."""

    COMPLETE = "complete"
    WITH_GAPS = "with gaps"  # NaN stands for a missing value


class Aligned:
    """A NumPy or Dask array whose leading dimensions are the row dimensions of a layout."""

    def __init__(self, array: Any, layout: Layout) -> None:
        self.layout = layout
        self.is_lazy = is_dask_collection(array)
        self._n_trailing = array.ndim - len(layout.shape)
        self.array = array.rechunk(layout.chunks + (-1,) * self._n_trailing) if self.is_lazy else array

    @cached_property
    def _optimized(self) -> Any:
        if len(getattr(self.array.__dask_graph__(), "layers", ())) == 1:  # there is nothing to fuse or cull
            return self.array
        with config.set({"optimization.fuse.active": False}):  # it would hide the graph's data in tasks
            return optimize(self.array)[0]

    @cached_property
    def graph(self) -> dict[Any, Any]:
        return tasks_of(self._optimized)

    @cached_property
    def _common_keys(self) -> set[Any]:
        last = self.layout.n_blocks - 1
        return common_keys(self.graph, [self.key(i) for i in (0, last // 2, last)]) if last > 1 else set()

    def lasting_keys(self, on_cluster: bool) -> set[Any]:
        """Return the nodes that each pass would otherwise work out, or send, again."""
        literal = literal_keys(self.graph)
        return self._common_keys | literal if on_cluster else self._common_keys - literal

    def key(self, index: int) -> tuple[Any, ...]:
        return (self._optimized.name, *self.layout.cell(index), *(0,) * self._n_trailing)

    def piece(self, index: int) -> np.ndarray:
        return self.array[self.layout.region(index)]


@dataclass(frozen=True, eq=False)
class Stage:
    """One step in preparing a block: `function(block, *pieces)`. The first gets the block's number."""

    function: Callable[..., Block]
    inputs: tuple[Aligned, ...] = ()


@dataclass(frozen=True)
class Kept:
    """The leading blocks as they stand after `depth` stages: a list per span, or a future of one."""

    depth: int = 0
    spans: dict[Span, Any] = field(default_factory=dict)
    n_bytes: int = 0  # with room for their caches, and with what earlier stages keep
    client: Any = None
    summary_sizes: dict[str, int] = field(default_factory=dict)  # of the last pass of each name, in values

    @property
    def n_blocks(self) -> int:
        return sum(span.size for span in self.spans)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Aligned rows, weights and columns. `dclust.engine.passes` has what can be done with them.

    Stage functions travel to workers: use module-level functions, `partial` and plain data.
    """

    layout: Layout
    n_features: int
    dtype: np.dtype
    stages: tuple[Stage, ...]
    weighted: bool = False
    in_memory: bool = False  # runs on this process's threads and gives NumPy output
    column_bytes: int = 0  # that a row is read with, beside its features and weight
    kept: Kept = field(default_factory=Kept)
    within: Span | None = None  # passes visit only these blocks; see `execution.reducing.in_parts`
    pilot: Any = None  # a sample of these very rows that an earlier pass drew; see `Estimator.pilot`
    kind: RowKind = RowKind.COMPLETE
    origin: Any = None  # what steps may ask of the table; see `dclust.data.table.origin`

    @classmethod
    def from_reader(
        cls,
        read: Callable[..., Block],
        layout: Layout,
        n_features: int,
        dtype: np.dtype,
        inputs: Sequence[Any] = (),
        weighted: bool = False,
        in_memory: bool = False,
    ) -> Self:
        """Return the blocks that `read(index, *pieces)` makes, from storage or from pieces of the inputs."""
        if n_features > MAX_FEATURES:
            raise InputError(
                f"A row has {n_features:,} features, and the limit is {MAX_FEATURES:,}. "
                "Check which dimensions are the features, or select fewer."
            )
        stage = Stage(read, tuple(Aligned(array, layout) for array in inputs))
        return cls(layout, n_features, np.dtype(dtype), (stage,), weighted, in_memory)

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None, whole: bool = False) -> Self:
        """Return blocks of clean rows that are in memory, such as a sample. `whole` makes them one block."""
        layout = Layout.over((len(rows),), (len(rows) if whole else 1,), rows.shape[1] * rows.itemsize)
        inputs = [rows] if weights is None else [rows, weights]
        return cls.from_reader(
            partial(Block, layout), layout, rows.shape[1], rows.dtype, inputs, weights is not None, True
        )

    @property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize + (8 if self.weighted else 0)

    @property
    def block_bytes(self) -> int:
        return self.layout.block_rows * (self.row_bytes + self.column_bytes)

    @property
    def has_lazy_input(self) -> bool:
        return any(source.is_lazy for stage in self.stages for source in stage.inputs)

    def then(self, function: Callable[..., Block], *arrays: Any, **changes: Any) -> Self:
        """Add a stage, given its piece of each array. `changes` are the fields that it alters."""
        inputs = tuple(Aligned(array, self.layout) for array in arrays)
        return replace(self, stages=(*self.stages, Stage(function, inputs)), pilot=None, **changes)

    def accepted_as(self, kind: RowKind) -> Self:
        """Return the rows that a step which accepts this kind can take. The others become missing."""
        return self if self.kind in (kind, RowKind.COMPLETE) else self.then(_complete_rows, kind=kind)

    def transformed(self, output: Output) -> Self:
        return self.then(partial(_transform, output), n_features=output.width, dtype=np.dtype(output.dtype))

    def with_column(self, name: str, values: Any) -> Self:
        """Add a column from an `Output`, or from a NumPy or Dask array shaped like the row dimensions."""
        if isinstance(values, Output):
            return self.then(partial(_compute_column, name, values))
        return self.then(partial(_attach_column, name), values)


def prepare(
    functions: Sequence[Callable[..., Block]], starts: Sequence[Any], pieces: Sequence[Sequence[Any]]
) -> Iterator[Block]:
    """Take each start (a block number or a kept block) through the remaining stages, one at a time."""
    for block, block_pieces in zip(starts, pieces, strict=True):
        for function, stage_pieces in zip(functions, block_pieces, strict=True):
            block = function(block, *stage_pieces)
        yield block


def _complete_rows(block: Block) -> Block:
    return block.where(~np.isnan(block.rows).any(axis=1))


def _transform(output: Output, block: Block) -> Block:
    return block.with_rows(output(block))


def _compute_column(name: str, output: Output, block: Block) -> Block:
    return block.with_column(name, output(block))


def _attach_column(name: str, block: Block, piece: np.ndarray) -> Block:
    return block.with_column(name, block.compact(np.asarray(piece)))
