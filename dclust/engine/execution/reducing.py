"""One pass: directly where that is quicker, else as a Dask graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

from dask.task_spec import TaskRef

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import current
from dclust.engine.execution.graph_builder import MAX_SPAN, Builder, identity
from dclust.engine.execution.placement import share_again
from dclust.engine.execution.without_graph import inline_block, is_small, local_loaders
from dclust.engine.merging import Span, fold, merge
from dclust.engine.threads import on_threads

# A graph, and then threads, cost more than they save on a shorter pass. The merge tree is the same.
_DIRECT_SECONDS = 0.03
_SERIAL_SECONDS = 2e-4
# Blocks for each thread in a part of a pass. With many threads, small tasks would swamp the scheduler.
_FEWEST_EACH, _MOST_EACH = 16, 2 * MAX_SPAN
# A pass this short has small summaries, and merging a few of them here saves a cluster a round trip.
_BRIEF_SECONDS = 0.25
_FEW_TASKS = 32


def in_parts(blocks: Blocks) -> dict[Span, Blocks]:
    """Subtrees to reduce one after another, so that a checkpoint can hold part of a long pass.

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
    """If a summary is a tuple, `bulky` tells which of its fields are so in the sense of `reduce`."""
    if (only := inline_block(blocks)) is not None:
        return summarise(only)
    started, last_seconds = perf_counter(), blocks.kept.seconds.get(name, inf)
    is_direct = blocks.within is None and (last_seconds < _DIRECT_SECONDS or is_small(blocks))
    if is_direct and (loaders := local_loaders(blocks)) is not None:
        each: Any = map if last_seconds < _SERIAL_SECONDS else on_threads
        summary = summarise_each(identity, each(lambda loader: summarise(next(loader)), loaders))
    else:
        share_again(blocks.kept)
        builder = Builder(blocks)
        covered = builder.all_spans()
        tasks = builder.visit(name, partial(summarise_each, summarise), covered)
        if builder.client and any(bulky):
            summary = _reduce_bulky(builder, covered, tasks, bulky)
        elif builder.client and last_seconds < _BRIEF_SECONDS and len(tasks) <= _FEW_TASKS:
            summary = fold(zip(covered, builder.compute(tasks), strict=True))
        else:
            (summary,) = builder.compute([builder.merge(list(zip(covered, tasks, strict=True)))])
    blocks.kept.seconds[name] = perf_counter() - started
    return summary


def _reduce_bulky(builder: Builder, covered: list[Span], tasks: list[TaskRef], bulky: Sequence[bool]) -> Any:
    """The bulky fields merge here, and the others on the workers."""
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
