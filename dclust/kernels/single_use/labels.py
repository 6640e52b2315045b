"""Finding and counting labels, and the mutual information that chance alone would give."""

import numpy as np

from dclust.kernels.compile import kernel

_NEGLIGIBLE = 1e-17


@kernel
def last_rows(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Return the last row that has each code, or -1."""
    rows = np.full(n_codes, -1)
    for row in range(len(codes)):
        rows[np.uintp(codes[row])] = row
    return rows


@kernel
def count_cells(
    first: np.ndarray, first_low: int, second: np.ndarray, second_low: int, table: np.ndarray
) -> None:
    """Add each pair of integers to a table whose corner is the pair of lows."""
    for i in range(len(first)):
        table[np.uintp(first[i] - first_low), np.uintp(second[i] - second_low)] += 1


@kernel
def add_cells(
    left: np.ndarray, left_counts: np.ndarray, right: np.ndarray, right_counts: np.ndarray, out: np.ndarray
) -> int:
    """Merge two increasing lists of cells, with their counts, into the two rows of `out`. Gives how many."""
    i = j = n_cells = 0
    beyond = np.iinfo(np.int64).max
    while i < len(left) or j < len(right):
        mine, theirs = left[i] if i < len(left) else beyond, right[j] if j < len(right) else beyond
        # Multiplying by the comparisons avoids a branch that cannot be predicted.
        count = (mine <= theirs) * left_counts[min(i, len(left) - 1)]
        count += (theirs <= mine) * right_counts[min(j, len(right) - 1)]
        out[0, n_cells], out[1, n_cells] = min(mine, theirs), count
        i, j, n_cells = i + (mine <= theirs), j + (theirs <= mine), n_cells + 1
    return n_cells


@kernel
def expected_information(size: float, other_sizes: np.ndarray, n_rows: float) -> np.ndarray:
    """Return the mean of n log(n / expected n), for a class's overlap n with random ones of other sizes.

    The hypergeometric weights are walked outward from their mode by their ratio until they vanish, and
    divided by their sum. That needs no factorials, whose logarithms cancel badly at large counts.
    """
    means = np.empty(len(other_sizes))
    for i in range(len(other_sizes)):
        other = other_sizes[i]
        outside, per_expected = n_rows - size - other, n_rows / (size * other)
        mode = np.floor((size + 1) * (other + 1) / (n_rows + 2))
        weights, total = 0.0, 0.0
        overlap, weight = mode, 1.0
        while weight > _NEGLIGIBLE:
            weights += weight
            total += weight * overlap * np.log(max(overlap, 1.0) * per_expected)
            weight *= (size - overlap) * (other - overlap) / ((overlap + 1) * (outside + overlap + 1))
            overlap += 1
        overlap, weight = mode, 1.0
        while weight > _NEGLIGIBLE and overlap > 0:
            weight *= overlap * (outside + overlap) / ((size - overlap + 1) * (other - overlap + 1))
            overlap -= 1
            weights += weight
            total += weight * overlap * np.log(max(overlap, 1.0) * per_expected)
        means[i] = total / weights
    return means
