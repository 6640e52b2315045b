"""Finding NaN and infinity at the speed of memory."""

import numpy as np

from dclust.kernels.compile import inlined, kernel

# So many rows stay in the cache while each column of a mask is applied.
_MASKED_ROWS = 64


@kernel
def any_infinite(values: np.ndarray) -> bool:
    """Return whether a one-dimensional, contiguous array holds infinity. NaN does not count."""
    found = False
    for i in range(len(values)):
        found |= abs(values[i]) == np.inf
    return found


@kernel
def all_below(values: np.ndarray, limit: np.floating) -> bool:
    """Return whether each value is smaller in size than a limit of their own type, which NaN is not."""
    found = False
    for i in range(len(values)):
        found |= not abs(values[i]) < limit
    return not found


@inlined
def _is_value(value: np.floating, gap: np.floating) -> bool:
    return bool((abs(value) < np.inf) & (value != gap))


@kernel
def mark_complete_rows(rows: np.ndarray, gap: np.floating, complete: np.ndarray, empty: np.ndarray) -> None:
    """Mark the rows that hold all of their values, and those that hold none. `gap` is no value either."""
    width = rows.shape[1]
    if width in (2, 3):  # a loop over so few would cost more than the tests
        values = rows.ravel()
        for i in range(len(rows) if width == 2 else 0):
            a, b = _is_value(values[2 * i], gap), _is_value(values[2 * i + 1], gap)
            complete[i], empty[i] = a & b, not a | b
        for i in range(len(rows) if width == 3 else 0):
            a, b = _is_value(values[3 * i], gap), _is_value(values[3 * i + 1], gap)
            c = _is_value(values[3 * i + 2], gap)
            complete[i], empty[i] = a & b & c, not a | b | c
        return
    for i in range(len(rows)):
        n_present = 0
        for j in range(width):
            n_present += _is_value(rows[i, j], gap)
        complete[i], empty[i] = n_present == width, n_present == 0


@kernel
def blank_gaps(values: np.ndarray, gap: np.floating) -> None:
    """Put NaN for infinity and for `gap`, in a one-dimensional, contiguous array."""
    nan, infinity = values.dtype.type(np.nan), values.dtype.type(np.inf)
    for i in range(len(values)):
        value = values[i]
        values[i] = value if (abs(value) < infinity) & (value != gap) else nan


@kernel
def blank_masked(rows: np.ndarray, passed: np.ndarray, places: np.ndarray) -> None:
    """Put NaN where a mask is false. Feature j follows its column `places[j]`, or none if that is -1."""
    for start in range(0, len(rows), _MASKED_ROWS):
        for j, place in enumerate(places):
            for i in range(start, min(start + _MASKED_ROWS, len(rows)) if place >= 0 else 0):
                if not passed[i, place]:
                    rows[i, j] = np.nan
