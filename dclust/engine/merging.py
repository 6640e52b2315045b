"""Summaries merge along one binary tree over the block numbers, however the tasks divide it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_TASKS_PER_THREAD = 2
_LARGE_TASK_BYTES = 2**26


class Span(NamedTuple):
    """A subtree: `size` is a power of two that divides `start`. The last span may overhang the blocks."""

    start: int
    size: int

    def indices(self, n_blocks: int) -> range:
        return range(self.start, min(self.start + self.size, n_blocks))


def spans(start: int, stop: int, largest: int) -> Iterator[Span]:
    """Cover a range of blocks exactly, with subtrees of at most `largest` blocks."""
    while start < stop:
        size = 1 << (max(1, largest).bit_length() - 1)
        while start % size or start + size > stop:
            size //= 2
        yield Span(start, size)
        start += size


def shared_out(start: int, stop: int, n_threads: int, largest: int) -> Iterator[Span]:
    """Yield spans in whole rounds of one for each thread, then smaller ones, so that threads end together."""
    size = 1 << (max(1, min(largest, (stop - start) // (_TASKS_PER_THREAD * n_threads))).bit_length() - 1)
    for step in (size, max(1, size // 2)):
        end = stop - (stop - start) % (step * n_threads)
        yield from spans(start, end, step)
        start = end
    yield from spans(start, stop, size // 4)


def fan_in(task_bytes: int) -> int:
    """Return how many summaries may wait for one merge."""
    return 8 if task_bytes < _LARGE_TASK_BYTES else 2


def merge(left: Any, right: Any) -> Any:
    """Combine two summaries without changing either.

    None is the summary of no rows. A summary with a `merge` method uses it, tuples and named tuples
    merge field by field, and everything else adds, so lists concatenate.
    """
    if left is None or right is None:
        return right if left is None else left
    if hasattr(left, "merge"):
        return left.merge(right)
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(merge, left, right))
    return left + right


def push(stack: list[tuple[Span, Any]], span: Span, summary: Any) -> None:
    """Add the next span's summary, and merge every subtree that it completes. `fold` finishes the stack."""
    while stack and stack[-1][0].size == span.size and span.start % (2 * span.size):
        sibling, earlier = stack.pop()
        span, summary = Span(sibling.start, 2 * span.size), merge(earlier, summary)
    stack.append((span, summary))


def fold(parts: Iterable[tuple[Span, Any]]) -> Any:
    """Merge the summaries of consecutive spans as the tree does, holding only a logarithmic number."""
    stack: list[tuple[Span, Any]] = []
    for span, summary in parts:
        push(stack, span, summary)
    total = None
    while stack:
        total = merge(stack.pop()[1], total)
    return total
