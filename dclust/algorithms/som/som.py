"""The self-organizing map. An epoch costs rows x features x units multiply-adds."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import clone

from dclust.algorithms.base import Cost, Unweighted
from dclust.algorithms.centres.base import CentreModel, given_centres
from dclust.algorithms.centres.staying import is_clear_gain
from dclust.algorithms.centres.warm_start import Earlier
from dclust.algorithms.demand import Demand
from dclust.algorithms.neighbours import NeighbourIndex
from dclust.algorithms.parameters import Count, Range, Seed, generator
from dclust.algorithms.som.lattice import Lattice
from dclust.algorithms.som.training import (
    OnlineTraining,
    batch_epochs,
    online_seconds,
    principal_start,
    shrinking,
)
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.execution.graph_builder import client_for
from dclust.engine.memory import keep
from dclust.engine.passes import Fit, reduce, run_whole
from dclust.engine.resources import resources
from dclust.engine.sampling import MAX_SAMPLE_BYTES, draw_sample, largest_sample
from dclust.errors import InputError
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.distance.direct import distances_to

Side = Annotated[int, Range(1, 1000)]
Width = Annotated[float, Range(0.001, 1e6)]
Rate = Annotated[float, Range(0, 1, open_low=True)]

# While the neighbourhood is wide, a unit averages the rows of many, and a sample orders the map as well.
_FULL_EPOCHS = 3
_SAMPLE_ROWS_PER_UNIT = 50
_MIN_SAMPLE_ROWS = 20_000
_RATES = (0.5, 0.01)


@dataclass(repr=False, eq=False)
class SelfOrganizingMap(CentreModel, Unweighted):
    """Fit a grid of units to the rows so that neighbours on the grid are alike. Each unit is a cluster.

    Parameters
    ----------
    shape : (int, int) or int, default=(10, 10)
        The rows and columns of the grid, or the length of a chain. Units are numbered row by row.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        "hexagonal" shifts the odd rows by half a unit.
    algorithm : {"batch", "online"}, default="batch"
        "batch" trains in distributed passes, and "online" by Kohonen's rule in one task.
    n_epochs : int, default=20
        How often the map sees the rows. On large input, all but the last three batch epochs see a sample.
    sigma : float, optional
        The first width of the Gaussian neighbourhood, in grid steps; by default a quarter of the longer side.
    sigma_final : float, default=0.5
        The width to which it shrinks, exponentially.
    learning_rate, learning_rate_final : float, optional
        The first and the last rate of "online" training; by default 0.5 and 0.01.
    init : {"pca", "random"} or array of shape (n_units, n_features), default="pca"
        The start. "pca" spans the first two principal components, and "random" draws rows.
    random_state : int, RandomState or None, default=None
        The seed. With None, it is drawn from NumPy's global state.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_units, n_features)
        The units.
    labels_ : array of shape (n_rows,)
        Each row's cluster. For a `Table` it has the table's `row_shape`, with -2 for missing rows.
    unit_positions_ : ndarray of shape (n_units, 2)
        How far down and across each unit lies, for plotting.
    u_matrix_ : ndarray of shape (grid rows, grid columns)
        Each unit's mean distance to the units that touch it.
    hits_ : ndarray of shape (grid rows, grid columns)
        The number of rows that are nearest to each unit.
    quantization_error_ : float
        The mean distance from a row to its unit.
    topographic_error_ : float
        The share of rows whose two nearest units do not touch; on large input, of a sample.
    n_clusters_, n_iter_ : int
        The numbers of units and of epochs.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> som = dclust.SelfOrganizingMap(shape=(2, 3), random_state=0).fit(X)
    >>> som.cluster_centers_.shape, som.hits_.shape, int(som.hits_.sum())
    ((6, 2), (2, 3), 100)
    """

    shape: Side | tuple[Side, Side] = (10, 10)
    _: KW_ONLY
    topology: Literal["rectangular", "hexagonal"] = "rectangular"
    algorithm: Literal["batch", "online"] = "batch"
    n_epochs: Count = 20
    sigma: Width | None = None
    sigma_final: Width = 0.5
    learning_rate: Rate | None = None
    learning_rate_final: Rate | None = None
    init: Literal["pca", "random"] | np.ndarray = "pca"
    random_state: Seed = None

    @property
    def _lattice(self) -> Lattice:
        n_rows, n_columns = self.shape if isinstance(self.shape, list | tuple) else (1, self.shape)
        return Lattice(int(n_rows), int(n_columns), self.topology == "hexagonal")

    @property
    def _sigmas(self) -> tuple[float, float]:
        return self.sigma or max(np.max(self.shape) / 4, self.sigma_final), self.sigma_final

    @property
    def _rates(self) -> tuple[float, float]:
        first = self.learning_rate or max(_RATES[0], self.learning_rate_final or 0)
        return first, self.learning_rate_final or min(_RATES[1], first)

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        model_bytes, data_bytes = self._lattice.n_units * n_features * 8, n_rows * n_features * dtype.itemsize
        driver_bytes = 2 * min(MAX_SAMPLE_BYTES, data_bytes) + 10 * model_bytes
        if self.algorithm == "online":
            return Cost(4, 2 * model_bytes, driver_bytes, 3 * data_bytes + 24 * n_rows + 4 * model_bytes)
        return Cost(3 + min(self.n_epochs, _FULL_EPOCHS), 6 * model_bytes, driver_bytes)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if not isinstance(self.init, str):
            given_centres(self.init, self._lattice.n_units, blocks.n_features)
        for name, (first, last) in {"sigma": self._sigmas, "learning_rate": self._rates}.items():
            if first < last:
                raise InputError(f"{name}={first} must be at least {name}_final={last}, to which it shrinks.")
        if self.algorithm == "online":
            self._check_feasible(blocks)
        elif self.learning_rate or self.learning_rate_final:
            raise InputError("Batch training has no learning rate: remove it, or set algorithm='online'.")

    def _check_feasible(self, blocks: Blocks) -> None:
        n_rows, row_form = blocks.layout.n_rows, (blocks.n_features, blocks.dtype)
        seconds = online_seconds(n_rows * self.n_epochs, self._lattice.n_units, *row_form)
        demand = Demand(self.cost(n_rows, *row_form).whole_bytes, seconds)
        if excess := demand.excess(resources(client_for(blocks))):
            raise InputError(
                f"Online training on {n_rows:,} rows would need {excess}. Set algorithm='batch'."
            )

    def going_on_from(self, earlier: Earlier) -> Fit[Self]:
        """Return an unfitted copy that leaves an earlier map of the same settings only for a clear gain."""
        ours, theirs = self.get_params(), earlier.clusterer.get_params()
        if all(np.array_equal(ours[name], theirs.get(name)) for name in ours.keys() - {"random_state"}):
            return (yield from super().going_on_from(earlier))
        return clone(self)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        lattice, rng = self._lattice, generator(self.random_state)
        size = min(max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT * lattice.n_units), largest_sample(blocks))
        sample, _ = yield from draw_sample(blocks, size, int(rng.integers(2**62)))
        start = self._start(sample.rows, lattice, rng)
        if self.algorithm == "online":
            seed = int(rng.integers(2**62))
            training = OnlineTraining(start, lattice, self.n_epochs, self._sigmas, self._rates, seed)
            peak_bytes = self.cost(blocks.layout.n_rows, blocks.n_features, blocks.dtype).whole_bytes
            units = Centres((yield from run_whole(blocks, training, peak_bytes)), blocks.dtype)
        else:
            sigmas = shrinking(*self._sigmas, np.linspace(1, 0, self.n_epochs)[::-1])
            units, early = Centres(start, blocks.dtype), sigmas[:-_FULL_EPOCHS]
            units = drive(batch_epochs(keep(Blocks.of(sample.rows)), units, lattice, early))
            units = yield from batch_epochs(blocks, units, lattice, sigmas[-_FULL_EPOCHS:])
        earlier = self._earlier.points if self._earlier else start[:0]
        if len(earlier) == len(units) and not is_clear_gain(sample, earlier, units.points):
            units = Centres(earlier, blocks.dtype)

        self.cluster_centers_ = units.points.astype(blocks.dtype)
        self.n_clusters_, self.n_iter_ = lattice.n_units, self.n_epochs
        self.unit_positions_, self.u_matrix_ = lattice.places, lattice.u_matrix(self.cluster_centers_)
        hits, self.quantization_error_ = yield from _quantization(blocks, units.rounded(blocks.dtype))
        self.hits_ = hits.reshape(self.u_matrix_.shape)
        self.topographic_error_ = self._topographic_error(Blocks.of(sample.rows))

    def _start(self, rows: np.ndarray, lattice: Lattice, rng: np.random.Generator) -> np.ndarray:
        if not isinstance(self.init, str):
            return given_centres(self.init, lattice.n_units, rows.shape[1])
        if self.init == "pca":
            return principal_start(rows, lattice)
        return rng.choice(rows, lattice.n_units, replace=len(rows) < lattice.n_units)

    def quantization_error(self, X: Any) -> float:
        """Return the mean distance from these rows to their units.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        float
            The distance, in the units of the features.

        Examples
        --------
        >>> import dclust
        >>> som = dclust.SelfOrganizingMap(shape=1).fit([[0], [2]])
        >>> round(som.quantization_error([[4]]), 6)
        3.0
        """
        blocks = self._new_blocks(X)
        return drive(_quantization(blocks, Centres(self.cluster_centers_, blocks.dtype)))[1]

    def topographic_error(self, X: Any) -> float:
        """Return the share of these rows whose two nearest units do not touch on the grid.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        float
            From 0, for a map without folds, to 1.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> line = np.arange(20.0).reshape(20, 1)
        >>> dclust.SelfOrganizingMap(shape=4).fit(line).topographic_error(line)
        0.0
        """
        return self._topographic_error(self._new_blocks(X))

    def _topographic_error(self, blocks: Blocks) -> float:
        if self.n_clusters_ == 1:
            return 0.0
        count = partial(_count_folds, NeighbourIndex(self.cluster_centers_), self._lattice)
        n_folds, n_rows = drive(reduce(blocks, count))
        return n_folds / n_rows


def _quantization(blocks: Blocks, units: Centres) -> Fit[tuple[np.ndarray, float]]:
    """Count each unit's rows, and find the mean distance from a row to its unit. One pass."""
    hits, distance = yield from reduce(blocks, partial(_matches, units))
    return hits, float(distance / hits.sum())


def _matches(units: Centres, block: Block) -> tuple[np.ndarray, float]:
    """Each unit's rows, and the sum of all rows' distances to their units."""
    labels = units.labels(block.rows, block.cache)
    distances = np.sqrt(distances_to(block.rows, units.points, labels))
    return np.bincount(labels, minlength=len(units)), float(distances.sum())


def _count_folds(index: NeighbourIndex, lattice: Lattice, block: Block) -> tuple[int, int]:
    return int((~lattice.adjacent(*index.query(block.rows, 2).indices.T)).sum()), len(block)
