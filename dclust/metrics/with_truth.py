"""Scores against known labels.

The two labelings have one shape, of any number of dimensions. Each is a NumPy, Dask, Zarr or xarray
array or a list, of integers or strings. A row that is -2 in either is left out.
"""

from functools import partial
from typing import Any

import numpy as np

from dclust.engine.driver import drive
from dclust.engine.passes import reduce
from dclust.errors import InputError
from dclust.metrics.contingency import Contingency, contingency_of
from dclust.metrics.inputs import paired_blocks
from dclust.metrics.labels import UndefinedScore


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs of rows on which the labelings agree."""
    return cross_table(labels_true, labels_pred).rand()


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The Rand score, rescaled so that chance gives 0 and a match gives 1."""
    return cross_table(labels_true, labels_pred).adjusted_rand()


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any) -> float:
    """The geometric mean of precision and recall over pairs of rows."""
    return cross_table(labels_true, labels_pred).fowlkes_mallows()


def mutual_info_score(labels_true: Any, labels_pred: Any, *, contingency: Any = None) -> float:
    """Mutual information in nats: of the labelings, or of a dense or sparse table of counts if given."""
    if contingency is None:
        return cross_table(labels_true, labels_pred).mutual_info()

    from scipy.sparse import find

    i, j, counts = find(contingency)
    if not len(counts) or not (np.isfinite(counts) & (counts > 0)).all() or (counts % 1).any():
        raise InputError("contingency must hold whole counts, none negative and not all zero.")
    (classes, i), (clusters, j) = (np.unique(codes, return_inverse=True) for codes in (i, j))
    return Contingency(classes, clusters, i, j, counts.astype(np.int64)).mutual_info()


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Mutual information over the "arithmetic", "geometric", "min" or "max" mean of the two entropies."""
    return cross_table(labels_true, labels_pred).normalized_mutual_info(average_method)


def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Normalised mutual information, rescaled so that chance gives 0."""
    return cross_table(labels_true, labels_pred).adjusted_mutual_info(average_method)


def homogeneity_score(labels_true: Any, labels_pred: Any) -> float:
    """1 when each cluster holds a single class."""
    return cross_table(labels_true, labels_pred).homogeneity()


def completeness_score(labels_true: Any, labels_pred: Any) -> float:
    """1 when each class lies in a single cluster."""
    return cross_table(labels_true, labels_pred).completeness()


def v_measure_score(labels_true: Any, labels_pred: Any, *, beta: float = 1.0) -> float:
    """The harmonic mean of homogeneity and completeness, with `beta` times the weight on completeness."""
    return cross_table(labels_true, labels_pred).v_measure(beta)


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0
) -> tuple[float, float, float]:
    """The three scores from one pass."""
    table = cross_table(labels_true, labels_pred)
    return table.homogeneity(), table.completeness(), table.v_measure(beta)


def pair_confusion_matrix(labels_true: Any, labels_pred: Any) -> np.ndarray:
    """Ordered pairs of rows, by whether they share a class (down) and a cluster (across).

    The dtype is int64, or object where a count is too large for that.
    """
    counts = cross_table(labels_true, labels_pred).pair_counts()
    return np.array(counts, np.int64 if max(counts) < 2**63 else object).reshape(2, 2)


def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
) -> Any:
    """Counts of classes (down) by clusters (across), each in order of label, plus `eps` if given."""
    from scipy.sparse import csr_array

    if eps is not None and sparse:
        raise InputError("eps would fill every cell, so it cannot be combined with sparse=True.")
    table = cross_table(labels_true, labels_pred)
    shape = len(table.classes), len(table.clusters)
    matrix = csr_array((table.counts.astype(dtype), (table.class_codes, table.cluster_codes)), shape)
    return matrix if sparse else matrix.toarray() + (eps or 0)


def cross_table(labels_true: Any, labels_pred: Any) -> Contingency:
    """One pass. It is empty for no rows."""
    blocks = paired_blocks(labels_true, labels_pred)
    if blocks is None:
        return Contingency(*[np.empty(0, np.int64)] * 5)
    summarise = partial(contingency_of, "labels_true", "labels_pred")
    table = drive(reduce(blocks, summarise, include_empty=True))
    if table is None:
        raise UndefinedScore("No row is left: each is -2 in one labeling or the other.")
    return table
