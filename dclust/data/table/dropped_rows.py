"""What reading leaves out: counted beside a pass that is made anyway, and then judged."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks, RowKind, Stage
from dclust.engine.passes import Fit, Pairs, Reduce, Request, Whole, reduce
from dclust.errors import InputError, warn, warnings_to

T = TypeVar("T")


def losses_of(block: Block) -> np.ndarray | None:
    return block.losses


def without_partial_rows(block: Block, keep: np.ndarray) -> Block:
    """Return the block without the rows that have too many gaps, which are counted among its losses."""
    kept = block.where(keep)
    if kept is block or block.losses is None:
        return kept
    losses = block.losses.copy()
    losses[:2] += np.array([-1, 1]) * (len(block) - len(kept))
    return replace(kept, losses=losses)


def judge_losses(reader: Any, losses: np.ndarray | None) -> None:
    """Warn of values outside a valid range, and refuse a table that loses most of its rows to gaps.

    `losses` is the sum of every `Block.losses`: the rows that are kept, those that are left out though they
    hold some values, and for each of the reader's fields the values outside its valid range.
    """
    if losses is None:
        return
    n_complete, n_partial, *n_invalid = losses.tolist()
    for field, count in zip(reader.fields, n_invalid, strict=True):
        if count:
            warn(
                f"{count:,} values of {field.name} lie outside its valid range, and count as missing. "
                'If the range is wrong, set valid_range = "ignore".'
            )
    if n_partial <= n_complete or reader.drops_most_rows:
        return
    n_rows = n_complete + n_partial
    if reader.kind is RowKind.WITH_GAPS:
        warn(
            f"{n_partial:,} of the {n_rows:,} rows that hold values have too few of them to be filled, and "
            "count as missing. Lower min_valid in the fill step to keep them."
        )
    else:
        raise InputError(
            f"Only {n_complete:,} of the {n_rows:,} rows that hold values have every feature, so "
            f"{n_partial / n_rows:.0%} would be left out. Fill the gaps first, as with a fill step; select "
            'features with fewer gaps; or set incomplete_rows = "drop" to cluster only the complete rows.'
        )


def judge_rows_outside(reader: Any, n_outside: int, n_kept: int) -> None:
    """Refuse a job whose log step leaves out most of the rows."""
    if n_outside > n_kept and reader is not None and not reader.drops_most_rows:
        raise InputError(
            f"{n_outside:,} of {n_outside + n_kept:,} rows have a value with no logarithm, and would be left "
            'out. Raise the offset of the log step, or set incomplete_rows = "drop" to go on without them.'
        )


def judging_losses(fit: Fit[T], blocks: Blocks) -> Fit[T]:
    """Run the fit, and count and judge the losses in its first pass over all of the blocks."""
    reader = blocks.stages[0].function
    if not getattr(reader, "has_losses_to_judge", False):
        return (yield from fit)
    result, is_judged = yield from _counting(fit, blocks, partial(judge_losses, reader), (Reduce, Whole))
    if not is_judged:
        judge_losses(reader, (yield from reduce(blocks, losses_of, include_empty=True)))
    return result


def refusing_early(fit: Fit[T], blocks: Blocks, reader: Any) -> Fit[T]:
    """Run a job's fit, and refuse great losses after its first pass over all of the blocks, if it makes one.

    This only spares the user a useless fit. The pass that writes the result judges in full, and warns.
    """
    if reader is None or not reader.has_losses_to_judge:
        return (yield from fit)

    def judge_quietly(losses: np.ndarray | None) -> None:
        with warnings_to(None):
            judge_losses(reader, losses)

    return (yield from _counting(fit, blocks, judge_quietly, (Reduce,)))[0]


def _counting(
    fit: Fit[T], blocks: Blocks, judge: Callable[[Any], None], kinds: tuple[type[Request], ...]
) -> Fit[tuple[T, bool]]:
    """Return the fit's result, and whether it made a request of these kinds in which losses were judged."""
    is_judged = False
    answers: Any = None
    while True:
        try:
            requests = fit.send(answers)
        except StopIteration as finished:
            return finished.value, is_judged
        if not is_judged and isinstance(count := _beside(requests[0], blocks.stages[0]), kinds):
            *answers, losses = yield [*requests, count]
            judge(losses)
            is_judged = True
        else:
            answers = yield requests


def _beside(request: Request, source: Stage) -> Request | None:
    """A request for the losses that shares another's pass, if that reads every block of the source."""
    if isinstance(request, Pairs) or request.blocks.within or request.blocks.stages[0] is not source:
        return None
    if isinstance(request, Whole):
        return Whole(request.blocks, losses_of, 0)
    return Reduce(request.blocks, losses_of, include_empty=True)
