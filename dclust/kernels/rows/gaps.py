"""Rows with gaps, which hold NaN: summing what they have, and filling in what they lack."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.rows.random import scramble
from dclust.kernels.simd.operations import bits, lanes, load_like, lowest_bit, splat

_SUMS = {"reassoc", "contract"}  # which let a dot product use vectors, and leave NaN its meaning


@inlined
def _find_gaps(rows: np.ndarray, row: int, gaps: np.ndarray) -> int:
    """List a row's missing features in `gaps`, and return their number."""
    n_features, zero, n_gaps = rows.shape[1], splat(rows, 0), 0
    for first in range(0, n_features, lanes(rows)):
        values = load_like(zero, rows, row * n_features + first, n_features - first)
        missing = bits(values == values) ^ bits(zero == zero)
        while missing:
            gaps[n_gaps] = first + lowest_bit(missing)
            missing &= missing - 1
            n_gaps += 1
    return n_gaps


@inlined
def _copy_row(rows: np.ndarray, row: int, out: np.ndarray) -> None:
    for j in range(rows.shape[1]):
        out[row, j] = rows[row, j]


@inlined
def _deviations(rows: np.ndarray, row: int, mean: np.ndarray, out: np.ndarray) -> None:
    """Write a row's deviations from the mean, with zeros in its gaps."""
    for j in range(rows.shape[1]):
        deviation = rows[row, j] - mean[j]
        out[j] = deviation if deviation == deviation else 0.0


@kernel
def first_values(rows: np.ndarray) -> np.ndarray:
    """Return each feature's first value as float64, or 0 if it has none."""
    found = np.zeros(rows.shape[1])
    for j in range(rows.shape[1]):
        for i in range(len(rows)):
            if not np.isnan(rows[i, j]):
                found[j] = rows[i, j]
                break
    return found


@kernel
def sum_present(rows: np.ndarray, weights: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return the weighted sums of 1, x - shift and its square over each feature's values: (3, features)."""
    totals = np.zeros((3, rows.shape[1]))
    counts, sums, squares = totals[0], totals[1], totals[2]
    for i in range(len(rows)):
        weight = weights[i] if len(weights) else 1.0
        for j in range(rows.shape[1]):
            deviation = rows[i, j] - shift[j]
            is_present = deviation == deviation
            deviation = deviation if is_present else 0.0
            counts[j] += weight if is_present else 0.0
            sums[j] += weight * deviation
            squares[j] += weight * deviation * deviation
    return totals


@kernel(allocates=False)
def beside_presence(rows: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Write each row as x - shift with zeros in its gaps, followed by a 1 for each value that it has."""
    n_features = rows.shape[1]
    for i in range(len(rows)):
        deviations, presence = out[i, :n_features], out[i, n_features:]
        _deviations(rows, i, shift, deviations)
        for j in range(n_features):
            presence[j] = rows[i, j] == rows[i, j]


@kernel
def pattern_keys(rows: np.ndarray) -> np.ndarray:
    """Return a hash of where each row's gaps are."""
    keys, gaps = np.zeros(len(rows), np.uint64), np.empty(rows.shape[1], np.uintp)
    for i in range(len(rows)):
        for gap in range(_find_gaps(rows, i, gaps)):
            keys[i] += scramble(gaps[gap] + np.uint64(1))
    return keys


# Each `fill_` kernel writes the filled rows to `out` and each row's number of gaps to `counts`.
# It does not fill a row that has more than `most` gaps.


@kernel
def fill_with_means(
    rows: np.ndarray, most: int, out: np.ndarray, counts: np.ndarray, mean: np.ndarray
) -> None:
    """Put each feature's mean in its gaps."""
    for i in range(len(rows)):
        n_gaps = 0
        for j in range(rows.shape[1]):
            is_gap = rows[i, j] != rows[i, j]
            out[i, j] = mean[j] if is_gap else rows[i, j]
            n_gaps += is_gap
        counts[i] = n_gaps


@kernel
def fill_along_lines(
    rows: np.ndarray,
    most: int,
    out: np.ndarray,
    counts: np.ndarray,
    mean: np.ndarray,
    neighbours: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Interpolate within series. `neighbours` has the feature before and after each, or -1 at an end."""
    gaps = np.empty(rows.shape[1], np.uintp)
    for i in range(len(rows)):
        _copy_row(rows, i, out)
        counts[i] = n_gaps = _find_gaps(rows, i, gaps)
        for gap in range(n_gaps if n_gaps <= most else 0):
            j = np.intp(gaps[gap])
            left, right = neighbours[j, 0], neighbours[j, 1]
            if left >= 0 and np.isnan(rows[i, left]):  # a run of gaps is filled from its first
                continue
            while right >= 0 and np.isnan(rows[i, right]):
                right = neighbours[right, 1]
            known, slope = max(left, right), 0.0
            if left >= 0 and right >= 0 and positions[left] < positions[right]:
                slope = (np.float64(rows[i, right]) - rows[i, left]) / (positions[right] - positions[left])
            while j != right:
                out[i, j] = (
                    rows[i, known] + slope * (positions[j] - positions[known]) if known >= 0 else mean[j]
                )
                j = neighbours[j, 1]


@inlined
def _is_new_pattern(gaps: np.ndarray, n_gaps: int, last: np.ndarray) -> bool:
    """Return whether the gaps differ from those in `last`, which ends with their number, and record them."""
    differs = last[-1] != np.uintp(n_gaps)
    last[-1] = n_gaps
    for gap in range(n_gaps):
        differs |= last[gap] != gaps[gap]
        last[gap] = gaps[gap]
    return differs


@kernel(fastmath=_SUMS, allocates=False, forceinline=True)
def _factorise(matrix: np.ndarray, size: int) -> None:
    """Replace a leading lower triangle by its Cholesky factor, with reciprocals on the diagonal."""
    for a in range(size):
        for b in range(a + 1):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            matrix[a, b] = total * matrix[b, b] if b < a else 1 / np.sqrt(total)


@kernel(fastmath=_SUMS, allocates=False, forceinline=True)
def _solve(factor: np.ndarray, size: int, values: np.ndarray) -> None:
    """Solve in place with what `_factorise` left."""
    for a in range(size):
        total = values[a]
        for c in range(a):
            total -= factor[a, c] * values[c]
        values[a] = total * factor[a, a]
    for a in range(size - 1, -1, -1):
        values[a] = solved = values[a] * factor[a, a]
        for c in range(a):
            values[c] -= factor[a, c] * solved


@kernel(fastmath=_SUMS)
def fill_by_precision(
    rows: np.ndarray,
    most: int,
    out: np.ndarray,
    counts: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    order: np.ndarray,
) -> None:
    """Put the Gaussian conditional mean in the gaps, by solving a system as large as their number.

    Rows are taken in `order`, and one that has the gaps of the row before it reuses its factor.
    """
    n_features = rows.shape[1]
    gaps, last = np.empty(n_features, np.uintp), np.zeros(n_features + 1, np.uintp)
    factor, values, deviations = np.empty((most, most)), np.empty(most), np.empty(n_features)
    for i in order:
        _copy_row(rows, i, out)
        counts[i] = n_gaps = _find_gaps(rows, i, gaps)
        if not 0 < n_gaps <= most:
            continue
        if _is_new_pattern(gaps, n_gaps, last):
            for a in range(n_gaps):
                for b in range(a + 1):
                    factor[a, b] = precision[gaps[a], gaps[b]]
            _factorise(factor, n_gaps)
        _deviations(rows, i, mean, deviations)
        for a in range(n_gaps):
            total = 0.0
            for j in range(n_features):
                total += precision[gaps[a], j] * deviations[j]
            values[a] = total
        _solve(factor, n_gaps, values)
        for a in range(n_gaps):
            out[i, gaps[a]] = mean[gaps[a]] - values[a]


@kernel(fastmath=_SUMS)
def fill_by_factors(
    rows: np.ndarray,
    most: int,
    out: np.ndarray,
    counts: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    loadings: np.ndarray,
    system: np.ndarray,
    order: np.ndarray,
) -> None:
    """Put the conditional mean in the gaps, where the correlation is `loadings @ loadings.T` plus noise.

    `system` is `loadings.T @ loadings` plus the noise on its diagonal: that of a row with no gap.
    """
    n_features, rank = loadings.shape
    gaps, last = np.empty(n_features, np.uintp), np.zeros(n_features + 1, np.uintp)
    factor, scores, deviations = np.empty_like(system), np.empty(rank), np.empty(n_features)
    for i in order:
        _copy_row(rows, i, out)
        counts[i] = n_gaps = _find_gaps(rows, i, gaps)
        if not 0 < n_gaps <= most:
            continue
        if _is_new_pattern(gaps, n_gaps, last):
            lost = loadings[gaps[:n_gaps]]
            np.subtract(system, lost.T @ lost, factor)
            _factorise(factor, rank)
        _deviations(rows, i, mean, deviations)
        deviations /= scale
        np.dot(deviations, loadings, scores)
        _solve(factor, rank, scores)
        for j in gaps[:n_gaps]:
            total = 0.0
            for a in range(rank):
                total += loadings[j, a] * scores[a]
            out[i, j] = mean[j] + scale[j] * total
