"""Positions chosen along one axis, and the chunks that they fall in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# A range always has a step of one. An array holds no position twice.
Pick = range | np.ndarray
UNMATCHED = -1  # in an array that is aligned with another, for a coordinate that it lacks


def as_pick(positions: np.ndarray) -> Pick:
    if len(positions) and (np.diff(positions) == 1).all():
        return range(int(positions[0]), int(positions[-1]) + 1)
    return positions


def as_index(pick: Pick) -> slice | np.ndarray:
    return slice(pick.start, pick.stop) if isinstance(pick, range) else pick


def touched(pick: Pick, step: int) -> list[int]:
    """Return the numbers of the chunks that hold the positions, in order."""
    if isinstance(pick, range):
        return list(range(pick.start // step, -(-pick.stop // step))) if pick else []
    return np.unique(pick // step).tolist()


def cuts(pick: Pick, step: int) -> dict[int, tuple[Any, Any]]:
    """Return, for each chunk that is touched, the positions within it and their places in the pick."""
    found: dict[int, tuple[Any, Any]] = {}
    if isinstance(pick, range):
        for number in touched(pick, step):
            origin = number * step
            start, stop = max(pick.start, origin), min(pick.stop, origin + step)
            found[number] = slice(start - origin, stop - origin), slice(start - pick.start, stop - pick.start)
        return found
    order = np.argsort(pick // step, kind="stable")
    numbers, starts = np.unique(pick[order] // step, return_index=True)
    for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        found[number] = as_index(as_pick(pick[places] - number * step)), as_index(as_pick(places))
    return found


def is_slices(indices: Sequence[Any]) -> bool:
    return set(map(type, indices)) <= {slice}


def outer(indices: Sequence[Any]) -> tuple[Any, ...]:
    """Return an index that applies each slice or array to its own axis."""
    if sum(type(index) is not slice for index in indices) < 2:
        return tuple(indices)
    return np.ix_(*(np.arange(i.start, i.stop) if isinstance(i, slice) else i for i in indices))
