"""Sums of rows, and of their squares or products, about a shift that keeps them from cancelling."""

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.products import aligned_zeros, n_lanes, padded, products
from dclust.kernels.simd import Vector, lanes, load, load_like, splat, store
from dclust.kernels.tile import GROUP

# Products are summed over this many rows in the arithmetic's own dtype, and from there on in float64.
_TILE_ROWS = 256
# Narrow rows are laid side by side in lines of about this length, which fill the CPU's vectors.
_LINE = 256
UNWEIGHTED = np.empty(0)


def rows_per_line(rows: np.ndarray) -> int:
    return max(1, min(len(rows), _LINE // rows.shape[1]))


def sum_squares(rows: np.ndarray, weights: np.ndarray | None, shift: np.ndarray) -> np.ndarray:
    """(2, features): the weighted sums of x - shift and of its squares, all in float64."""
    n_folded = rows_per_line(rows) if weights is None else 1
    sums = np.zeros((2, n_folded * len(shift)))
    line_shift = np.tile(shift.astype(np.float64), n_folded)
    _sum_squares(rows.reshape(-1), UNWEIGHTED if weights is None else weights, line_shift, *sums)
    return sums.reshape(2, n_folded, -1).sum(axis=1)


@kernel
def _sum_squares(
    values: np.ndarray, weights: np.ndarray, shift: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    for start in range(0, len(values), len(shift)):
        line = values[start : start + len(shift)]
        weight = weights[start // len(shift)] if len(weights) else 1.0
        for i in range(len(line)):
            deviation = line[i] - shift[i]
            sums[i] += weight * deviation
            squares[i] += weight * deviation * deviation


def extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's least and greatest value, as float64."""
    n_folded = rows_per_line(rows)
    low, high = rows[:n_folded].flatten(), rows[:n_folded].flatten()
    _extremes(rows.reshape(-1), low, high)
    low, high = low.reshape(n_folded, -1).min(axis=0), high.reshape(n_folded, -1).max(axis=0)
    return low.astype(np.float64), high.astype(np.float64)


@kernel(fastmath={"nnan", "nsz"})
def _extremes(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for start in range(0, len(values), len(low)):
        line = values[start : start + len(low)]
        for i in range(len(line)):
            low[i] = min(low[i], line[i])
            high[i] = max(high[i], line[i])


def sum_products(
    rows: np.ndarray, weights: np.ndarray | None, shift: np.ndarray, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of x - shift and of its outer products. `shift` has the rows' dtype."""
    n_features, width = rows.shape[1], n_lanes(dtype)
    n_padded = padded(n_features, width)
    # The spare row keeps the strips from sharing cache sets.
    strips = aligned_zeros((n_padded // width, min(len(rows), _TILE_ROWS) + 1, width), dtype)
    sums, scatter = np.zeros(n_padded), aligned_zeros((len(strips), n_padded, width), np.float64)
    result = np.empty((n_features, n_features))
    _sum_products(rows, UNWEIGHTED if weights is None else weights, shift, strips, sums, scatter, result)
    return sums[:n_features], result


@inlined
def add_to(sums: np.ndarray, offset: int, value: Vector, spare: np.ndarray) -> None:
    """Add a vector of either dtype to float64 sums, by way of room for one vector of its dtype."""
    store(spare, 0, value)
    for part in range(0, lanes(spare), lanes(sums)):
        before = load(sums, offset + part)
        store(sums, offset + part, before + load_like(before, spare, part, None))


@kernel
def _sum_products(
    rows: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    strips: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
    result: np.ndarray,
) -> None:
    n_features, width, zero = rows.shape[1], lanes(strips), splat(strips, 0)
    strip_size = strips.shape[1] * width
    spare = np.empty(width, strips.dtype)
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        for row in range(count):
            for strip in range(len(strips)):
                first = strip * width
                filled = min(width, n_features - first)
                values = load_like(zero, rows, (start + row) * n_features + first, filled)
                store(
                    strips, strip * strip_size + row * width, values - load_like(zero, shift, first, filled)
                )

        for strip in range(len(strips)):
            column_sums = zero
            for row in range(count):
                values = load(strips, strip * strip_size + row * width)
                if len(weights):
                    root = np.sqrt(weights[start + row])
                    store(strips, strip * strip_size + row * width, values * root)
                    values = values * weights[start + row]
                column_sums += values
            add_to(sums, strip * width, column_sums, spare)

            for feature in range(0, min((strip + 1) * width, n_features), GROUP):
                column = feature // width * strip_size + feature % width
                block = products(strips, column, 1, width, strips, strip * strip_size, count)
                for member in range(GROUP):
                    add_to(
                        scatter, (strip * scatter.shape[1] + feature + member) * width, block[member], spare
                    )

    for strip in range(len(strips)):
        for i in range(min((strip + 1) * width, n_features)):
            for j in range(max(i, strip * width), min((strip + 1) * width, n_features)):
                result[i, j] = result[j, i] = scatter[strip, i, j - strip * width]
