"""Affinity propagation. It holds three matrices of rows x rows, and sweeps them once per iteration."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Annotated, Literal

import numpy as np

from dclust.algorithms.affinity_propagation.message_passing import (
    Election,
    elect,
    most_similar,
    new_similarities,
    refined,
)
from dclust.algorithms.demand import Demand
from dclust.algorithms.gathered.base import Landmarks, Solution
from dclust.algorithms.gathered.clusterer import GatheredClusterer
from dclust.algorithms.gathered.precomputed import require_similarities
from dclust.algorithms.neighbours import pair_seconds
from dclust.algorithms.parameters import Count, Range, Seed, given_array
from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit
from dclust.engine.threads import on_strips
from dclust.errors import InputError
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.distance.panels import frame_for
from dclust.kernels.single_use.affinity_propagation import STRIP

# Scaled similarities stay within this, so that sums of them are finite in float32.
_LIMIT = 1e30
_SWEEP_SECONDS_PER_BYTE = 2e-10
# Noise settles the ties between a few copies of rows. Many oscillate, so they become weighted rows instead.
_FEW_COPIES = 0.02


@dataclass(repr=False, eq=False)
class AffinityPropagation(GatheredClusterer):
    """Let the rows elect exemplars among themselves; the number of clusters follows from `preference`.

    Parameters
    ----------
    damping : float, default=0.5
        The share of each message that is kept from the last iteration. Raise it against oscillation.
    max_iter : int, default=200
        The most iterations.
    convergence_iter : int, default=15
        Stop when the exemplars have stood for this many iterations.
    copy : True
        Accepted for scikit-learn's callers. The input is never changed.
    preference : float or array of shape (n_rows,), optional
        A row's similarity to itself. Lower gives fewer clusters. The default is the median similarity.
    affinity : {"euclidean", "precomputed"}, default="euclidean"
        Minus the squared distance, or a square matrix of similarities.
    n_landmarks : int, optional
        Cluster this many k-means centres, each weighted by its size, in place of the rows.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
        The exemplars. It is absent for precomputed input.
    cluster_centers_indices_ : ndarray of shape (n_clusters_,), or None
        Their numbers among the complete rows, or None when they are landmarks.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    preference_ : float or ndarray of shape (n_rows,)
        The preference that was used.
    n_clusters_, n_iter_ : int
        The numbers of clusters and of iterations.
    converged_ : bool
        Whether the exemplars settled within `max_iter`.
    approximate_ : bool
        Whether landmarks stood in for the rows.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> dclust.AffinityPropagation(preference=-10, random_state=0).fit(X).cluster_centers_.tolist()
    [[0.0, 0.0], [9.0, 9.0]]
    """

    _: KW_ONLY
    damping: Annotated[float, Range(0.5, 1, open_high=True)] = 0.5
    max_iter: Count = 200
    convergence_iter: Count = 15
    copy: Literal[True] = True
    preference: Annotated[float, Range(open_low=True, open_high=True)] | np.ndarray | None = None
    affinity: Literal["euclidean", "precomputed"] = "euclidean"
    n_landmarks: Landmarks = None
    random_state: Seed = None

    def _is_precomputed(self) -> bool:
        return self.affinity == "precomputed"

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        matrix = n_rows**2 * dtype.itemsize
        sweeps = self.max_iter * matrix * _SWEEP_SECONDS_PER_BYTE
        return Demand(3.1 * matrix, threaded_seconds=sweeps + 2 * pair_seconds(n_rows**2, n_features))

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if self.n_landmarks is not None and not isinstance(self.preference, Real | None):
            raise InputError("With n_landmarks, preference must be one number, not one for each row.")

    def _fit(self, blocks: Blocks) -> Fit[None]:
        self.__dict__.pop("cluster_centers_", None)
        yield from super()._fit(blocks)
        if self.points_ is not None:
            self.cluster_centers_ = self.points_

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        similarities, scale = _given(rows) if self._is_precomputed() else _negative_squared_distances(rows)
        preference = self._preference(similarities, scale, weights)
        candidates = candidate_of = np.arange(len(rows))
        sizes = weights
        if not (self._is_precomputed() or np.ndim(preference)):
            firsts, first_of = _distinct(rows)
            if len(firsts) < (1 - _FEW_COPIES) * len(rows):
                candidates, candidate_of = firsts, first_of
                similarities, sizes = _among(similarities, candidates), np.bincount(candidate_of, weights)
        if sizes is not None:
            similarities *= sizes[:, None].astype(rows.dtype)

        preferences = np.broadcast_to(np.clip(preference * scale * scale, -_LIMIT, _LIMIT), len(candidates))
        election = elect(similarities, preferences, self.damping, self.max_iter, self.convergence_iter, seed)
        exemplars, labels = election.exemplars, np.full(len(candidates), NOISE)
        if len(exemplars):
            exemplars = refined(similarities, preferences, exemplars)
            labels = most_similar(similarities, exemplars)
        attributes = {
            "cluster_centers_indices_": candidates[exemplars] if weights is None else None,
            "preference_": preference,
            "n_iter_": election.n_iter,
            "converged_": election.converged,
        }
        return Solution(labels[candidate_of], attributes, self._warnings(election), candidates[exemplars])

    def _preference(
        self, similarities: np.ndarray, scale: float, weights: np.ndarray | None
    ) -> float | np.ndarray:
        n_rows = len(similarities)
        if self.preference is None:
            # Landmarks get about as many clusters as that many rows would.
            mean_size = 1 if weights is None else float(weights.mean())
            return _median(similarities[:, :n_rows]) * mean_size / scale / scale
        if isinstance(self.preference, Real):
            return float(self.preference)
        return given_array("preference", self.preference, (n_rows,), "(complete rows,)")

    def _warnings(self, election: Election) -> tuple[str, ...]:
        if election.converged:
            return ()
        outcome = "its clusters may be poor" if len(election.exemplars) else "every row is labelled -1"
        return (
            f"AffinityPropagation did not converge in max_iter={self.max_iter} iterations, so {outcome}. "
            f"Raise max_iter, or damping (now {self.damping}) toward 1.",
        )

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        if self.points_ is not None and not len(self.points_):
            return {"labels": Output(_all_noise, np.int32)}
        return super().outputs(dtype)


def _negative_squared_distances(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return minus the squared distances between the scaled rows, and the scale."""
    similarities, scale = new_similarities(len(rows), rows.dtype), frame_for(rows).scale

    def fill(strip: slice) -> None:
        squared = squared_distances(rows[strip], rows)
        squared *= -scale * scale
        similarities[strip, : len(rows)] = np.maximum(squared, -_LIMIT, out=squared)

    on_strips(fill, len(rows), len(rows) * (rows.shape[1] + 64), STRIP)
    return similarities, scale


def _given(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The matrix times the square of a scale, which is returned too."""
    require_similarities(matrix)
    scale = 2.0 ** -(int(np.frexp(_median(np.abs(matrix)))[1]) // 2)
    similarities = new_similarities(len(matrix), matrix.dtype)
    with np.errstate(over="ignore"):
        np.clip(matrix * scale * scale, -_LIMIT, _LIMIT, out=similarities[:, : len(matrix)])
    return similarities, scale


def _median(matrix: np.ndarray) -> float:
    """Return the median by one partition, which NumPy vectorises. `np.median` makes three, and is slower."""
    values, middle = matrix.flatten(), matrix.size // 2
    values.partition(middle)
    return (float(values[middle]) + float(values[: middle + matrix.size % 2].max())) / 2


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the first copies, ascending, and the place among them of each row's."""
    _, firsts, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.unique(firsts[inverse], return_inverse=True)


def _among(similarities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    fewer = new_similarities(len(chosen), similarities.dtype)
    fewer[:, : len(chosen)] = similarities[np.ix_(chosen, chosen)]
    return fewer


def _all_noise(block: Block) -> np.ndarray:
    return np.full(len(block), NOISE)
