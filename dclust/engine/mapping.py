"""Per-row output: at once for input in memory, else as a Dask array."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import Task, TaskRef

from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks, Kept
from dclust.engine.execution.graph_builder import Builder, identity
from dclust.engine.execution.reducing import reduce_now
from dclust.engine.execution.without_graph import inline_block, local_loaders
from dclust.engine.merging import spans


def map_rows(blocks: Blocks, output: Output) -> Any:
    """Return an output shaped like the row dimensions: a NumPy array for input in memory, else a Dask one."""
    if blocks.in_memory:
        return _map_now(blocks, output)

    from dask.array import Array, from_array

    layout = blocks.layout
    if output.width is None and blocks.kept.n_blocks == layout.n_blocks and local_loaders(blocks) is not None:
        # One value for each row that is already here costs far less than reading the rows again.
        return from_array(_map_now(blocks, output), layout.chunks, name=False)

    # A lazy result outlives the fit and its cluster, so it reads the store afresh.
    builder = Builder(replace(blocks, kept=Kept()), lazy=True)
    tasks = builder.visit("map", partial(_on_grid, output), list(spans(0, layout.n_blocks, 1)))
    graph, keys = builder.finished(tasks)
    name = f"rows-{uuid4().hex}"
    for index, key in enumerate(keys):
        cell = (name, *layout.cell(index), *(0,) * len(output.row_shape))
        graph[cell] = Task(cell, identity, TaskRef(key))
    chunks = layout.chunks + tuple((size,) for size in output.row_shape)
    return Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), output.dtype))


def _map_now(blocks: Blocks, output: Output) -> np.ndarray:
    if (only := inline_block(blocks)) is not None:
        return output.on_grid(only)
    result = np.empty(blocks.layout.shape + output.row_shape, output.dtype)
    reduce_now(blocks, "map", partial(_store, output, result))
    return result


def _store(output: Output, result: np.ndarray, block: Block) -> None:
    output.store(block, result[block.region])


def _on_grid(output: Output, blocks: Iterator[Block]) -> np.ndarray:
    return output.on_grid(next(blocks))
