"""Sums of rows, and of their squares or products, about a shift that keeps them from cancelling."""

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import Vector, lanes, load, load_like, splat, store
from dclust.kernels.simd.products import products
from dclust.kernels.simd.vectors import GROUP, UNWEIGHTED, aligned_zeros, n_lanes, padded

# Products are summed over this many rows in the arithmetic's own dtype, and from there on in float64.
_TILE_ROWS = 256
# Narrow rows are laid side by side in lines of about this length, which fill the CPU's vectors.
_LINE = 256


def rows_per_line(rows: np.ndarray) -> int:
    return max(1, min(len(rows), _LINE // rows.shape[1]))


def sum_squares(rows: np.ndarray, weights: np.ndarray | None, shift: np.ndarray) -> np.ndarray:
    """Return (2, features): the weighted sums of x - shift and of its squares, all in float64."""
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
    """Return each feature's least and greatest value, as float64."""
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
    rows: np.ndarray,
    weights: np.ndarray | None,
    shift: np.ndarray,
    dtype: DTypeLike,
    about_mean_of: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted sums of x - shift and of its outer products. `shift` has the rows' dtype.

    Given the total weight as `about_mean_of`, the products are of the deviations from the mean instead.
    """
    n_features, width = rows.shape[1], n_lanes(dtype)
    n_padded = padded(n_features, width)
    # The spare row keeps the strips from sharing cache sets.
    strips = aligned_zeros((n_padded // width, min(len(rows), _TILE_ROWS) + 1, width), dtype)
    sums, scatter = np.zeros(n_padded), aligned_zeros((len(strips), n_padded, width), np.float64)
    result, spare = np.empty((n_features, n_features)), aligned_zeros((GROUP, width), dtype)
    _sum_products(rows, UNWEIGHTED if weights is None else weights, shift, strips, spare, sums, scatter)
    _symmetric(scatter, sums / np.sqrt(about_mean_of), result)
    return sums[:n_features], result


@inlined
def _add_to(sums: np.ndarray, offset: int, values: np.ndarray, n_vectors: int) -> None:
    for part in range(0, n_vectors * lanes(values), lanes(sums)):
        before = load(sums, offset + part)
        store(sums, offset + part, before + load_like(before, values, part, None))


@inlined
def centre_row(rows: np.ndarray, row: int, first: int, shift: np.ndarray, like: Vector, width: int) -> Vector:
    """Return a vector of a row's features from `first` on, less their shift. Spare lanes are zero."""
    at, remaining = row * rows.shape[1] + first, rows.shape[1] - first
    if remaining >= width:
        return load_like(like, rows, at, None) - load_like(like, shift, first, None)
    return load_like(like, rows, at, remaining) - load_like(like, shift, first, remaining)


@kernel(allocates=False)
def _sum_products(
    rows: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    strips: np.ndarray,
    spare: np.ndarray,
    sums: np.ndarray,
    scatter: np.ndarray,
) -> None:
    n_features, width, zero = rows.shape[1], lanes(strips), splat(strips, 0)
    strip_size = strips.shape[1] * width
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        # Prefetching stops short of the array's end, since each try at an unmapped page is slow.
        n_fetched = count * 64 // rows.itemsize
        last = max(0, min((start + 2 * count) * n_features, rows.size - n_fetched))
        ahead = min(last, (start + count) * n_features)
        for strip in range(len(strips)):
            column_sums = zero
            for row in range(count):
                values = centre_row(rows, start + row, strip * width, shift, zero, width)
                if len(weights):
                    column_sums += values * weights[start + row]
                    values = values * np.sqrt(weights[start + row])
                else:
                    column_sums += values
                store(strips, strip * strip_size + row * width, values)
            store(spare, 0, column_sums)
            _add_to(sums, strip * width, spare, 1)

            for feature in range(0, min((strip + 1) * width, n_features), GROUP):
                column = feature // width * strip_size + feature % width
                block = products(strips, (column, 1, width), strips, strip * strip_size, count, rows, ahead)
                ahead = min(last, ahead + n_fetched)
                for member in range(GROUP):
                    store(spare, member * width, block[member])
                _add_to(scatter, (strip * scatter.shape[1] + feature) * width, spare, GROUP)


@kernel
def _symmetric(scatter: np.ndarray, less: np.ndarray, result: np.ndarray) -> None:
    """Fill the whole matrix from the strips' columns down to the diagonal, less an outer product."""
    width = scatter.shape[2]
    for strip in range(len(scatter)):
        first, stop = strip * width, min((strip + 1) * width, len(result))
        for i in range(stop):
            for j in range(first, stop):
                result[i, j] = scatter[strip, i, j - first] - less[i] * less[j]
        for j in range(first, stop):
            for i in range(first):
                result[j, i] = scatter[strip, i, j - first] - less[i] * less[j]


def joined_scatter(left: np.ndarray, right: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return left + right + outer(step, step), in one sweep of memory."""
    result = np.empty_like(left)
    _join(left, right, step, result)
    return result


@kernel
def _join(left: np.ndarray, right: np.ndarray, step: np.ndarray, result: np.ndarray) -> None:
    for i in range(len(step)):
        for j in range(len(step)):
            result[i, j] = left[i, j] + right[i, j] + step[i] * step[j]


def sum_cross_products(left: np.ndarray, rows: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return left.T @ (rows - shift) as float64, for a narrow `left`. All three have one dtype."""
    width = n_lanes(rows.dtype)
    groups = np.zeros((len(left), padded(left.shape[1], GROUP)), rows.dtype)
    groups[:, : left.shape[1]] = left
    sums = aligned_zeros((-(-len(shift) // width), groups.shape[1], width), np.float64)
    strip, spare = aligned_zeros((_TILE_ROWS, width), rows.dtype), aligned_zeros((GROUP, width), rows.dtype)
    _sum_cross_products(groups, rows, shift, strip, spare, sums)
    return sums.swapaxes(0, 1).reshape(groups.shape[1], -1)[: left.shape[1], : len(shift)]


@kernel(allocates=False)
def _sum_cross_products(
    left: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
    strip: np.ndarray,
    spare: np.ndarray,
    sums: np.ndarray,
) -> None:
    n_left, width, zero = left.shape[1], lanes(strip), splat(strip, 0)
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        for number in range(len(sums)):
            for row in range(count):
                store(strip, row * width, centre_row(rows, start + row, number * width, shift, zero, width))
            for first in range(0, n_left, GROUP):
                block = products(left, (start * n_left + first, 1, n_left), strip, 0, count, None, 0)
                for member in range(GROUP):
                    store(spare, member * width, block[member])
                _add_to(sums, (number * n_left + first) * width, spare, GROUP)
