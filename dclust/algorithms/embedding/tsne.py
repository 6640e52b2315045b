"""t-SNE (van der Maaten and Hinton, 2008) on openTSNE's affinities and optimiser.

dclust supplies exact neighbours and, for as many rows as that is the fastest way, exact repulsion.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any, Literal

import numpy as np

from dclust.algorithms.demand import Demand
from dclust.algorithms.embedding.tsne_descent import (
    EXPLORATION_ITERATIONS,
    Descent,
    Method,
    iteration_seconds,
)
from dclust.algorithms.gathered.base import GatheredTransformer, Landmarks, Solution
from dclust.algorithms.gathered.precomputed import require_distances
from dclust.algorithms.neighbours import NeighbourIndex, Neighbours, nearest_neighbours, search_seconds
from dclust.algorithms.parameters import Positive, Range, Seed, given_array
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.kernels.rows.norms import unit_rows

# Beyond these many rows, interpolation in one or two dimensions and a tree in three beat exact repulsion.
_MOST_EXACT_ROWS = {1: 5_000, 2: 25_000, 3: 100_000}
_PLACING_NEIGHBOURS = 5
_START_DEVIATION = 1e-4
_BYTES_PER_NEIGHBOUR = 100


@dataclass(repr=False, eq=False)
class TSNE(GatheredTransformer):
    """Lay rows out in up to three dimensions so that neighbours stay neighbours.

    It needs the `tsne` extra.

    Parameters
    ----------
    n_components : {1, 2, 3}, default=2
        The dimensions of the layout.
    perplexity : float, default=30.0
        Roughly, how many neighbours each row attends to. It must be below the number of rows.
    early_exaggeration : float, default=12.0
        The factor on attraction in the first 250 iterations.
    learning_rate : float or "auto", default="auto"
        The step, on scikit-learn's scale. "auto" is rows / exaggeration / 4, in each phase.
    max_iter : int, default=1000
        The number of iterations, at least 250.
    metric : {"euclidean", "cosine", "precomputed"}, default="euclidean"
        The distance between rows. "precomputed" takes a square matrix of distances.
    init : {"auto", "pca", "spectral", "random"} or array of shape (n_rows, n_components), default="auto"
        The starting layout. "auto" is "pca" where there are features, and otherwise "spectral".
    method : {"auto", "exact", "barnes_hut", "fft"}, default="auto"
        How repulsion is summed. "auto" takes the fastest for the number of rows.
    angle : float, default=0.5
        The accuracy of "barnes_hut"; smaller is more exact.
    n_landmarks : int, optional
        Embed this many k-means centres, and place every row among them.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_points, n_components)
        The places of the complete rows, or of the landmarks.
    kl_divergence_ : float
        The divergence that remains. Lower is better.
    n_iter_ : int
        The iterations.
    method_ : str
        The method that was used.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> model = dclust.TSNE(perplexity=10, max_iter=300, random_state=0).fit(X)
    >>> model.embedding_.shape, model.transform([[9.5, 10.5]]).shape
    ((100, 2), (1, 2))
    """

    n_components: Annotated[int, Range(1, 3)] = 2
    _: KW_ONLY
    perplexity: Positive = 30.0
    early_exaggeration: Annotated[float, Range(1, open_high=True)] = 12.0
    learning_rate: Positive | Literal["auto"] = "auto"
    max_iter: Annotated[int, Range(EXPLORATION_ITERATIONS)] = 1000
    metric: Literal["euclidean", "cosine", "precomputed"] = "euclidean"
    init: Literal["auto", "pca", "spectral", "random"] | np.ndarray = "auto"
    method: Literal["auto", "exact", "barnes_hut", "fft"] = "auto"
    angle: Annotated[float, Range(0, 1)] = 0.5
    n_landmarks: Landmarks = None
    random_state: Seed = None

    @property
    def embedding_(self) -> np.ndarray:
        return self.point_values_

    def n_features_out(self, n_features: int) -> int:
        return self.n_components

    def _is_precomputed(self) -> bool:
        return self.metric == "precomputed"

    def _method(self, n_rows: int) -> Method:
        if self.method != "auto":
            return self.method
        if self.angle != TSNE.angle:
            return "barnes_hut"
        if n_rows <= _MOST_EXACT_ROWS[self.n_components]:
            return "exact"
        return "fft" if self.n_components < 3 else "barnes_hut"

    def _n_neighbours(self, n_rows: int) -> int:
        return min(n_rows - 1, int(3 * self.perplexity + 1))

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        n_pairs = n_rows * self._n_neighbours(n_rows)
        serial, threaded = iteration_seconds(self._method(n_rows), n_rows, n_pairs)
        search = 0 if self._is_precomputed() else search_seconds(n_rows, n_features)
        n_bytes = n_pairs * _BYTES_PER_NEIGHBOUR + 16 * n_rows * n_features
        return Demand(n_bytes, self.max_iter * serial, self.max_iter * threaded + search)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if find_spec("openTSNE") is None:
            raise InputError("TSNE needs openTSNE: pip install 'dclust[tsne]'.")
        if self.method == "fft" and self.n_components == 3:
            raise InputError("TSNE: method='fft' needs n_components of 1 or 2; got 3.")
        if self.angle != TSNE.angle and self.method in ("exact", "fft"):
            raise InputError(f"TSNE: angle applies only to method='barnes_hut'; got method={self.method!r}.")
        if self._is_precomputed() and isinstance(self.init, str) and self.init == "pca":
            raise InputError("TSNE: init='pca' needs features, but the input is precomputed. Use 'spectral'.")
        if self.n_landmarks is not None and (self.metric == "cosine" or not isinstance(self.init, str)):
            raise InputError(
                "TSNE: n_landmarks cannot be combined with an array as init, or with metric='cosine'. "
                "For directions, normalize the rows first."
            )

    def _check_size(self, n_rows: int) -> None:
        if n_rows < 2 or self.perplexity >= n_rows:
            raise InputError(
                f"TSNE: perplexity ({self.perplexity}) must be less than n_samples, the number of rows or "
                f"landmarks, and that must be at least 2; got n_samples={n_rows}."
            )

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        from openTSNE.affinity import joint_probabilities_nn

        points = unit_rows(rows) if self.metric == "cosine" else rows
        if (points == points[0]).all():
            raise InputError("TSNE cannot embed constant data: all the rows are the same.")
        indices, distances = self._neighbours(points)
        # openTSNE searches for each row's bandwidth within a range that suits distances near 1.
        reach = distances[:, -1:]
        distances = distances / np.where(reach > 0, reach, 1)
        joint = joint_probabilities_nn(indices, distances, [min(self.perplexity, indices.shape[1])])

        method = self._method(len(rows))
        rate = None if isinstance(self.learning_rate, str) else self.learning_rate
        descent = Descent(method, self.angle, rate, self.early_exaggeration, self.max_iter)
        embedding, divergence = descent.run(self._start(points, joint, seed), joint)
        attributes = {"kl_divergence_": divergence, "n_iter_": self.max_iter, "method_": method}
        return Solution(embedding.astype(rows.dtype), attributes)

    def _neighbours(self, points: np.ndarray) -> Neighbours:
        k = self._n_neighbours(len(points))
        if self._is_precomputed():
            return _nearest_given(points, k)
        indices, distances = nearest_neighbours(points, k)
        return Neighbours(indices, distances**2 / 2 if self.metric == "cosine" else distances)

    def _start(self, points: np.ndarray, joint: Any, seed: int) -> np.ndarray:
        from openTSNE import initialization

        shape = (len(points), self.n_components)
        if not isinstance(self.init, str):
            return given_array("init", self.init, shape, "(complete rows, n_components)")
        noise = np.random.default_rng(seed).normal(0, _START_DEVIATION, shape)
        if self.init == "random" or len(points) <= self.n_components + 1:
            return noise
        if self.init == "spectral" or self._is_precomputed():
            leading = initialization.spectral(joint, self.n_components, random_state=seed, add_jitter=False)
        else:
            centred = points - points.mean(axis=0, dtype=np.float64)
            count = min(self.n_components, points.shape[1])
            leading = initialization.pca(centred, count, random_state=seed, add_jitter=False)
        # A little noise parts copies of a row, and fills the dimensions that the features cannot.
        return np.pad(leading, [(0, 0), (0, self.n_components - leading.shape[1])]) + noise / 100

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        if self.points_ is None:
            return {}
        cosine = self.metric == "cosine"
        index = NeighbourIndex(unit_rows(self.points_) if cosine else self.points_)
        return {
            "embedding": Output(partial(_placed, index, self.embedding_, cosine), dtype, self.n_components)
        }


def _placed(index: NeighbourIndex, embedding: np.ndarray, cosine: bool, block: Block) -> np.ndarray:
    """The median place of the nearest points, weighted by 1 / distance. A mean could fall in a gap."""
    rows = unit_rows(block.rows) if cosine else block.rows
    indices, distances = index.query(rows, min(_PLACING_NEIGHBOURS, len(embedding)))
    weights = np.divide(distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0)
    places = embedding[indices]
    weights = np.broadcast_to(weights[:, :, None], places.shape)
    order = places.argsort(axis=1)
    below = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    middle = (2 * below >= below[:, -1:]).argmax(axis=1, keepdims=True)
    return np.take_along_axis(places, np.take_along_axis(order, middle, axis=1), axis=1)[:, 0]


def _nearest_given(distances: np.ndarray, k: int) -> Neighbours:
    require_distances(distances)
    others = distances.clip(0)
    np.fill_diagonal(others, np.inf)
    indices = others.argsort(axis=1, kind="stable")[:, :k].copy()
    return Neighbours(indices, np.take_along_axis(others, indices, axis=1).astype(np.float64))
