"""Lloyd's iteration on a kernel matrix (Dhillon, Guan and Kulis, "Kernel k-means", 2004).

A centre is never formed: a row's distance to it follows from the row's kernel sums over the cluster.
"""

from typing import NamedTuple

import numpy as np

from dclust.engine.context import current

_MOST_WIDENING = 4
_DRIFT_ALLOWED = 0.005


class Partition(NamedTuple):
    labels: np.ndarray  # without gaps
    inertia: float
    n_iter: int
    converged: bool

    def centres(self, weights: np.ndarray) -> np.ndarray:
        """(rows, clusters): each centre as a column of coefficients on the rows."""
        members = _memberships(self.labels, weights, self.labels.max() + 1).T
        return members / members.sum(axis=0)


def kernel_lloyd(
    matrix: np.ndarray, weights: np.ndarray, labels: np.ndarray, n_clusters: int, max_iter: int
) -> Partition:
    """Iterate from these labels. After the first, a step reads only the rows whose label has changed."""
    every, own = np.arange(len(matrix)), matrix.diagonal()
    rounding = len(matrix) * np.finfo(float).eps * np.abs(own).max()
    sums = _memberships(labels, weights, n_clusters) @ matrix
    for n_iter in range(1, max_iter + 2):
        current().observer.check()
        sizes = np.bincount(labels, weights, n_clusters)
        means = sums / np.where(sizes > 0, sizes, 1)[:, None]
        norms = np.bincount(labels, weights * means[labels, every] / sizes[labels], n_clusters)
        squared = own - 2 * means + np.where(sizes > 0, norms, np.inf)[:, None]
        to_own = squared[labels, every]
        # Equal centres differ by rounding, and the first of them takes their rows.
        nearest = (squared <= squared.min(axis=0) + rounding).argmax(axis=0)
        if len(empty := np.flatnonzero(sizes == 0)):
            farthest = np.argsort(-to_own, kind="stable")[: min(len(empty), (to_own > rounding).sum())]
            nearest[farthest] = empty[: len(farthest)]

        moved = np.flatnonzero(nearest != labels)
        if not len(moved) or n_iter > max_iter:
            break
        joined, left = (_memberships(side[moved], weights[moved], n_clusters) for side in (nearest, labels))
        sums += (joined - left) @ matrix[moved]
        labels = nearest
    inertia = max(0.0, float(weights @ to_own))
    return Partition(
        np.unique(labels, return_inverse=True)[1], inertia, min(n_iter, max_iter), not len(moved)
    )


def widest_steady(
    matrix: np.ndarray, weights: np.ndarray, start: np.ndarray, n_clusters: int, max_iter: int
) -> tuple[Partition, int]:
    """Double a Gaussian kernel's width, in place, while the result stays about as near the start.

    A width that finds clusters may be too narrow to keep them: their sparse rims then drain into one.
    Also returns the factor on the width.
    """
    best, factor = kernel_lloyd(matrix, weights, start, n_clusters, max_iter), 1
    while factor < _MOST_WIDENING:
        np.sqrt(np.sqrt(matrix, out=matrix), out=matrix)
        wider = kernel_lloyd(matrix, weights, start, n_clusters, max_iter)
        drift, wider_drift = (np.average(found.labels != start, weights=weights) for found in (best, wider))
        if wider_drift > drift + _DRIFT_ALLOWED:
            np.square(np.square(matrix, out=matrix), out=matrix)
            break
        best, factor = wider, 2 * factor
    return best, factor


def _memberships(labels: np.ndarray, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    """(clusters, rows): each row's weight, at its label."""
    return (labels == np.arange(n_clusters)[:, None]) * weights
