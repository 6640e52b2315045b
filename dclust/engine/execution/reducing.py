"""One pass: directly where that is quicker, else as a Dask graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import current
from dclust.engine.execution.graph_builder import MAX_SPAN, Builder, identity
from dclust.engine.execution.placement import share_again
from dclust.engine.execution.without_graph import is_small, local_loaders
from dclust.engine.merging import Span, fold, merge
from dclust.engine.threads import on_threads

# Threads, and then a graph, cost more than they save on a pass of fewer multiplications than these.
_THREADS_WORK, _GRAPH_WORK = 2**22, 2**33
_ROW_WORK = 128  # what handling a row costs, however few its features
# Blocks for each thread in a part of a pass. With many threads, small tasks would swamp the scheduler.
_FEWEST_EACH, _MOST_EACH = 16, 2 * MAX_SPAN
# Merging a few small summaries here saves a cluster a round trip.
_FEW_TASKS, _FEW_VALUES = 32, 2**21


def in_parts(blocks: Blocks) -> dict[Span, Blocks]:
    """Return subtrees to reduce one after another, so that a checkpoint can hold part of a long pass.

    `fold` gives their summaries the value of a single pass. Each has work for every thread.
    """
    n_threads = Builder(blocks).n_threads
    size = max(MAX_SPAN, 1 << (min(_MOST_EACH, _FEWEST_EACH * n_threads) * n_threads - 1).bit_length())
    size = current().observer.choose("part size", size)
    parts = (Span(start, size) for start in range(0, blocks.layout.n_blocks, size))
    return {part: replace(blocks, within=part) for part in parts}


def reduce_now(
    blocks: Blocks, name: str, summarise: Callable[[Block], Any], bulky: Sequence[bool] = ()
) -> Any:
    """Summarise every block, and return the merged summary, which is the same by every route.

    If a summary is a tuple, `bulky` tells which of its fields are so in the sense of `reduce`.
    """
    size = blocks.kept.summary_sizes.get(name) or inf
    work = _work(blocks, size)
    is_brief = work == 0 or (blocks.within is None and (work < _GRAPH_WORK or is_small(blocks)))
    if is_brief and (loaders := local_loaders(blocks)) is not None:
        each: Any = map if work < _THREADS_WORK else on_threads
        summary = summarise_each(identity, each(lambda loader: summarise(next(loader)), loaders))
    else:
        share_again(blocks.kept)
        builder = Builder(blocks)
        covered = builder.all_spans()
        tasks = builder.visit(name, partial(summarise_each, summarise), covered)
        if builder.client and any(bulky):
            summary = _reduce_bulky(builder, covered, tasks, bulky)
        elif builder.client and len(tasks) <= min(_FEW_TASKS, _FEW_VALUES / size):
            summary = fold(zip(covered, builder.compute(tasks), strict=True))
        else:
            (summary,) = builder.compute([builder.merge(list(zip(covered, tasks, strict=True)))])
    blocks.kept.summary_sizes[name] = _n_values(summary)
    return summary


def _work(blocks: Blocks, summary_size: float) -> float:
    """Estimate the multiplications that could be shared out: each row meets each value of the summary.

    That holds for centres, covariances and mixtures alike. A pass that reads a store is never taken as brief.
    """
    if blocks.layout.n_blocks == 1:
        return 0
    if not (blocks.in_memory or blocks.kept.spans):
        return inf
    return blocks.layout.n_rows * (_ROW_WORK + blocks.n_features + summary_size)


def _n_values(summary: Any) -> int:
    """Count the numbers in a summary."""
    if isinstance(summary, np.ndarray):
        return summary.size
    if isinstance(summary, tuple | list):
        return sum(map(_n_values, summary))
    if hasattr(summary, "__dict__"):
        return sum(map(_n_values, vars(summary).values()))
    return 0 if summary is None else 1


def _reduce_bulky(builder: Builder, covered: list[Span], tasks: list[TaskRef], bulky: Sequence[bool]) -> Any:
    """Merge the bulky fields of the tasks' summaries here, and the others on the workers."""
    large, small = (
        [builder.add("fields", partial(_only, wanted), task) for task in tasks]
        for wanted in (bulky, [not each for each in bulky])
    )
    *parts, others = builder.compute([*large, builder.merge(list(zip(covered, small, strict=True)))])
    return merge(fold(zip(covered, parts, strict=True)), others)


def _only(wanted: Sequence[bool], summary: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(field if is_wanted else None for field, is_wanted in zip(summary, wanted, strict=True))


def summarise_each(summarise: Callable[[Block], Any], blocks: Iterator[Block]) -> Any:
    return fold((Span(number, 1), summary) for number, summary in enumerate(map(summarise, blocks)))
