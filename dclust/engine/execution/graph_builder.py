"""Builds the Dask graph of one round trip. A task takes one span of blocks through its stages."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

from dask.optimization import cull
from dask.task_spec import DataNode, List, TaskRef

from dclust.engine.blocks import Aligned, Blocks, Stage, prepare
from dclust.engine.context import Observer, active_client, current, local_threads
from dclust.engine.execution.dask_internals import new_task
from dclust.engine.execution.release_check import on_release, this_release
from dclust.engine.execution.scheduling import Graph, compute, start
from dclust.engine.execution.shared_values import held, released_later
from dclust.engine.execution.waiting import worker_threads
from dclust.engine.merging import Span, fan_in, fold, shared_out, spans

# A task costs milliseconds on a cluster, so it takes many blocks; the cap bounds what a failure loses.
MAX_SPAN = 64
# The scheduler sends each task its own copy of its arguments. Where the copies would come to more than
# this, the argument is a node of the graph instead, which each worker fetches once.
_COPIED_BYTES = 2**21
# Tells our tasks from those of others on the same scheduler.
KEY_MARK = "dclust_"


def client_for(blocks: Blocks) -> Any:
    """Return the client on whose cluster passes over the blocks run, or None if they run here."""
    if blocks.in_memory:
        return None
    return blocks.kept.client if blocks.kept.spans else active_client()


class Builder:
    """Collects the tasks of one round trip. A `lazy` graph needs nothing that a cluster now holds."""

    def __init__(self, blocks: Blocks, lazy: bool = False) -> None:
        self.blocks, self.lazy = blocks, lazy
        self.client = client_for(blocks)
        self._observer = Observer() if blocks.in_memory else current().observer
        self.graph: Graph = {}
        self._lazy_inputs: set[Aligned] = set()
        # Fresh keys, or a cluster would serve last night's blocks.
        self._token = KEY_MARK + uuid4().hex

    @cached_property
    def n_threads(self) -> int:
        return max(1, sum(worker_threads(self.client).values())) if self.client else local_threads()

    def add(self, name: str, function: Callable[..., Any], *arguments: Any, reads: bool = False) -> TaskRef:
        """Add a task. One that `reads` goes to any free worker, not to the one that has its arguments."""
        key = (f"{name}-{self._token}", len(self.graph))
        self.graph[key] = new_task(key, on_release, this_release(), function, *arguments, reads=reads)
        return TaskRef(key)

    def share(self, value: Any, n_tasks: int = 1) -> Any:
        """Return a node for an argument that many tasks take: within each task if small, else on its own."""
        if self.client is None or n_tasks * _pickled_bytes(value) < _COPIED_BYTES:
            return DataNode(None, value)
        return self.add("model", identity, DataNode(None, value))

    def cut(self, start: int, stop: int) -> list[Span]:
        """Divide blocks that are not kept among tasks."""
        if self.blocks.has_lazy_input:
            return list(spans(start, stop, 1))  # a task holds all its inputs at once
        return list(shared_out(start, stop, self.n_threads, MAX_SPAN))

    def all_spans(self) -> list[Span]:
        kept, n_blocks = self.blocks.kept, self.blocks.layout.n_blocks
        wanted = (self.blocks.within or Span(0, n_blocks)).indices(n_blocks)
        first = max(kept.n_blocks, wanted.start)
        ready = [span for span in kept.spans if span.start in wanted]
        return [*ready, *(self.cut(first, wanted.stop) if first < wanted.stop else ())]

    def visit(
        self, name: str, consume: Callable[..., Any], chosen: Sequence[Span], *given: Any
    ) -> list[TaskRef]:
        """Add a task per span, which hands the `given` nodes and then its prepared blocks to `consume`."""
        blocks, kept = self.blocks, self.blocks.kept
        first = kept.depth if all(span in kept.spans for span in chosen) else 0
        functions = [self._function(stage, len(chosen)) for stage in blocks.stages[first:]]
        shared, tasks = self.share(consume, len(chosen)), []
        for span in chosen:
            indices, is_kept = span.indices(blocks.layout.n_blocks), span in kept.spans
            depth, starts = (kept.depth, kept.spans[span]) if is_kept else (0, indices)
            pieces = [self._piece(a, i) for s in blocks.stages[depth:] for a in s.inputs for i in indices]
            counts = tuple(len(stage.inputs) for stage in blocks.stages[depth:])
            reads = not (is_kept or any(isinstance(piece, TaskRef) for piece in pieces))
            starts = starts if isinstance(starts, TaskRef) else DataNode(None, starts)
            arguments = shared, List(*given), List(*functions[depth - first :]), counts, starts, *pieces
            # Dask judges tasks by their name's group, and would take these away from their blocks too.
            tasks.append(self.add(f"{name}-kept" if is_kept else name, _visit, *arguments, reads=reads))
        return tasks

    def merge(self, parts: list[tuple[Span, TaskRef]]) -> TaskRef:
        """Merge on the workers, a few levels of the tree per task."""
        width, factor = max(span.size for span, _ in parts), fan_in(current().reserve.task_bytes)
        while len(parts) > 1:
            groups: dict[Span, list[tuple[Span, TaskRef]]] = {}
            width *= factor
            for span, task in parts:
                groups.setdefault(Span(span.start // width * width, width), []).append((span, task))
            parts = [(span, self._merged(group)) for span, group in groups.items()]
        return parts[0][1]

    def finished(self, wanted: Sequence[TaskRef]) -> tuple[Graph, list[Any]]:
        """Return the graph, with what it needs of any Dask input, and the keys of the wanted tasks."""
        keys = [task.key for task in wanted]
        if not self._lazy_inputs:
            return self.graph, keys
        graph, lasting = dict(self.graph), set()
        for source in self._lazy_inputs:
            graph.update(source.graph)
            lasting |= source.lasting_keys(on_cluster=self.client is not None)
        return cull(graph if self.lazy else self._with_held(graph, keys, lasting), keys)[0], keys

    def compute(self, wanted: Sequence[TaskRef]) -> list[Any]:
        return compute(*self.finished(wanted), self.client, self._observer)

    def _function(self, stage: Stage, n_tasks: int) -> Any:
        """Return a node for a stage's function. A large one, such as a reader, is sent once for the fit."""
        if self.client is None or self.lazy:
            return self.share(stage.function, n_tasks)
        if (node := held().get((self.client, stage))) is None:
            node = self.share(stage.function, n_tasks)
            if isinstance(node, TaskRef):
                (node,) = released_later(start({node.key: self.graph[node.key]}, [node.key], self.client))
                held()[self.client, stage] = node
        if isinstance(node, TaskRef):
            self.graph[node.key] = node
        return node

    def _with_held(self, graph: Graph, keys: list[Any], lasting: set[Any]) -> Graph:
        """Return what the keys need of a graph, with the results of the `lasting` nodes in their place."""
        known = held().setdefault(self.client, {})
        needed = cull(graph := graph | {key: known[key] for key in lasting & known.keys()}, keys)[0]
        if new := list((lasting & needed.keys()) - known.keys()):
            part = cull(needed, new)[0]
            if self.client:
                known.update(zip(new, released_later(start(part, new, self.client)), strict=True))
            else:
                known.update(
                    zip(new, map(DataNode, new, compute(part, new, None, self._observer)), strict=True)
                )
        return needed | {key: known[key] for key in new}

    def _merged(self, group: list[tuple[Span, TaskRef]]) -> TaskRef:
        covered, tasks = zip(*group, strict=True)
        return tasks[0] if len(tasks) == 1 else self.add("merge", partial(_fold, covered), List(*tasks))

    def _piece(self, source: Aligned, index: int) -> Any:
        if not source.is_lazy:
            return DataNode(None, source.piece(index))
        self._lazy_inputs.add(source)
        return TaskRef(source.key(index))


def _pickled_bytes(value: Any) -> int:
    from distributed.protocol.pickle import dumps

    arrays: list[Any] = []  # measured where they lie
    return len(dumps(value, buffer_callback=arrays.append)) + sum(array.raw().nbytes for array in arrays)


def _visit(
    consume: Callable[..., Any],
    given: list[Any],
    functions: list[Any],
    counts: tuple[int, ...],
    starts: Sequence[Any],
    *pieces: Any,
) -> Any:
    supplies = [iter(pieces[number :: len(starts)]) for number in range(len(starts))]
    nested = [[[next(supply) for _ in range(count)] for count in counts] for supply in supplies]
    return consume(*given, prepare(functions, starts, nested))


def _fold(covered: Sequence[Span], summaries: list[Any]) -> Any:
    return fold(zip(covered, summaries, strict=True))


def identity(value: Any) -> Any:
    return value
