"""What an algorithm can ask for. It is a generator, so that its loop reads like the mathematics:

    def mean(blocks):
        total, count = yield from reduce(blocks, sum_and_count)
        return total / count

`dclust.engine.driver.drive` answers the requests, and `together` lets several fits share passes.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.errors import NO_ROWS, InputError, warnings_to

T = TypeVar("T")


@dataclass(frozen=True)
class Reduce:
    """The request that `reduce` makes."""

    blocks: Blocks
    function: Callable[[Block], Any]
    include_empty: bool = False
    bulky: bool = False
    is_closing: bool = False


@dataclass(frozen=True)
class Whole:
    """The request that `run_whole` makes."""

    blocks: Blocks
    function: Callable[[Block], Any]
    peak_bytes: int


@dataclass(frozen=True)
class Pairs:
    """The request that `pairs` makes."""

    blocks: Blocks
    function: Callable[[Any, Block], Any]
    pick: Callable[[Block], Any]
    assemble: Callable[[list[Any]], Any]


Request = Reduce | Whole | Pairs
Fit = Generator[list[Request], list[Any], T]


def reduce(
    blocks: Blocks, summarise: Callable[[Block], T], include_empty: bool = False, bulky: bool = False
) -> Fit[T]:
    """Summarise each block that has rows in one pass, and merge as `dclust.engine.merging.merge` does.

    A summary is absolute, so that a retry is harmless, and is made of arrays, numbers, lists, tuples
    and dclust's own records, so that a checkpoint can store it. `bulky` ones are large and only join
    when they merge, so they go straight to the driver: no worker has room for them all.
    """
    (summary,) = yield [Reduce(blocks, summarise, include_empty, bulky)]
    if summary is None and not include_empty:
        raise InputError(NO_ROWS)
    return summary


def count_rows(blocks: Blocks) -> Fit[int]:
    return reduce(blocks, len)


def run_whole(blocks: Blocks, function: Callable[[Block], T], peak_bytes: int) -> Fit[T]:
    """Call a function on all the rows, gathered in one task on a worker.

    Warnings do not travel back from a worker: return the facts and warn afterwards.
    """
    (result,) = yield [Whole(blocks, function, peak_bytes)]
    return result


def pairs(
    blocks: Blocks,
    pick: Callable[[Block], Any],
    assemble: Callable[[list[Any]], Any],
    compare: Callable[[Any, Block], T],
) -> Fit[T]:
    """Assemble a band from what is picked out of each block, then reduce `compare(band, block)`: two passes.

    Each worker holds the band, so the caller keeps it small. It never passes through the driver.
    """
    (summary,) = yield [Pairs(blocks, compare, pick, assemble)]
    return summary


def as_closing(fit: Fit[None]) -> Fit[None]:
    """Ask for a fit of one `reduce` as a model's closing pass, which changes none of the model's outputs."""
    (request,) = next(fit)
    answers = yield [replace(cast("Reduce", request), is_closing=True)]
    with suppress(StopIteration):
        fit.send(answers)


def until_closing(fit: Fit[T], unfinished: T) -> Fit[T]:
    """Run a fit up to its closing pass, and return `unfinished`. A later pass takes that one as a `Rider`."""
    requests = next(fit)
    while not any(isinstance(request, Reduce) and request.is_closing for request in requests):
        requests = fit.send((yield requests))
    return unfinished


class Rider:
    """A fit of one `reduce`, whose summary is collected by another pass over the `host` blocks."""

    def __init__(self, fit: Fit[None], host: Blocks) -> None:
        (request,) = next(fit)
        further = [stage.function for stage in request.blocks.stages[len(host.stages) :]]
        self._fit, self.summarise = fit, partial(_summarise_after, further, request.function)

    def finish(self, summary: Any) -> None:
        with suppress(StopIteration):
            self._fit.send([summary])


def _summarise_after(functions: list[Callable[[Block], Block]], summarise: Any, block: Block) -> Any:
    for function in functions:
        block = function(block)
    return summarise(block) if len(block) else None


def withholding(fit: Fit[T], warnings: list[str]) -> Fit[T]:
    """Run a fit, and put its warnings in a list. Those of fits that advance beside it are not caught."""
    answers: Any = None
    while True:
        try:
            with warnings_to(warnings.append):
                requests = fit.send(answers)
        except StopIteration as finished:
            return finished.value
        answers = yield requests


def together(fits: Iterable[Fit[Any]]) -> Fit[list[Any]]:
    """Advance several fits in step, so that their passes over the same `Blocks` object are one."""
    running = dict(enumerate(fits))
    results: list[Any] = [None] * len(running)
    answers: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = running[number].send(answer)
            except StopIteration as finished:
                results[number] = finished.value
        if not asked:
            return results
        replies = iter((yield [request for requests in asked.values() for request in requests]))
        answers = {number: [next(replies) for _ in requests] for number, requests in asked.items()}
