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
    """The sum of squared distances from the rows to the means of their clusters. One pass."""
    return _score(labelled_blocks(X, labels), Scoring(("inertia",)))


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """The ratio of the variance between clusters to that within them. Higher is better. One pass."""
    return _score(labelled_blocks(X, labels), Scoring(("calinski_harabasz",)))


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """The mean likeness of each cluster to the one most like it. Lower is better. Two passes."""
    return _score(labelled_blocks(X, labels), Scoring(("davies_bouldin",)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    """The mean silhouette, from -1 to 1. `metric` is "euclidean", "sqeuclidean" or "cosine".

    It is exact unless `sample_size` is given, when it is the score of `sampled_silhouette`.
    """
    if sample_size is None:
        return _exact_silhouette(labelled_blocks(X, labels), metric).score
    return sampled_silhouette(X, labels, sample_size, metric=metric, random_state=random_state).score


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Any:
    """Each row's exact silhouette, shaped like `labels`, with NaN for the rows that are left out."""
    blocks = labelled_blocks(X, labels)
    return map_rows(blocks, _exact_silhouette(blocks, metric).per_row)


def sampled_silhouette(
    X: Any, labels: Any, sample_size: int, *, metric: str = "euclidean", random_state: Any = None
) -> Silhouette:
    """The silhouette's `score`, `standard_error` and `sample_size`, from a stratified sample in one pass.

    About `sample_size` rows are drawn; small clusters are topped up, and weighted by their true size.
    The score is exact when there are no more rows than that, and for "sqeuclidean" and "cosine".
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
