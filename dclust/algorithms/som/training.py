"""How a self-organizing map starts and learns (Kohonen, "Essentials of the self-organizing map", 2013)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dclust.algorithms.centres.assignment import assign
from dclust.algorithms.pca.pca import PCA
from dclust.algorithms.som.lattice import Lattice
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import current
from dclust.engine.driver import drive
from dclust.engine.passes import Fit
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.distance.panels import frame_for
from dclust.kernels.simd.vectors import in_strips, n_lanes, padded
from dclust.kernels.single_use.kohonen import train_online

# A unit this far from every row, in the neighbourhood's weight, stays where it is.
_NO_PULL = 1e-200
_START_DEVIATIONS = 2
_STEPS_PER_CALL = 2**16


def principal_start(rows: np.ndarray, lattice: Lattice) -> np.ndarray:
    """Units spread evenly over the plane of the first two components, the longer side along the first."""
    if len(rows) == 1:
        return rows.repeat(lattice.n_units, axis=0)
    pca = drive(PCA(min(2, rows.shape[1])).fitting(Blocks.of(rows)))
    places = lattice.places if lattice.n_rows >= lattice.n_columns else lattice.places[:, ::-1]
    half = places.max(axis=0) / 2
    spread = ((places - half) / np.where(half > 0, half, 1))[:, : pca.n_components_]
    return pca.mean_ + _START_DEVIATIONS * (spread * np.sqrt(pca.explained_variance_)) @ pca.components_


def batch_epochs(blocks: Blocks, units: Centres, lattice: Lattice, sigmas: Iterable[float]) -> Fit[Centres]:
    """One pass per width: each unit moves to the mean of all rows, weighted by their units' nearness."""
    for sigma in sigmas:
        members = yield from assign(blocks, units)
        origin = units.points[members.weights.argmax()]
        sums = members.offsets + members.weights[:, None] * (units.points - origin)
        smoothed = lattice.smoothed(np.column_stack([sums, members.weights]), sigma)
        pulls = smoothed[:, -1:]
        means = origin + smoothed[:, :-1] / np.maximum(pulls, _NO_PULL)
        units = units.moved_to(np.where(pulls > _NO_PULL, means, units.points))
    return units


@dataclass(frozen=True)
class OnlineTraining:
    """Training by Kohonen's rule. Each epoch shows every row once, and width and rate shrink with each."""

    start: np.ndarray
    lattice: Lattice
    n_epochs: int
    sigmas: tuple[float, float]
    rates: tuple[float, float]
    seed: int

    def __call__(self, block: Block) -> np.ndarray:
        # Far from the origin, float32 would round the small late steps away.
        frame = frame_for(block.rows)
        rows = block.rows - frame.origin
        rows *= frame.scale
        units = _in_lanes((self.start - frame.origin) * frame.scale, rows.dtype)
        places = _in_lanes(self.lattice.places, rows.dtype)
        rng, n_rows = np.random.default_rng(self.seed), len(rows)
        n_steps, epochs_per_order = self.n_epochs * n_rows, max(1, _STEPS_PER_CALL // n_rows)
        n_done = 0
        while n_done < n_steps:
            epochs = np.tile(np.arange(n_rows), (min(epochs_per_order, (n_steps - n_done) // n_rows), 1))
            orders = rng.permuted(epochs, axis=1).ravel()
            for order in np.split(orders, range(_STEPS_PER_CALL, len(orders), _STEPS_PER_CALL)):
                current().observer.check()
                progress = (n_done + np.arange(len(order))) / max(1, n_steps - 1)
                rates, sigmas = shrinking(*self.rates, progress), shrinking(*self.sigmas, progress)
                train_online(rows, order, rates, sigmas, places, units)
                n_done += len(order)
        trained = units.transpose(0, 2, 1).reshape(-1, rows.shape[1])[: self.lattice.n_units]
        return trained.astype(np.float64) / frame.scale + frame.origin


def online_seconds(n_steps: int, n_units: int, n_features: int, dtype: np.dtype) -> float:
    """Estimate the time that online training takes on one core."""
    return n_steps * (1e-7 + 2e-11 * n_units * (n_features + 8) * dtype.itemsize)


def shrinking(first: float, last: float, progress: np.ndarray) -> np.ndarray:
    """Exponential decay, as progress goes from 0 to 1."""
    return first * (last / first) ** progress


def _in_lanes(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """(units, columns) as (groups, columns, lanes). Spare lanes repeat the last unit."""
    return in_strips(values.take(range(padded(len(values), n_lanes(dtype))), axis=0, mode="clip").T, dtype)
