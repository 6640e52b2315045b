"""A reduce over pairs: every block meets one band of rows, which is picked out of all the blocks.

A task for each pair of blocks would make a graph of quadratic size, and Dask would hold every block
until its last pair was done. A band is one bounded value that travels from worker to worker, and the
caller covers all pairs of rows by asking for one band after another.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dclust.engine.block import Block
from dclust.engine.execution.graph_builder import Builder
from dclust.engine.execution.reducing import summarise_each
from dclust.engine.execution.scheduling import start
from dclust.engine.execution.without_graph import inline_block
from dclust.engine.merging import Span
from dclust.engine.passes import Pairs


def reduce_pairs(request: Pairs, name: str) -> Any:
    if (only := inline_block(request.blocks)) is not None:
        return request.function(request.assemble([request.pick(only)]), only)

    # Two graphs: in one, Dask would keep each input chunk from its first use to its second.
    builder = Builder(request.blocks)
    picked = builder.visit("pick", partial(_pick_each, request.pick), builder.all_spans())
    task = builder.add("band", _assemble, builder.share(request.assemble), *picked)
    if builder.client:
        (band,) = start(*builder.finished([task]), builder.client)
    else:
        band = builder.share(builder.compute([task])[0])

    builder = Builder(request.blocks)
    # Blocks differ in cost and each takes long, so those that are not kept get a task each.
    kept, n_blocks = request.blocks.kept, request.blocks.layout.n_blocks
    covered = [*kept.spans, *(Span(index, 1) for index in range(kept.n_blocks, n_blocks))]
    tasks = builder.visit(name, partial(_compare_each, request.function), covered, band)
    return builder.compute([builder.merge(list(zip(covered, tasks, strict=True)))])[0]


def _pick_each(pick: Callable[[Block], Any], blocks: Iterator[Block]) -> list[Any]:
    return [pick(block) for block in blocks if len(block)]


def _assemble(assemble: Callable[[list[Any]], Any], *picked: list[Any]) -> Any:
    return assemble([part for parts in picked for part in parts])


def _compare_each(compare: Callable[[Any, Block], Any], band: Any, blocks: Iterator[Block]) -> Any:
    return summarise_each(lambda block: compare(band, block) if len(block) else None, blocks)
