"""Reducing, keeping and mapping blocks: on this thread where that is quicker, else as a Dask graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import Task, TaskRef

from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks, Kept, prepare
from dclust.engine.builder import MAX_SPAN, Builder, client_for, identity
from dclust.engine.holding import released_later
from dclust.engine.merging import Span, fold, spans
from dclust.engine.scheduling import on_threads, start

# A graph, and then threads, cost more than they save on a shorter pass. The merge tree is the same.
_DIRECT_SECONDS = 0.03
_SERIAL_SECONDS = 2e-4
# Blocks for each thread in a part of a pass. With many threads, small tasks would swamp the scheduler.
_FEWEST_EACH, _MOST_EACH = 16, 2 * MAX_SPAN
# A pass this short has small summaries, and merging a few of them here saves a cluster a round trip.
_BRIEF_SECONDS = 0.25
_FEW_TASKS = 32
_SMALL_BYTES = 2**26


def in_parts(blocks: Blocks) -> dict[Span, Blocks]:
    """Subtrees to reduce one after another, so that a checkpoint can hold part of a long pass.

    `fold` gives their summaries the value of a single pass. Each has work for every thread.
    """
    n_threads = Builder(blocks).n_threads
    size = max(MAX_SPAN, 1 << (min(_MOST_EACH, _FEWEST_EACH * n_threads) * n_threads - 1).bit_length())
    parts = (Span(start, size) for start in range(0, blocks.layout.n_blocks, size))
    return {part: replace(blocks, within=part) for part in parts}


def inline_block(blocks: Blocks) -> Block | None:
    """The only block, when there is no cluster and nothing for Dask to compute."""
    loaders = _loaders(blocks) if blocks.layout.n_blocks == 1 else None
    return None if loaders is None else next(loaders[0])


def _loaders(blocks: Blocks) -> list[Iterator[Block]] | None:
    """`next` of each prepares one block here. None if that takes a cluster or a Dask array's graph."""
    n_blocks, kept = blocks.layout.n_blocks, blocks.kept
    stages = blocks.stages[kept.depth :]
    if client_for(blocks) is not None or kept.n_blocks not in (0, n_blocks):
        return None
    if any(source.is_lazy for stage in stages for source in stage.inputs):
        return None
    starts: Sequence[Any] = [block for held in kept.spans.values() for block in held] or range(n_blocks)
    functions = [stage.function for stage in stages]
    return [
        prepare(functions, [first], [[[source.piece(index) for source in stage.inputs] for stage in stages]])
        for index, first in enumerate(starts)
    ]


def _is_small(blocks: Blocks) -> bool:
    return blocks.in_memory and blocks.layout.n_blocks * blocks.block_bytes < _SMALL_BYTES


def reduce_now(blocks: Blocks, name: str, summarise: Callable[[Block], Any]) -> Any:
    if (only := inline_block(blocks)) is not None:
        return summarise(only)
    started, last_seconds = perf_counter(), blocks.kept.seconds.get(name, inf)
    is_direct = blocks.within is None and (last_seconds < _DIRECT_SECONDS or _is_small(blocks))
    if is_direct and (loaders := _loaders(blocks)) is not None:
        each: Any = map if last_seconds < _SERIAL_SECONDS else on_threads
        summary = _summarise_each(identity, each(lambda loader: summarise(next(loader)), loaders))
    else:
        builder = Builder(blocks)
        covered = builder.all_spans()
        tasks = builder.visit(name, partial(_summarise_each, summarise), covered)
        if builder.client and last_seconds < _BRIEF_SECONDS and len(tasks) <= _FEW_TASKS:
            summary = fold(zip(covered, builder.compute(tasks), strict=True))
        else:
            (summary,) = builder.compute([builder.merge(list(zip(covered, tasks, strict=True)))])
    blocks.kept.seconds[name] = perf_counter() - started
    return summary


def keep_leading(blocks: Blocks, n_blocks: int, n_bytes: int) -> Blocks:
    """Prepare the first blocks and hold them where the tasks run, until the result is dropped."""
    is_small = blocks.layout.n_blocks == 1 or _is_small(blocks)
    if is_small and n_blocks == blocks.layout.n_blocks and (loaders := _loaders(blocks)) is not None:
        each = {Span(index, 1): [block] for index, block in enumerate(on_threads(next, loaders))}
        return replace(blocks, kept=Kept(len(blocks.stages), each, n_bytes))
    builder = Builder(blocks)
    # Spans that an earlier stage keeps are reused whole, so that their blocks are not read again.
    chosen = [span for span in blocks.kept.spans if span.start + span.size <= n_blocks]
    chosen += builder.cut(sum(span.size for span in chosen), n_blocks)
    tasks = builder.visit("read", list, chosen)
    if builder.client:
        held = released_later(start(*builder.finished(tasks), builder.client))
    else:
        held = builder.compute(tasks)
    kept = Kept(len(blocks.stages), dict(zip(chosen, held, strict=True)), n_bytes, builder.client)
    return replace(blocks, kept=kept)


def map_rows(blocks: Blocks, output: Output) -> Any:
    """An output shaped like the row dimensions: a NumPy array for in-memory input, else a Dask array."""
    layout = blocks.layout
    if blocks.in_memory:
        if (only := inline_block(blocks)) is not None:
            return output.on_grid(only)
        result = np.empty(layout.shape + output.row_shape, output.dtype)
        reduce_now(blocks, "map", partial(_store, output, result))
        return result

    from dask.array import Array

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


def _summarise_each(summarise: Callable[[Block], Any], blocks: Iterator[Block]) -> Any:
    return fold((Span(number, 1), summary) for number, summary in enumerate(map(summarise, blocks)))


def _store(output: Output, result: np.ndarray, block: Block) -> None:
    output.store(block, result[... if block.index is None else block.layout.region(block.index)])


def _on_grid(output: Output, blocks: Iterator[Block]) -> np.ndarray:
    return output.on_grid(next(blocks))
