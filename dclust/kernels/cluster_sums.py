"""What a cluster's members add up to, about its centre and in float64."""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.simd import fma, load_like, prefetch, store, total, zero_line

_LINE = 8
_PREFETCH_BYTES = 2048


def cluster_sums(
    rows: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """(centres, features + 2): the weighted sums of x - c, then of |x - c|^2, then of 1.

    Rows are added in order, so the result depends on nothing but the arguments.
    """
    return _cluster_sums(rows, np.ones(1) if weights is None else weights, labels, centres)


@kernel
def _cluster_sums(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    n_centres, n_features = centres.shape
    n_whole = n_features // _LINE * _LINE
    n_padded = -(-n_features // _LINE) * _LINE
    # A line of squares and a line for the weight follow each cluster's sums.
    stride = n_padded + 2 * _LINE
    work = np.zeros(n_centres * stride + _LINE)
    aligned = np.int64(-work.ctypes.data % 64) // 8
    weight_step = np.uint64(len(weights) > 1)
    ahead = _PREFETCH_BYTES // rows.itemsize
    for row in range(len(rows)):
        label = np.int64(labels[np.uint64(row)])
        weight = weights[np.uint64(row) * weight_step]
        source, centre, sums = row * n_features, label * n_features, aligned + label * stride
        squares = zero_line()
        for feature in range(0, n_whole, _LINE):
            prefetch(rows, source + feature + ahead)
            offset = load_like(squares, rows, source + feature, None)
            offset -= load_like(squares, centres, centre + feature, None)
            store(work, sums + feature, fma(offset, weight, load_like(squares, work, sums + feature, None)))
            squares = fma(offset, offset, squares)
        if n_whole < n_features:
            offset = load_like(squares, rows, source + n_whole, n_features - n_whole)
            offset -= load_like(squares, centres, centre + n_whole, n_features - n_whole)
            store(work, sums + n_whole, fma(offset, weight, load_like(squares, work, sums + n_whole, None)))
            squares = fma(offset, offset, squares)
        store(work, sums + n_padded, fma(squares, weight, load_like(squares, work, sums + n_padded, None)))
        work[np.uint64(sums + n_padded + _LINE)] += weight

    result = np.empty((n_centres, n_features + 2))
    for cluster in range(n_centres):
        sums = aligned + cluster * stride
        for feature in range(n_features):
            result[cluster, feature] = work[sums + feature]
        result[cluster, n_features] = total(load_like(zero_line(), work, sums + n_padded, None))
        result[cluster, n_features + 1] = work[sums + n_padded + _LINE]
    return result


@kernel
def move_to_means(centres: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, float, float, int]:
    """The members' means, the inertia that moving there gains, the squared movement, and the empty clusters.

    An empty cluster keeps its centre. Movement that is only rounding counts as none.
    """
    n_centres, n_features = centres.shape
    means = np.empty((n_centres, n_features))
    gain, movement, n_empty = 0.0, 0.0, 0
    for label in range(n_centres):
        weight = sums[label, n_features + 1]
        n_empty += weight <= 0
        share = 1 / weight if weight > 0 else 0.0
        squared, size = 0.0, sums[label, n_features] * share
        for feature in range(n_features):
            step = sums[label, feature] * share
            means[label, feature] = centres[label, feature] + step
            squared += step * step
            size += centres[label, feature] ** 2
        if squared > 1e-28 * size:
            gain += weight * squared
            movement += squared
    return means, gain, movement, n_empty
