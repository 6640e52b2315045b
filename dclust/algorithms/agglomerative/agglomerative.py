"""Agglomerative clustering. Time is quadratic in rows; memory is too for complete and average linkage."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dclust.algorithms.agglomerative.linkage import Linkage, link_distances, link_rows, linkage_demand
from dclust.algorithms.demand import Demand
from dclust.algorithms.gathered.base import Landmarks, Solution
from dclust.algorithms.gathered.metric_clusterer import MetricClusterer
from dclust.algorithms.gathered.precomputed import require_distances, symmetric_copy
from dclust.algorithms.parameters import Count, NonNegative, Seed
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.kernels.distance.pdist import EUCLIDEAN, MANHATTAN, SQUARED
from dclust.kernels.neighbours.forest import linkage_matrix, numbered, unite_pairs

_DEFAULT_CLUSTERS = 2


@dataclass(repr=False, eq=False)
class AgglomerativeClustering(MetricClusterer):
    """Merge the closest two clusters until one is left, and cut the tree by count or by distance.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. It is 2 if neither this nor `distance_threshold` is given.
    metric : str, default="euclidean"
        "euclidean" ("l2"), "manhattan" ("cityblock", "l1"), "cosine" or "precomputed". Ward and centroid
        linkage are Euclidean. Under "cosine", all-zero rows are labelled -1.
    linkage : {"ward", "complete", "average", "single", "centroid"}, default="ward"
        The distance between clusters, as SciPy defines it.
    distance_threshold : float, optional
        Clusters this far apart or more are not merged.
    compute_full_tree : "auto" or True, default="auto"
        Accepted for scikit-learn's callers. The tree is always whole.
    compute_distances : True
        Accepted for scikit-learn's callers. The tree always has heights.
    n_landmarks : int, optional
        Cluster this many k-means centres, each weighted by its size, in place of the rows.
    random_state : int, RandomState or None, default=None
        The seed for the landmarks. Nothing else is random.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    n_clusters_ : int
        The number of clusters.
    linkage_matrix_ : ndarray of shape (n_leaves_ - 1, 4)
        The tree, for `scipy.cluster.hierarchy`.
    points_ : ndarray of shape (n_leaves_, n_features), or None
        The leaves: the complete rows, or the landmarks. It is None for precomputed input.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import dclust
    >>> model = dclust.AgglomerativeClustering(n_clusters=2, linkage="single").fit([[0], [1], [10], [12]])
    >>> model.labels_.tolist(), model.distances_.tolist()
    ([0, 0, 1, 1], [1.0, 2.0, 9.0])
    """

    n_clusters: Count | None = None
    _: KW_ONLY
    metric: Literal["euclidean", "l2", "manhattan", "cityblock", "l1", "cosine", "precomputed"] = "euclidean"
    linkage: Linkage = "ward"
    distance_threshold: NonNegative | None = None
    compute_full_tree: Literal["auto", True] = "auto"
    compute_distances: Literal[True] = True
    n_landmarks: Landmarks = None
    random_state: Seed = None

    @property
    def children_(self) -> np.ndarray:
        """The two nodes of each merge, of shape (n_leaves_ - 1, 2), as scikit-learn gives them."""
        return self.linkage_matrix_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> np.ndarray:
        """The height of each merge, of shape (n_leaves_ - 1,)."""
        return self.linkage_matrix_[:, 2]

    @property
    def n_leaves_(self) -> int:
        """The number of rows or landmarks in the tree."""
        return len(self.linkage_matrix_) + 1

    def _kind(self) -> int:
        return SQUARED if self.metric == "cosine" else MANHATTAN if self._power() == 1 else EUCLIDEAN

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        return linkage_demand(
            self.linkage, n_rows, n_features, None if self._is_precomputed() else self._kind()
        )

    def check(self, blocks: Blocks) -> None:
        if self.n_clusters is not None and self.distance_threshold is not None:
            raise InputError(
                "Give n_clusters or distance_threshold, not both; "
                f"got {self.n_clusters} and {self.distance_threshold}."
            )
        if self.linkage in ("ward", "centroid") and self.metric not in ("euclidean", "l2"):
            raise InputError(
                f"linkage={self.linkage!r} needs metric='euclidean'; got {self.metric!r}. "
                "Single, complete and average linkage take any metric."
            )
        super().check(blocks)

    def _check_size(self, n_rows: int) -> None:
        if self.distance_threshold is None:
            self._require_clusters(n_rows, self.n_clusters or _DEFAULT_CLUSTERS)

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        sizes = np.ones(len(rows)) if weights is None else weights
        if self._is_precomputed():
            distances = symmetric_copy(rows, "distances")
            require_distances(distances)
            firsts, seconds, heights = link_distances(distances, sizes, self.linkage)
        else:
            firsts, seconds, heights = link_rows(self._in_space(rows), sizes, self.linkage, self._kind())
        if self.metric == "cosine":
            heights = heights / 2
        if self.distance_threshold is None:
            n_merges = len(rows) - (self.n_clusters or _DEFAULT_CLUSTERS)
        else:
            # A centroid merge can be lower than one beneath it.
            n_merges = int(np.count_nonzero(np.maximum.accumulate(heights) < self.distance_threshold))
        roots = np.arange(len(rows))
        unite_pairs(roots, firsts[:n_merges], seconds[:n_merges])
        return Solution(numbered(roots), {"linkage_matrix_": linkage_matrix(firsts, seconds, heights)})
