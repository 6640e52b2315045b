"""What every model made of centres shares: the assignment pass, and the per-row outputs."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.errors import OVERFLOW, InputError
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.distance.pairwise import fill_distances
from dclust.kernels.rows.norms import has_direction, unit_rows

Metric = Literal["euclidean", "cosine"]


class Members(NamedTuple):
    """Weighted sums over the rows nearest each centre, taken about that centre."""

    sums: np.ndarray  # (centres, features + 2), as `cluster_sums` gives them

    @property
    def offsets(self) -> np.ndarray:
        """The sums of x - c."""
        return self.sums[:, :-2]

    @property
    def scatter(self) -> np.ndarray:
        """The sums of |x - c|^2."""
        return self.sums[:, -2]

    @property
    def weights(self) -> np.ndarray:
        return self.sums[:, -1]

    @property
    def inertia(self) -> float:
        return float(self.scatter.sum())

    def radii(self) -> np.ndarray:
        """The root of each cluster's mean squared distance from its own mean."""
        weights = np.where(self.weights > 0, self.weights, 1)
        steps = self.offsets / weights[:, None]
        return np.sqrt(np.maximum(self.scatter / weights - np.einsum("ij,ij->i", steps, steps), 0))

    def mean_variance(self, points: np.ndarray) -> float:
        """The variance of all the rows, averaged over features: the scale of scikit-learn's `tol`."""
        total = self.weights.sum()
        apart = points - (self.weights @ points + self.offsets.sum(axis=0)) / total
        between = np.einsum("ij,ij->", apart, self.weights[:, None] * apart + 2 * self.offsets)
        return float((self.inertia + between) / total / points.shape[1])


def members_of(centres: Centres, block: Block) -> Members:
    return Members(centres.sums(block.rows, block.weights, block.cache))


def assign(blocks: Blocks, centres: Centres) -> Fit[Members]:
    """Sum each centre's members in one pass. It is far cheaper for centres that came from `moved_to`."""
    members = yield from reduce(blocks, partial(members_of, centres))
    if not members.inertia < np.inf:
        raise InputError(OVERFLOW)
    return members


def metric_of(estimator: Any) -> Metric:
    return "cosine" if getattr(estimator, "metric", None) == "cosine" else "euclidean"


def in_metric(blocks: Blocks, metric: Metric) -> Blocks:
    """Rows on which squared Euclidean distance is the metric's: for cosine, twice it."""
    return blocks.then(directions) if metric == "cosine" else blocks


def centre_outputs(points: np.ndarray, dtype: np.dtype, metric: Metric = "euclidean") -> dict[str, Output]:
    """Return the functions `labels`, `distance` and `distances` of these centres.

    Under cosine, an all-zero row is noise, at distance 1.
    """
    centres = Centres(points, dtype)
    labels = _cosine_labels if metric == "cosine" else _labels
    to_own = _cosine_to_own if metric == "cosine" else _to_own
    to_all = _cosine_to_all if metric == "cosine" else _to_all
    return {
        "labels": Output(partial(labels, centres), np.int32),
        "distance": Output(partial(to_own, centres), dtype),
        "distances": Output.written(partial(to_all, centres), dtype, len(points)),
    }


def directions(block: Block) -> Block:
    """Return the block's rows at unit length, without those that are all zero.

    Their bounds stay with the block, so they outlast a pass even where the directions do not.
    """
    unit = block.with_rows(unit_rows(block.rows)).where(has_direction(block.rows))
    unit.cache = block.cache.setdefault("directions", {})
    return unit


def _labels(centres: Centres, block: Block) -> np.ndarray:
    return centres.labels(block.rows, block.cache).copy()


def _squared_to_own(centres: Centres, block: Block) -> np.ndarray:
    return distances_to(block.rows, centres.points, _labels(centres, block))


def _to_own(centres: Centres, block: Block) -> np.ndarray:
    return np.sqrt(_squared_to_own(centres, block))


def _to_all(centres: Centres, block: Block, out: np.ndarray, root: bool = True) -> None:
    accuracy = 1e-10 if block.rows.dtype == np.float64 else 1e-7
    fill_distances(block.rows, centres.points, out, np.float64, accuracy, root)


def _cosine_labels(centres: Centres, block: Block) -> np.ndarray:
    return _among_all(block, _labels(centres, directions(block)), NOISE)


def _cosine_to_own(centres: Centres, block: Block) -> np.ndarray:
    return _among_all(block, _squared_to_own(centres, directions(block)) / 2, 1)


def _among_all(block: Block, of_directions: np.ndarray, without: int) -> np.ndarray:
    values = np.full(len(block), without, of_directions.dtype)
    values[has_direction(block.rows)] = of_directions
    return values


def _cosine_to_all(centres: Centres, block: Block, out: np.ndarray) -> None:
    _to_all(centres, block.with_rows(unit_rows(block.rows)), out, root=False)
    out /= 2
    out[~has_direction(block.rows)] = 1
