"""Normalised cuts (Shi and Malik, 2000): k-means on the slowest modes of a random walk among the rows."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

import numpy as np

from dclust.algorithms.demand import Demand
from dclust.algorithms.gathered.base import Landmarks, Solution
from dclust.algorithms.gathered.clusterer import GatheredClusterer
from dclust.algorithms.gathered.precomputed import (
    require_similarities,
    symmetric_copy,
)
from dclust.algorithms.kmeans.kmeans import KMeans
from dclust.algorithms.neighbours import pair_seconds, search_seconds
from dclust.algorithms.parameters import ClusterCount, Count, Positive, Range, Seed
from dclust.algorithms.spectral.affinities import gaussian_graph, neighbour_graph
from dclust.algorithms.spectral.eigenvectors import ROUNDING, Eigenpairs, block_width, leading_eigenpairs
from dclust.engine.blocks import Blocks
from dclust.errors import InputError, warnings_to
from dclust.kernels.neighbours.forest import numbered

_EIGEN_TOL = 1e-3
_STARTS = 3
# Rounding in an eigenvector is magnified by the root of a row's degree over the largest.
_LEAST_DEGREE = 1e-20


@dataclass(repr=False, eq=False)
class SpectralClustering(GatheredClusterer):
    """Cut a graph of affinities into parts that are weakly tied to each other, whatever their shapes.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of parts.
    n_components : int, optional
        The number of eigenvectors; by default `n_clusters`.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.
    n_init : int or "auto", default="auto"
        The number of k-means searches on the eigenvectors. "auto" is 3.
    gamma : float, optional
        The factor in "rbf", `exp(-gamma |x - y|^2)`. By default it comes from the spacing of the rows, and is
        lower for the sparsest.
    affinity : {"rbf", "nearest_neighbors", "precomputed"}, default="rbf"
        "rbf" and "precomputed" hold a matrix of rows by rows; "nearest_neighbors" is sparse.
    n_neighbors : int, default=10
        The neighbours of each row under "nearest_neighbors", counting the row itself.
    eigen_tol : float or "auto", default="auto"
        The residual at which an eigenvector stands, as a share of the eigenvalues' spread. "auto" is 1e-3.
    assign_labels : {"kmeans", "cluster_qr"}, default="kmeans"
        "cluster_qr" rounds the eigenvectors directly, without k-means or a random start.
    n_landmarks : int, optional
        Cluster this many k-means centres, each weighted by its size, in place of the rows.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    n_clusters_ : int
        The number of clusters.
    eigenvalues_ : ndarray of shape (n_components,)
        The least eigenvalues of the normalised Laplacian.
    gamma_ : float or None
        The gamma of most rows, under "rbf".
    converged_ : bool
        Whether the eigenvectors reached `eigen_tol`.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> dclust.SpectralClustering(n_clusters=2, gamma=0.1, random_state=0).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    n_clusters: ClusterCount = 8
    _: KW_ONLY
    n_components: Count | None = None
    random_state: Seed = None
    n_init: Literal["auto"] | Count = "auto"
    gamma: Positive | None = None
    affinity: Literal["rbf", "nearest_neighbors", "precomputed"] = "rbf"
    n_neighbors: Annotated[int, Range(2)] = 10
    eigen_tol: Literal["auto"] | Positive = "auto"
    assign_labels: Literal["kmeans", "cluster_qr"] = "kmeans"
    n_landmarks: Landmarks = None

    def _is_precomputed(self) -> bool:
        return self.affinity == "precomputed"

    def _n_vectors(self) -> int:
        return self.n_components or self.n_clusters

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        width = block_width(self._n_vectors())
        block_bytes, rotations = 48 * n_rows * width, 4e-9 * n_rows * width**2
        if self.affinity != "nearest_neighbors":
            products = pair_seconds(n_rows**2, n_features) + 4e-12 * n_rows**3
            return Demand(8.5 * n_rows**2 + block_bytes, rotations, products)
        # Along a surface, the factor has about this many entries a row, and takes rows ** 1.5 to make.
        n_edges = 2 * n_rows * self.n_neighbors
        factor_bytes, factorising = 12 * n_edges * np.log2(n_rows), 2e-8 * n_edges * n_rows**0.5
        return Demand(block_bytes + factor_bytes, rotations + factorising, search_seconds(n_rows, n_features))

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        unused = {
            "gamma": self.affinity != "rbf" and self.gamma is not None,
            "n_neighbors": self.affinity != "nearest_neighbors"
            and self.n_neighbors != SpectralClustering.n_neighbors,
        }
        for name in filter(unused.get, unused):
            raise InputError(f"{name}={getattr(self, name)} does not apply to affinity={self.affinity!r}.")
        if self.assign_labels == "cluster_qr" and (
            self._n_vectors() != self.n_clusters or self.n_init != "auto"
        ):
            raise InputError("assign_labels='cluster_qr' takes neither n_init nor n_components.")

    def _check_size(self, n_rows: int) -> None:
        self._require_clusters(n_rows, self.n_clusters)
        n_neighbors = self.n_neighbors if self.affinity == "nearest_neighbors" else 1
        for name, count in (("n_components", self._n_vectors()), ("n_neighbors", n_neighbors)):
            if count > n_rows:
                raise InputError(f"{name}={count} is more than the rows or landmarks (n_samples={n_rows}).")

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        gamma, warnings = None, []
        if self.affinity == "nearest_neighbors":
            graph = neighbour_graph(rows, self.n_neighbors)
        elif self.affinity == "rbf":
            graph, gamma, is_too_narrow = gaussian_graph(rows, self.gamma, self.n_clusters)
            if is_too_narrow:
                warnings.append(f"gamma={gamma:g} is so large that most rows have no affinity to any other.")
        else:
            graph = symmetric_copy(rows, "affinities")
            require_similarities(graph)
            np.fill_diagonal(graph, 0)

        count = self._n_vectors()
        tol = _EIGEN_TOL if isinstance(self.eigen_tol, str) else self.eigen_tol
        gaps, embedding, converged = _embed(graph, weights, count, tol, seed)
        if len(gaps) > count and gaps[count] < ROUNDING:
            warnings.append(
                f"The graph falls into more than {count} unconnected parts, so which of them share a cluster "
                "is arbitrary. Raise n_clusters, or connect it with more neighbours or a lower gamma."
            )
        if not converged:
            warnings.append(f"The eigenvectors did not reach eigen_tol={self.eigen_tol}.")
        labels = (
            _by_pivots(embedding)
            if self.assign_labels == "cluster_qr"
            else by_means(embedding, weights, self.n_clusters, seed, self.n_init)
        )
        _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
        if len(firsts) < self.n_clusters:
            warnings.append(f"Only {len(firsts)} of n_clusters={self.n_clusters} clusters have rows.")
        attributes = {"gamma_": gamma, "eigenvalues_": gaps[:count].clip(0), "converged_": converged}
        return Solution(numbered(firsts[labels]), attributes, tuple(warnings))


def by_means(
    embedding: np.ndarray, weights: np.ndarray | None, n_clusters: int, seed: int, n_init: Any = "auto"
) -> np.ndarray:
    """Labels from k-means. The caller warns of empty clusters, since on a worker that would reach nobody."""
    model = KMeans(n_clusters, n_init=_STARTS if n_init == "auto" else n_init, random_state=seed)
    with warnings_to(None):
        return model.fit(embedding, sample_weight=weights).labels_


def _embed(graph: Any, weights: np.ndarray | None, count: int, tol: float, seed: int) -> Eigenpairs:
    """The eigenvectors of the random walk. The graph is overwritten."""
    sizes = np.ones(graph.shape[0]) if weights is None else weights
    degrees = sizes * (graph @ sizes)
    roots = np.sqrt(np.maximum(degrees, _LEAST_DEGREE * degrees.max() or 1))
    scales = sizes / roots
    if isinstance(graph, np.ndarray):
        graph *= scales
        graph *= scales[:, None]
        known = roots[:, None]
    else:
        from scipy.sparse.csgraph import connected_components

        graph.data *= scales[graph.indices] * scales.repeat(np.diff(graph.indptr))
        n_parts, parts = connected_components(graph, connection="strong")
        largest = np.argsort(-np.bincount(parts, degrees), kind="stable")[:count]
        known = np.equal.outer(parts, largest) * roots[:, None]
        if n_parts >= count:
            return Eigenpairs(np.zeros(n_parts), known / np.linalg.norm(known, axis=0) / roots[:, None])
    found = leading_eigenpairs(graph, known, count, tol, seed)
    return found._replace(vectors=found.vectors / roots[:, None])


def _by_pivots(embedding: np.ndarray) -> np.ndarray:
    """Label the rows by the nearest of the axes that a pivoted QR factorisation picks.

    Damle, Minden and Ying, "Simple, direct and efficient multi-way spectral clustering", 2019.
    """
    from scipy.linalg import polar, qr

    pivots = qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return np.abs(embedding @ polar(embedding[pivots].T)[0]).argmax(axis=1)
