"""Rows less the means of groups. Each difference is taken in float64, and rounded once."""

import numpy as np

from dclust.kernels.compile import kernel


@kernel
def subtract_row_means(rows: np.ndarray, groups: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    """Subtract from each row the line of `means` that its group names."""
    for row in range(len(rows)):
        group = np.uint64(groups[row])
        for feature in range(np.uint64(rows.shape[1])):
            out[row, feature] = rows[row, feature] - means[group, feature]


@kernel(fastmath={"reassoc", "nsz"})
def subtract_feature_means(
    rows: np.ndarray, ends: np.ndarray, groups: np.ndarray, shares: np.ndarray, out: np.ndarray
) -> None:
    """Subtract from each value its own row's mean over a group of features.

    The features come in runs, each with its end and its group. A group's share is one over its size.
    """
    sums = np.empty(len(shares))
    for row in range(len(rows)):
        sums[:] = 0
        start = np.uint64(0)
        for run in range(len(ends)):
            total = 0.0
            for feature in range(start, ends[run]):
                total += rows[row, feature]
            sums[groups[run]] += total
            start = ends[run]
        start = np.uint64(0)
        for run in range(len(ends)):
            mean = sums[groups[run]] * shares[groups[run]]
            for feature in range(start, ends[run]):
                out[row, feature] = rows[row, feature] - mean
            start = ends[run]
