"""Scores against known labels. Each takes one pass over the two labelings."""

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
    """Return the share of pairs of rows on which the labelings agree.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.rand_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.833
    """
    return cross_table(labels_true, labels_pred).rand()


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the Rand score, rescaled so that chance gives 0 and a match gives 1.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    float
        From -0.5 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.adjusted_rand_score(["oak", "oak", "elm", "elm"], [1, 1, 0, 0])
    1.0
    """
    return cross_table(labels_true, labels_pred).adjusted_rand()


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the geometric mean of precision and recall over pairs of rows.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.fowlkes_mallows_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.707
    """
    return cross_table(labels_true, labels_pred).fowlkes_mallows()


def mutual_info_score(labels_true: Any, labels_pred: Any, *, contingency: Any = None) -> float:
    """Return the mutual information of two labelings.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    contingency : array or sparse matrix of shape (n_classes, n_clusters), optional
        A table of counts to use in place of the labelings, which may then be None.

    Returns
    -------
    float
        The information, in nats.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.mutual_info_score([0, 0, 1, 1], [1, 1, 0, 0]), 3)
    0.693
    """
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
    """Return the mutual information over the mean of the two labelings' entropies.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        The mean that is taken of the two entropies.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.8
    """
    return cross_table(labels_true, labels_pred).normalized_mutual_info(average_method)


def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Return the normalised mutual information, rescaled so that chance gives 0.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        The mean that is taken of the two entropies.

    Returns
    -------
    float
        At most 1, which is a match.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.adjusted_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.571
    """
    return cross_table(labels_true, labels_pred).adjusted_mutual_info(average_method)


def homogeneity_score(labels_true: Any, labels_pred: Any) -> float:
    """Return how nearly each cluster holds a single class.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.homogeneity_score([0, 0, 1, 1], [0, 0, 1, 2])
    1.0
    """
    return cross_table(labels_true, labels_pred).homogeneity()


def completeness_score(labels_true: Any, labels_pred: Any) -> float:
    """Return how nearly each class lies in a single cluster.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.completeness_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.667
    """
    return cross_table(labels_true, labels_pred).completeness()


def v_measure_score(labels_true: Any, labels_pred: Any, *, beta: float = 1.0) -> float:
    """Return the harmonic mean of homogeneity and completeness.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    beta : float, default=1.0
        The weight of completeness, relative to that of homogeneity.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.v_measure_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.8
    """
    return cross_table(labels_true, labels_pred).v_measure(beta)


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0
) -> tuple[float, float, float]:
    """Return homogeneity, completeness and their harmonic mean, from one pass.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    beta : float, default=1.0
        The weight of completeness, relative to that of homogeneity.

    Returns
    -------
    homogeneity, completeness, v_measure : float
        Each from 0 to 1.

    Examples
    --------
    >>> from dclust import metrics
    >>> [round(score, 3) for score in metrics.homogeneity_completeness_v_measure([0, 0, 1, 1], [0, 0, 1, 2])]
    [1.0, 0.667, 0.8]
    """
    table = cross_table(labels_true, labels_pred)
    return table.homogeneity(), table.completeness(), table.v_measure(beta)


def pair_confusion_matrix(labels_true: Any, labels_pred: Any) -> np.ndarray:
    """Count ordered pairs of rows, by whether they share a class (down) and a cluster (across).

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.

    Returns
    -------
    ndarray of shape (2, 2)
        The dtype is int64, or object where a count is too large for that.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.pair_confusion_matrix([0, 0, 1, 1], [0, 0, 1, 2]).tolist()
    [[8, 0], [2, 2]]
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
    """Count the rows in each pair of class (down) and cluster (across).

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    eps : float, optional
        Added to every cell of a dense result.
    sparse : bool, default=False
        Whether to return a `scipy.sparse.csr_array`.
    dtype : dtype, default=numpy.int64
        The type of the counts.

    Returns
    -------
    ndarray or csr_array of shape (n_classes, n_clusters)
        The counts, with classes and clusters each in order of label.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.contingency_matrix([0, 0, 1, 1], [0, 0, 1, 2]).tolist()
    [[2, 0, 0], [0, 1, 1]]
    """
    from scipy.sparse import csr_array

    if eps is not None and sparse:
        raise InputError("eps would fill every cell, so it cannot be combined with sparse=True.")
    table = cross_table(labels_true, labels_pred)
    shape = len(table.classes), len(table.clusters)
    matrix = csr_array((table.counts.astype(dtype), (table.class_codes, table.cluster_codes)), shape)
    return matrix if sparse else matrix.toarray() + (eps or 0)


def cross_table(labels_true: Any, labels_pred: Any) -> Contingency:
    """Count the rows by class and cluster, in one pass. The table is empty for no rows."""
    blocks = paired_blocks(labels_true, labels_pred)
    if blocks is None:
        return Contingency(*[np.empty(0, np.int64)] * 5)
    summarise = partial(contingency_of, "labels_true", "labels_pred")
    table = drive(reduce(blocks, summarise, include_empty=True))
    if table is None:
        raise UndefinedScore("No row is left: each is -2 in one labeling or the other.")
    return table
