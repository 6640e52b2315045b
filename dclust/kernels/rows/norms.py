"""Rows divided by their norms."""

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import fma, largest, load_like, maximum, store_first, total, zero_line
from dclust.kernels.simd.vectors import LINE

_POWERS = {"max": 0, "l1": 1, "l2": 2}


def unit_rows(
    rows: np.ndarray,
    dtype: DTypeLike | None = None,
    norm: Literal["l1", "l2", "max"] = "l2",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Return the rows divided by their norms. All-zero rows stay as they are.

    They are computed in float64, and rounded to `dtype` or the rows' own.
    """
    out = np.empty(rows.shape, dtype or rows.dtype) if out is None else out
    _normalize(np.ascontiguousarray(rows), _POWERS[norm], out)
    return out


def has_direction(rows: np.ndarray) -> np.ndarray:
    """Return `rows.any(axis=1)`, which seldom needs more than each row's first value."""
    found = rows[:, 0] != 0
    doubtful = np.flatnonzero(~found)
    found[doubtful] = rows[doubtful].any(axis=1)
    return found


@inlined
def _norm(rows: np.ndarray, row: int, power: int, unit: float) -> float:
    n_features, zero = rows.shape[1], zero_line()
    sums = zero
    for first in range(0, n_features, LINE):
        values = load_like(zero, rows, row * n_features + first, n_features - first) * unit
        if power == 2:
            sums = fma(values, values, sums)
        else:
            values = maximum(values, zero - values)
            sums = sums + values if power else maximum(values, sums)
    return np.sqrt(total(sums)) if power == 2 else total(sums) if power else largest(sums)


@kernel(allocates=False)
def _normalize(rows: np.ndarray, power: int, result: np.ndarray) -> None:
    n_features, zero = rows.shape[1], zero_line()
    for row in range(len(rows)):
        unit, norm = 1.0, _norm(rows, row, power, 1.0)
        if not 1e-140 < norm < 1e140:  # the squares may have left the range of float64
            unit = 2.0**600 if norm < 1 else 2.0**-600
            norm = _norm(rows, row, power, unit) or 1.0
        for first in range(0, n_features, LINE):
            at, remaining = row * n_features + first, n_features - first
            store_first(result, at, load_like(zero, rows, at, remaining) * unit / norm, remaining)
