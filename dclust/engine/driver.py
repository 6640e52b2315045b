"""The one loop that advances every algorithm, and alone deals with the observer."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from dclust.engine.block import Block, join
from dclust.engine.blocks import Blocks
from dclust.engine.context import current
from dclust.engine.execution.graph_builder import Builder, client_for
from dclust.engine.execution.pairs import reduce_pairs
from dclust.engine.execution.reducing import reduce_now
from dclust.engine.execution.shared_values import holding
from dclust.engine.execution.without_graph import inline_block
from dclust.engine.passes import Fit, Pairs, Reduce, Request, Whole
from dclust.engine.resources import resources
from dclust.engine.threads import blas_threads

T = TypeVar("T")


@holding()
def drive(fit: Fit[T]) -> T:
    """Run a fit to its end. A fit may itself call this for work on a sample that it holds."""
    observer = current().observer
    answers: Any = None
    while True:
        try:
            requests = fit.send(answers)
        except StopIteration as finished:
            return finished.value
        answers = [None] * len(requests)
        for numbers in _shared_passes(requests):
            observer.check()
            group = [requests[number] for number in numbers]
            blocks, name = group[0].blocks, _name(group[0].function)
            run = partial(_RUNNERS[type(group[0])], blocks, name, group)
            results = run() if blocks.in_memory else observer.run_pass(_identity(group), run)
            for number, result in zip(numbers, results, strict=True):
                answers[number] = result


def _shared_passes(requests: list[Request]) -> list[list[int]]:
    """Group the requests' numbers by the pass that answers them."""
    groups: dict[tuple[type, Blocks], list[int]] = {}
    for number, request in enumerate(requests):
        groups.setdefault((type(request), request.blocks), []).append(number)
    return list(groups.values())


def _identity(group: list[Request]) -> str:
    """Name what a pass asks, and of which blocks. A recorded answer stands in only under the same name."""
    within = group[0].blocks.within
    names = ",".join(dict.fromkeys(_name(request.function) for request in group))
    return f"{names}*{len(group)}" + (f"@{within.start}+{within.size}" if within else "")


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__).strip("_")


def _reduce(blocks: Blocks, name: str, group: list[Any]) -> tuple[Any, ...]:
    functions = [(request.function, request.include_empty) for request in group]
    return reduce_now(blocks, name, partial(_summarise_all, functions), [request.bulky for request in group])


def _summarise_all(functions: list[tuple[Callable[[Block], Any], bool]], block: Block) -> tuple[Any, ...]:
    return tuple(function(block) if len(block) or always else None for function, always in functions)


def _run_whole(blocks: Blocks, name: str, group: list[Any]) -> list[Any]:
    if len(group) == 1 and (only := inline_block(blocks)) is not None:
        with blas_threads(1):  # as in a graph
            return [group[0].function(join([only]))]
    results: list[Any] = []
    for batch in _side_by_side(group, blocks):
        builder = Builder(blocks)
        whole = builder.add("gather", _join, *builder.visit("read", list, builder.all_spans()))
        tasks = [
            builder.add(name, operator.call, builder.share(request.function), whole) for request in batch
        ]
        results += builder.compute(tasks)
    return results


def _pairs(blocks: Blocks, name: str, group: list[Any]) -> list[Any]:
    # One band at a time bounds the memory, and reading is the small part of this work.
    return [reduce_pairs(request, name) for request in group]


_RUNNERS = {Reduce: _reduce, Whole: _run_whole, Pairs: _pairs}


def _side_by_side(group: list[Whole], blocks: Blocks) -> Iterator[list[Whole]]:
    """Yield batches of tasks that fit in memory even if the scheduler puts a whole batch on one worker."""
    available = resources(client_for(blocks))
    batch: list[Whole] = []
    for request in group:
        peaks = sorted((other.peak_bytes for other in [*batch, request]), reverse=True)
        if batch and sum(peaks[: available.threads_each]) > available.memory_each:
            yield batch
            batch = []
        batch.append(request)
    yield batch


def _join(*parts: list[Block]) -> Block:
    return join([block for part in parts for block in part])
