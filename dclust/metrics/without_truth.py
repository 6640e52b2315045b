"""Scores of a clustering from the rows alone.

`X` is anything that an estimator takes. `labels` has the shape of its row dimensions, and is a NumPy,
Dask, Zarr or xarray array or a list, of integers or strings. Rows that are -2 are left out, and -1 is a
cluster like any other, as in scikit-learn. Row weights play no part.
"""

from numbers import Integral
from typing import Any

from dclust.engine.blocks import Blocks
from dclust.engine.context import using
from dclust.engine.driver import drive
from dclust.engine.execution.graph_builder import client_for
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.passes import reduce
from dclust.engine.resources import resources
from dclust.errors import InputError, warn
from dclust.metrics.inputs import labelled_blocks
from dclust.metrics.scoring import Scoring
from dclust.metrics.silhouette import Silhouette, check_distance
from dclust.metrics.silhouette_pairs import MINUTE_OF_WORK, exact_work

_LONG_MINUTES = 30


def inertia(X: Any, labels: Any) -> float:
    """Return the sum of squared distances from the rows to the means of their clusters. It takes one pass.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.

    Returns
    -------
    float
        Lower is tighter.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.inertia([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    return _score(labelled_blocks(X, labels), Scoring(("inertia",)))


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """Return the ratio of the variance between clusters to that within them. It takes one pass.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.

    Returns
    -------
    float
        Higher is better.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    return _score(labelled_blocks(X, labels), Scoring(("calinski_harabasz",)))


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """Return the mean likeness of each cluster to the one most like it. It takes two passes.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.

    Returns
    -------
    float
        At least 0. Lower is better.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.2
    """
    return _score(labelled_blocks(X, labels), Scoring(("davies_bouldin",)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    """Return the mean silhouette: how much nearer the rows are to their own cluster than to the next.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        The distance. The time is quadratic in the rows for "euclidean", and linear for the others.
    sample_size : int, optional
        If given, the score is that of `sampled_silhouette`. By default it is exact.
    random_state : int, RandomState or None, default=None
        The seed of the sample.

    Returns
    -------
    float
        From -1 to 1. Higher is better.

    Examples
    --------
    >>> from dclust import metrics
    >>> round(metrics.silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    if sample_size is None:
        return _exact_silhouette(labelled_blocks(X, labels), metric).score
    return sampled_silhouette(X, labels, sample_size, metric=metric, random_state=random_state).score


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Any:
    """Return each row's exact silhouette.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        The distance. The time is quadratic in the rows for "euclidean", and linear for the others.

    Returns
    -------
    array of shape (n_rows,)
        Shaped like `labels`, from -1 to 1, with NaN for the rows that are left out.

    Examples
    --------
    >>> from dclust import metrics
    >>> metrics.silhouette_samples([[0], [2], [10], [12]], [0, 0, 1, 1]).round(3).tolist()
    [0.818, 0.778, 0.778, 0.818]
    """
    blocks = labelled_blocks(X, labels)
    return map_rows(blocks, _exact_silhouette(blocks, metric).per_row)


def sampled_silhouette(
    X: Any, labels: Any, sample_size: int, *, metric: str = "euclidean", random_state: Any = None
) -> Silhouette:
    """Estimate the mean silhouette and its standard error from a stratified sample, in one pass.

    The score is exact when there are no more rows than `sample_size`, and for "sqeuclidean" and "cosine".

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.
    sample_size : int
        About this many rows are drawn. Small clusters are topped up, and weighted by their true size.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        The distance. The time is quadratic in the rows for "euclidean", and linear for the others.
    random_state : int, RandomState or None, default=None
        The seed of the sample.

    Returns
    -------
    Silhouette
        Its `score`, its `standard_error`, and its `sample_size`, which is None if the score is exact.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> labels = np.repeat([0, 1], 1000)
    >>> X = np.random.default_rng(0).normal(size=(2000, 2)) + 12 * labels[:, None]
    >>> found = dclust.metrics.sampled_silhouette(X, labels, sample_size=500, random_state=0)
    >>> round(found.score, 1), found.standard_error < 0.01
    (0.9, True)
    """
    from sklearn.utils import check_random_state

    if isinstance(sample_size, bool) or not isinstance(sample_size, Integral) or sample_size < 1:
        raise InputError(f"sample_size must be an integer, at least 1; got {sample_size!r:.80}.")
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    scoring = Scoring(
        ("silhouette",), distance=check_distance(metric), seed=seed, sample_size=int(sample_size)
    )
    return _score(labelled_blocks(X, labels), scoring)


def _exact_silhouette(blocks: Blocks, metric: str) -> Silhouette:
    scoring = Scoring(("silhouette",), distance=check_distance(metric), sample_size=blocks.layout.n_rows)
    return _score(blocks, scoring)


def _score(blocks: Blocks, scoring: Scoring) -> Any:
    if not blocks.in_memory and scoring.further_passes(blocks.layout.n_rows, blocks.n_features):
        with using(reserve=scoring.reserve(blocks, n_clusters=1)):
            blocks = keep(blocks)
    summary = drive(reduce(blocks, scoring.summarise))
    (name,) = scoring.names
    if name == "silhouette" and scoring.distance == "euclidean" and summary.clusters is not None:
        _warn_if_long(blocks, min(summary.clusters.n_rows, scoring.sample_size or 0))
    return drive(scoring.score(name, blocks, summary))


def _warn_if_long(blocks: Blocks, n_rows: int) -> None:
    two_core_minutes = exact_work(n_rows, blocks.n_features) / MINUTE_OF_WORK
    if two_core_minutes < _LONG_MINUTES / 2:
        return
    minutes = 2 * two_core_minutes / resources(client_for(blocks)).n_threads
    if minutes > _LONG_MINUTES:
        warn(
            f"The Euclidean silhouette of {n_rows:,} rows may take {minutes / 60:,.1f} hours. "
            'silhouette_score(sample_size=50_000) or metric="sqeuclidean" takes one or two passes.',
            stacklevel=5,
        )
