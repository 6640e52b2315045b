"""The only place that builds Dask graphs. A task takes one span of blocks through its stages."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any
from uuid import uuid4

import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from dclust.engine.block import Block, Output
from dclust.engine.blocks import Aligned, Blocks, Kept, prepare
from dclust.engine.context import Observer, active_client, current, local_threads
from dclust.engine.merging import Span, fold, spans
from dclust.engine.scheduling import Graph, compute, start

# A task costs milliseconds on a cluster, so there are few; the cap bounds the work that a failure loses.
_TASKS_PER_THREAD = 2
_MAX_SPAN = 64
_FAN_IN = 8
_BLOCKS_PER_THREAD = 16  # in a part of a pass
# A larger function is one node of the graph, which each worker fetches once, instead of part of every task.
_INLINE_BYTES = 2**18
# Threads cost more than they save on a shorter pass. The merge tree, and so the answer, is the same.
_INLINE_SECONDS = 1e-3
SMALL_BYTES = 2**23


class Builder:
    """Collects the tasks of one round trip over some blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.client = client_for(blocks)
        self.graph: Graph = {}
        self._lazy_inputs: set[Aligned] = set()
        # Fresh keys, or a cluster would serve last night's blocks.
        self._token = uuid4().hex

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{name}-{self._token}", len(self.graph))
        self.graph[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, value: Any) -> Any:
        """An argument that many tasks take."""
        if self.client is None or len(pickle.dumps(value)) < _INLINE_BYTES:
            return DataNode(None, value)
        return self.add("model", _identity, DataNode(None, value))

    def cut(self, start: int, stop: int) -> list[Span]:
        """Divide blocks that are not kept among tasks."""
        if any(source.is_lazy for stage in self.blocks.stages for source in stage.inputs):
            return list(spans(start, stop, 1))  # a task holds all its inputs at once
        n_threads = sum(self.client.nthreads().values()) if self.client else local_threads()
        return list(
            spans(start, stop, min(_MAX_SPAN, (stop - start) // (_TASKS_PER_THREAD * n_threads or 1)))
        )

    def all_spans(self) -> list[Span]:
        kept, n_blocks = self.blocks.kept, self.blocks.layout.n_blocks
        wanted = (self.blocks.within or Span(0, n_blocks)).indices(n_blocks)
        first = max(kept.n_blocks, wanted.start)
        held = [span for span in kept.spans if span.start in wanted]
        return [*held, *(self.cut(first, wanted.stop) if first < wanted.stop else ())]

    def visit(
        self, name: str, consume: Callable[..., Any], chosen: Sequence[Span], *given: Any
    ) -> list[TaskRef]:
        """One task per span, which hands the `given` nodes and then its prepared blocks to `consume`."""
        blocks, kept = self.blocks, self.blocks.kept
        shared = self.share((consume, [stage.function for stage in blocks.stages]))
        tasks = []
        for span in chosen:
            indices = span.indices(blocks.layout.n_blocks)
            depth, starts = (kept.depth, kept.spans[span]) if span in kept.spans else (0, indices)
            pieces = [self._piece(a, i) for i in indices for s in blocks.stages[depth:] for a in s.inputs]
            counts = tuple(len(stage.inputs) for stage in blocks.stages[depth:])
            starts = starts if isinstance(starts, TaskRef) else DataNode(None, starts)
            tasks.append(self.add(name, _visit, shared, List(*given), depth, counts, starts, *pieces))
        return tasks

    def merge(self, parts: list[tuple[Span, TaskRef]]) -> TaskRef:
        """Merge on the workers, a few levels of the tree per task."""
        width = max(span.size for span, _ in parts)
        while len(parts) > 1:
            width *= _FAN_IN
            groups: dict[Span, list[tuple[Span, TaskRef]]] = {}
            for span, task in parts:
                groups.setdefault(Span(span.start // width * width, width), []).append((span, task))
            parts = [(span, self._merged(group)) for span, group in groups.items()]
        return parts[0][1]

    def finished(self, wanted: Sequence[TaskRef]) -> tuple[Graph, list[Any]]:
        keys = [task.key for task in wanted]
        if not self._lazy_inputs:
            return self.graph, keys
        graph = dict(self.graph)
        for source in self._lazy_inputs:
            graph.update(source.optimized.__dask_graph__())
        return cull(graph, keys)[0], keys

    def compute(self, wanted: Sequence[TaskRef]) -> list[Any]:
        observer = Observer() if self.blocks.in_memory else current().observer
        return compute(*self.finished(wanted), self.client, observer)

    def _merged(self, group: list[tuple[Span, TaskRef]]) -> TaskRef:
        covered, tasks = zip(*group, strict=True)
        return tasks[0] if len(tasks) == 1 else self.add("merge", partial(_fold, covered), List(*tasks))

    def _piece(self, source: Aligned, index: int) -> Any:
        if not source.is_lazy:
            return DataNode(None, source.piece(index))
        self._lazy_inputs.add(source)
        return TaskRef(source.key(index))


def client_for(blocks: Blocks) -> Any:
    if blocks.in_memory:
        return None
    return blocks.kept.client if blocks.kept.spans else active_client()


def in_parts(blocks: Blocks) -> dict[Span, Blocks]:
    """Subtrees to reduce one after another, so that a checkpoint can hold part of a long pass.

    `fold` gives their summaries the value of a single pass. Each has work for every thread.
    """
    client = client_for(blocks)
    n_threads = sum(client.nthreads().values()) if client else local_threads()
    size = max(_MAX_SPAN, 1 << (_BLOCKS_PER_THREAD * n_threads - 1).bit_length())
    parts = (Span(start, size) for start in range(0, blocks.layout.n_blocks, size))
    return {part: replace(blocks, within=part) for part in parts}


def inline_block(blocks: Blocks) -> Block | None:
    """The only block, when there is no cluster and nothing for Dask to compute."""
    found = _inline(blocks) if blocks.layout.n_blocks == 1 else None
    return None if found is None else next(found)


def _inline(blocks: Blocks) -> Iterator[Block] | None:
    """The blocks, prepared on this thread, unless that takes a cluster or a Dask array's graph."""
    n_blocks, kept = blocks.layout.n_blocks, blocks.kept
    if client_for(blocks) is not None or kept.n_blocks not in (0, n_blocks):
        return None
    stages = blocks.stages[kept.depth :]
    starts: Sequence[Any] = [block for held in kept.spans.values() for block in held] or range(n_blocks)
    if not stages:
        return iter(starts)
    if any(source.is_lazy for stage in stages for source in stage.inputs):
        return None
    pieces = [[[source.piece(i) for source in stage.inputs] for stage in stages] for i in range(n_blocks)]
    return prepare([stage.function for stage in stages], starts, pieces)


def reduce_now(blocks: Blocks, name: str, summarise: Callable[[Block], Any]) -> Any:
    if (only := inline_block(blocks)) is not None:
        return summarise(only)
    started = perf_counter()
    if blocks.kept.seconds.get(name, inf) < _INLINE_SECONDS and (here := _inline(blocks)) is not None:
        summary = _summarise_each(summarise, here)
    else:
        builder = Builder(blocks)
        covered = builder.all_spans()
        tasks = builder.visit(name, partial(_summarise_each, summarise), covered)
        (summary,) = builder.compute([builder.merge(list(zip(covered, tasks, strict=True)))])
    blocks.kept.seconds[name] = perf_counter() - started
    return summary


def keep_leading(blocks: Blocks, n_blocks: int, n_bytes: int) -> Blocks:
    """Prepare the first blocks and hold them where the tasks run, until the result is dropped."""
    is_small = blocks.layout.n_blocks == 1 or (blocks.in_memory and n_bytes < SMALL_BYTES)
    if is_small and n_blocks == blocks.layout.n_blocks and (here := _inline(blocks)) is not None:
        each = {Span(index, 1): [block] for index, block in enumerate(here)}
        return replace(blocks, kept=Kept(len(blocks.stages), each, n_bytes))
    builder = Builder(blocks)
    # Spans that an earlier stage keeps are reused whole, so that their blocks are not read again.
    chosen = [span for span in blocks.kept.spans if span.start + span.size <= n_blocks]
    chosen += builder.cut(sum(span.size for span in chosen), n_blocks)
    tasks = builder.visit("read", list, chosen)
    held = start(*builder.finished(tasks), builder.client) if builder.client else builder.compute(tasks)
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
    builder = Builder(replace(blocks, kept=Kept()))
    tasks = builder.visit("map", partial(_on_grid, output), list(spans(0, layout.n_blocks, 1)))
    graph, keys = builder.finished(tasks)
    name = f"rows-{uuid4().hex}"
    for index, key in enumerate(keys):
        cell = (name, *layout.cell(index), *(0,) * len(output.row_shape))
        graph[cell] = Task(cell, _identity, TaskRef(key))
    chunks = layout.chunks + tuple((size,) for size in output.row_shape)
    return Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), output.dtype))


def _visit(
    shared: Any, given: list[Any], depth: int, counts: tuple[int, ...], starts: Sequence[Any], *pieces: Any
) -> Any:
    consume, functions = shared
    supply = iter(pieces)
    nested = [[[next(supply) for _ in range(count)] for count in counts] for _ in starts]
    return consume(*given, prepare(functions[depth:], starts, nested))


def _summarise_each(summarise: Callable[[Block], Any], blocks: Iterator[Block]) -> Any:
    return fold((Span(number, 1), summary) for number, summary in enumerate(map(summarise, blocks)))


def _fold(covered: Sequence[Span], summaries: list[Any]) -> Any:
    return fold(zip(covered, summaries, strict=True))


def _store(output: Output, result: np.ndarray, block: Block) -> None:
    output.store(block, result[... if block.index is None else block.layout.region(block.index)])


def _on_grid(output: Output, blocks: Iterator[Block]) -> np.ndarray:
    return output.on_grid(next(blocks))


def _identity(value: Any) -> Any:
    return value
