"""t-SNE's two phases of gradient descent, through openTSNE's optimiser."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from dclust.engine.context import current, local_threads
from dclust.engine.threads import on_threads, thread_cuts
from dclust.kernels.simd.vectors import n_lanes
from dclust.kernels.single_use.tsne import attract, repel

Method = Literal["exact", "barnes_hut", "fft"]

EXPLORATION_ITERATIONS = 250
# openTSNE leaves the factor of 4 out of the gradient, and so takes steps four times as large.
_RATE_FACTOR = 4
_LANES = n_lanes(np.float32)
_CHECK_EVERY = 50
_WORK_PER_PAIR = 8


@dataclass(frozen=True)
class Descent:
    method: Method
    angle: float
    learning_rate: float | None
    early_exaggeration: float
    n_iter: int

    def run(self, start: np.ndarray, joint: Any) -> tuple[np.ndarray, float]:
        """The embedding and its divergence, from a start and the sparse joint probabilities."""
        from openTSNE import TSNEEmbedding
        from openTSNE.affinity import Affinities

        affinities = Affinities()
        affinities.P = joint
        embedding = TSNEEmbedding(
            start,
            affinities,
            negative_gradient_method={"exact": exact_gradient, "barnes_hut": "bh", "fft": "fft"}[self.method],
            theta=self.angle,
            learning_rate="auto" if self.learning_rate is None else _RATE_FACTOR * self.learning_rate,
            n_jobs=local_threads(),
            callbacks=lambda *_: current().observer.check(),
            callbacks_every_iters=_CHECK_EVERY,
        )
        embedding.optimize(EXPLORATION_ITERATIONS, exaggeration=self.early_exaggeration, inplace=True)
        embedding.optimize(self.n_iter - EXPLORATION_ITERATIONS, inplace=True)
        return np.array(embedding), float(embedding.kl_divergence)


def iteration_seconds(method: Method, n_rows: int, n_neighbour_pairs: int) -> tuple[float, float]:
    """Estimate an iteration's time on one core: the part that is serial, and the part that threads share."""
    attraction = 5e-9 * n_neighbour_pairs
    if method == "exact":
        return 0, attraction + 1e-10 * n_rows**2
    return (5e-7 * n_rows, attraction) if method == "fft" else (1e-6 * n_rows, attraction + 5e-6 * n_rows)


def exact_gradient(
    embedding: np.ndarray, joint: Any, should_eval_error: bool = False, **_: Any
) -> tuple[float, np.ndarray]:
    """The divergence, if asked for, and a quarter of its gradient, as openTSNE takes them."""
    n_points, n_components = embedding.shape
    n_vectors = -(-n_points // _LANES)
    points = np.zeros((3, n_vectors * _LANES), np.float32)
    points[:n_components, :n_points] = embedding.T
    pulls, pushes = np.empty((3, n_points)), np.empty((4, n_vectors * _LANES), np.float32)
    on_threads(
        partial(_forces, points, joint, pulls, pushes),
        thread_cuts(n_vectors, _LANES * n_points * _WORK_PER_PAIR),
    )
    total = pushes[3, :n_points].sum(dtype=np.float64)
    gradient = np.ascontiguousarray((pulls[:n_components] - pushes[:n_components, :n_points] / total).T)
    return _divergence(np.asarray(embedding), joint, total) if should_eval_error else 0, gradient


def _forces(points: np.ndarray, joint: Any, pulls: np.ndarray, pushes: np.ndarray, vectors: slice) -> None:
    n_points = pulls.shape[1]
    first, last = vectors.start * _LANES, min(vectors.stop * _LANES, n_points)
    attract(points, joint.indptr, joint.indices, joint.data, first, last, pulls)
    repel(points, n_points, first, last, pushes)


def _divergence(embedding: np.ndarray, joint: Any, total: float) -> float:
    from scipy.special import xlogy

    differences = embedding.repeat(np.diff(joint.indptr), axis=0) - embedding[joint.indices]
    return xlogy(joint.data, joint.data * (1 + np.square(differences).sum(axis=1)) * total).sum()
