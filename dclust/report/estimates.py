"""Scores of the sample alone, so that a job which asks for no metric still learns how good its clusters are.

They are plain NumPy: compiling dclust's kernels, or importing scikit-learn's metrics, would take longer.
"""

import numpy as np

from dclust.kernels.rows.norms import unit_rows
from dclust.metrics.silhouette import silhouettes
from dclust.metrics.silhouette_pairs import own_mean

_SILHOUETTE_ROWS, _SILHOUETTE_ROWS_PER_CLUSTER = 1500, 15
_ROWS_AT_ONCE = 64


def estimates(
    sample: dict[str, np.ndarray], metric: str, n_clusters: int, has_silhouette: bool
) -> dict[str, float]:
    members = sample["labels"] >= 0
    rows, labels = sample["rows"][members].astype(np.float64), sample["labels"][members]
    if len(np.unique(labels[:_SILHOUETTE_ROWS])) < 2:
        return {}
    found = {}
    if metric == "euclidean":
        rows -= rows.mean(axis=0)
        left = np.square(sample["distance"][members], dtype=np.float64).sum() / (np.vdot(rows, rows) or 1)
        found["explained"] = max(0.0, 1 - float(left))
    rows, labels = rows[:_SILHOUETTE_ROWS], labels[:_SILHOUETTE_ROWS]
    if not has_silhouette and len(rows) >= _SILHOUETTE_ROWS_PER_CLUSTER * n_clusters:
        found["silhouette"] = _silhouette(rows, labels, metric)
    return found


def _silhouette(rows: np.ndarray, labels: np.ndarray, metric: str) -> float:
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ones, members = np.ones(len(rows)), np.eye(len(sizes))[codes]
    # A row of `left` times one of `right` is their cosine distance, or their squared distance.
    if metric == "cosine":
        rows = unit_rows(rows, np.float64)
        left, right = np.c_[rows, ones], np.c_[-rows, ones]
    else:
        squares = np.einsum("ij,ij->i", rows, rows)
        left, right = np.c_[rows, squares, ones], np.c_[-2 * rows, ones, squares]
    sums = np.empty(members.shape)
    for some in np.array_split(np.arange(len(rows)), 1 + len(rows) // _ROWS_AT_ONCE):
        distances = left[some] @ right.T
        if metric == "euclidean":
            np.sqrt(np.abs(distances, out=distances), out=distances)
        distances[np.arange(len(some)), some] = 0
        sums[some] = distances @ members
    own = own_mean((sums * members).sum(axis=1), sizes[codes] - 1)
    return float(silhouettes(own, np.where(members, np.inf, sums / sizes).min(axis=1)).mean())
