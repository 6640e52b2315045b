"""Blocks prepared without a graph, where there is no cluster and nothing for Dask to compute."""

from collections.abc import Iterator, Sequence
from typing import Any

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks, prepare
from dclust.engine.execution.graph_builder import client_for

_SMALL_BYTES = 2**26


def inline_block(blocks: Blocks) -> Block | None:
    """Return the only block, prepared here, or None if there are more or it takes a graph."""
    loaders = local_loaders(blocks) if blocks.layout.n_blocks == 1 else None
    return None if loaders is None else next(loaders[0])


def local_loaders(blocks: Blocks) -> list[Iterator[Block]] | None:
    """Return an iterator for each block, whose `next` prepares it here, or None if that takes a graph."""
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


def is_small(blocks: Blocks) -> bool:
    return blocks.in_memory and blocks.layout.n_blocks * blocks.block_bytes < _SMALL_BYTES
