"""What a cluster's members add up to, about its centre and in float64."""

from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import fma, load_like, prefetch, store, zero_line
from dclust.kernels.simd.vectors import LINE, UNWEIGHTED, on_cache_line

# Rows are added right after they are labelled, a batch at a time, while the next batch is fetched.
BATCH_BYTES = 2**17
# Narrow rows take turns among copies of the sums, so that neighbours in one cluster need not wait.
_COPIES = 4
_MAX_COPIED = 64


class RunningSums(NamedTuple):
    """Sums in the making. Rows are added in order, so they depend on nothing but rows and labels."""

    weights: np.ndarray  # of every row, or empty
    work: np.ndarray  # (centres, copies, line): sums in whole lines, a line of squares, a line for the weight


def cluster_sums(
    rows: np.ndarray, weights: np.ndarray | None, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return (centres, features + 2): the weighted sums of x - c, then of |x - c|^2, then of 1."""
    return _cluster_sums(rows, UNWEIGHTED if weights is None else weights, labels, centres)


@kernel
def _cluster_sums(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    running = new_running_sums(weights, len(centres), centres.shape[1])
    add_rows(rows, 0, len(rows), labels, centres, running)
    return finish(running.work, centres.shape[1])


@kernel
def new_running_sums(weights: np.ndarray, n_centres: int, n_features: int) -> RunningSums:
    """Return sums of no rows yet. With no centres, `add_rows` adds nothing to them."""
    n_copies = _COPIES if n_features <= LINE and 0 < n_centres <= _MAX_COPIED and not len(weights) else 1
    stride = (-(-n_features // LINE) + 2) * LINE
    work = on_cache_line(np.zeros(n_centres * n_copies * stride + LINE))
    return RunningSums(weights, work.reshape((n_centres, n_copies, stride)))


@inlined
def _add_rows(
    rows: np.ndarray,
    first: int,
    stop: int,
    labels: np.ndarray,
    centres: np.ndarray,
    running: RunningSums,
    is_narrow: bool,
) -> None:
    n_features, work = rows.shape[1], running.work
    n_before_last = 0 if is_narrow else work.shape[2] - 3 * LINE
    n_last, stride = n_features - n_before_last, n_before_last + 3 * LINE
    ahead = min((stop - first) * n_features, 4 * BATCH_BYTES // rows.itemsize)
    for row in range(first, stop):
        weight = 1.0 if is_narrow or not len(running.weights) else running.weights[np.uint64(row)]
        label = labels[np.uint64(row)]
        source, centre = row * n_features, label * n_features
        sums = (label * _COPIES + (row & (_COPIES - 1)) if is_narrow else label) * stride
        squares = zero_line()
        for feature in range(0, n_before_last, LINE):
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
        squares = offset * offset if is_narrow else fma(offset, offset, squares)
        store(work, last + LINE, fma(squares, weight, load_like(squares, work, last + LINE, None)))
        store(work, last + 2 * LINE, load_like(squares, work, last + 2 * LINE, None) + weight)


@kernel
def add_rows(
    rows: np.ndarray, first: int, stop: int, labels: np.ndarray, centres: np.ndarray, running: RunningSums
) -> None:
    """Add the rows from `first` to `stop` to the sums of their clusters."""
    # The constant lets the compiler strip the loop down, which halves the time of narrow rows.
    if running.work.shape[1] == _COPIES:
        _add_rows(rows, first, stop, labels, centres, running, np.bool_(True))
    elif len(running.work):
        _add_rows(rows, first, stop, labels, centres, running, np.bool_(False))


@kernel
def finish(work: np.ndarray, n_features: int) -> np.ndarray:
    """Return the running sums in the form of `cluster_sums`."""
    n_centres, n_copies, stride = work.shape
    sums = np.zeros((n_centres, n_features + 2))
    for cluster in range(n_centres):
        for copy in range(n_copies):
            for feature in range(np.uint64(n_features)):
                sums[cluster, feature] += work[cluster, copy, feature]
            for lane in range(LINE):
                sums[cluster, n_features] += work[cluster, copy, stride - 2 * LINE + lane]
            sums[cluster, n_features + 1] += work[cluster, copy, stride - 1]
    return sums


@kernel
def move_to_means(centres: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, float, float, int]:
    """Return the members' means, the inertia gained, the squared movement and the number of empty clusters.

    An empty cluster keeps its centre. Movement that is only rounding counts as none.
    """
    n_centres, n_features = centres.shape
    means = np.empty((n_centres, n_features))
    gain, movement, n_empty = 0.0, 0.0, 0
    for label in range(n_centres):
        weight = sums[label, n_features + 1]
        n_empty += 1 if weight <= 0 else 0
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
