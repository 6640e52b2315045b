"""What a cluster's members add up to, about its centre and in float64."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd import fma, load_like, prefetch, store, total, zero_line

_LINE = 8
_PREFETCH_BYTES = 2048
# Narrow rows take turns among copies of the sums, so that neighbours in one cluster need not wait.
_COPIES = 4
_MAX_COPIED = 64


def cluster_sums(
    rows: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """(centres, features + 2): the weighted sums of x - c, then of |x - c|^2, then of 1.

    Rows are added in order, so the result depends on nothing but the arguments.
    """
    return _cluster_sums(rows, np.empty(0) if weights is None else weights, labels, centres)


@inlined
def _add_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    work: np.ndarray,
    n_before_last: int,
    weighted: bool,
    n_copies: int,
) -> None:
    """Each part of `work` holds sums in whole lines, a line of squares and a line for the weight."""
    n_features = rows.shape[1]
    n_last, stride = n_features - n_before_last, n_before_last + 3 * _LINE
    ahead = _PREFETCH_BYTES // rows.itemsize
    for row in range(np.uint64(len(rows))):
        weight = weights[row] if weighted else 1.0
        source, centre, sums = np.int64(row) * n_features, labels[row] * n_features, labels[row] * n_copies
        sums = (sums + (np.int64(row) & (n_copies - 1))) * stride
        squares = zero_line()
        for feature in range(0, n_before_last, _LINE):
            prefetch(rows, source + feature + ahead)
            offset = load_like(squares, rows, source + feature, None)
            offset -= load_like(squares, centres, centre + feature, None)
            store(work, sums + feature, fma(offset, weight, load_like(squares, work, sums + feature, None)))
            squares = fma(offset, offset, squares)
        last = sums + n_before_last
        prefetch(rows, source + n_before_last + ahead)
        offset = load_like(squares, rows, source + n_before_last, n_last)
        offset -= load_like(squares, centres, centre + n_before_last, n_last)
        store(work, last, fma(offset, weight, load_like(squares, work, last, None)))
        squares = fma(offset, offset, squares) if n_before_last else offset * offset
        store(work, last + _LINE, fma(squares, weight, load_like(squares, work, last + _LINE, None)))
        work[np.uint64(last + 2 * _LINE)] += weight


@kernel
def _cluster_sums(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    n_centres, n_features = centres.shape
    n_padded = -(-n_features // _LINE) * _LINE
    stride = n_padded + 2 * _LINE
    is_narrow = n_padded == _LINE and n_centres <= _MAX_COPIED and not len(weights)
    n_copies = _COPIES if is_narrow else 1
    work = np.zeros(n_centres * n_copies * stride + _LINE)
    work = work[np.int64(-work.ctypes.data % 64) // 8 :]
    if is_narrow:
        _add_rows(rows, weights, labels, centres, work, 0, False, _COPIES)  # constants halve the time
    else:
        _add_rows(rows, weights, labels, centres, work, n_padded - _LINE, len(weights) > 0, 1)

    result = np.zeros((n_centres, n_features + 2))
    for cluster in range(n_centres):
        for copy in range(n_copies):
            sums = (cluster * n_copies + copy) * stride
            for feature in range(n_features):
                result[cluster, feature] += work[sums + feature]
            result[cluster, n_features] += total(load_like(zero_line(), work, sums + n_padded, None))
            result[cluster, n_features + 1] += work[sums + n_padded + _LINE]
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
