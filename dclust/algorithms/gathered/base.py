"""The base of the small-data algorithms, which need all their rows at once in one task on a worker.

Such an algorithm supplies `_demand`, what a number of rows would take, and `_solve`, which runs on the
worker. It declares the parameters `n_landmarks` and `random_state`, or else has no use for them.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from sklearn.utils import Tags

from dclust.algorithms.base import Cost, Transformer, Unweighted
from dclust.algorithms.demand import Demand, most_rows
from dclust.algorithms.gathered.landmarks import find_landmarks, landmark_cost, seeding_seconds
from dclust.algorithms.parameters import MAX_CLUSTERS, Range, generator
from dclust.data.table.from_arrays import rows_array
from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.execution.graph_builder import client_for
from dclust.engine.passes import Fit, count_rows, run_whole
from dclust.engine.resources import resources
from dclust.errors import NO_ROWS, InputError, warn

Landmarks = Annotated[int, Range(2, MAX_CLUSTERS)] | None

_SUGGESTED_LANDMARKS = 2000


@dataclass(frozen=True)
class Solution:
    values: np.ndarray  # each row's label, or its place in the embedding
    attributes: dict[str, Any] = field(default_factory=dict)  # set on the estimator, by name
    warnings: tuple[str, ...] = ()  # raised where the driver runs
    kept: np.ndarray | None = None  # the rows that become `points_`, by number; None keeps all


class Gathered(Unweighted):
    """An estimator that is fitted in one task, which holds all the rows or their landmarks.

    The fit sets `points_` and `point_values_`, from which new rows get their values, and `approximate_`.
    The points are training rows, or landmarks. There are none when the input was precomputed.
    """

    n_landmarks: Landmarks = None
    points_: np.ndarray | None
    point_values_: np.ndarray

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        """What `_solve` needs beyond the rows themselves."""
        raise NotImplementedError

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        """Cluster or embed the rows, on a worker. `weights` are the sizes of landmarks.

        It runs on an unfitted copy, and must not write to `rows`.
        """
        raise NotImplementedError

    def _check_size(self, n_rows: int) -> None:
        """Refuse too few rows or landmarks. Called before the fit, and again once the number is known."""

    def _is_precomputed(self) -> bool:
        """Whether the input is a square matrix of distances or affinities."""
        return False

    def _n_gathered(self, n_rows: int) -> int:
        """How many rows or landmarks `_solve` gets, at most."""
        return min(n_rows, self.n_landmarks or n_rows)

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        n_gathered = self._n_gathered(n_rows)
        summarising = landmark_cost(n_gathered, n_rows, n_features, dtype) if n_gathered < n_rows else Cost(0)
        return replace(
            summarising,
            passes=summarising.passes + 1,
            driver_bytes=summarising.driver_bytes + n_gathered * n_features * dtype.itemsize,
            whole_bytes=self._whole_bytes(n_gathered, n_features, dtype),
        )

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        n_rows = blocks.layout.n_rows
        if self._is_precomputed():
            if self.n_landmarks is not None:
                raise InputError("n_landmarks needs rows of features, but the input is precomputed.")
            _check_square(n_rows, blocks.n_features)
        n_gathered = self._n_gathered(n_rows)
        self._check_size(n_gathered)
        self._check_feasible(n_gathered, blocks)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        seed = int(generator(getattr(self, "random_state", 0)).integers(2**31))
        n_gathered = self._n_gathered(blocks.layout.n_rows)
        approximate = n_gathered < blocks.layout.n_rows and n_gathered < (yield from count_rows(blocks))
        if approximate:
            blocks = yield from find_landmarks(blocks, n_gathered, seed)
        peak_bytes = self._whole_bytes(n_gathered, blocks.n_features, blocks.dtype)
        unfitted = type(self)(**self.get_params(deep=False))
        solution, points, on_grid = yield from run_whole(blocks, partial(_solve, unfitted, seed), peak_bytes)

        self.approximate_ = approximate
        self.points_ = points
        self.point_values_ = solution.values if solution.kept is None else solution.values[solution.kept]
        # The fit's own values need not be those that the rule for new rows would give.
        self._training_values = None if approximate else on_grid
        self.__dict__.update(solution.attributes)
        for message in solution.warnings:
            warn(message)

    def _whole_bytes(self, n_rows: int, n_features: int, dtype: np.dtype) -> int:
        # The blocks, their join, and the points that go back.
        held = 3 * n_rows * n_features * dtype.itemsize
        return int(held + self._demand(n_rows, n_features, dtype).n_bytes)

    def _takes_landmarks(self) -> bool:
        return not self._is_precomputed() and "n_landmarks" in self.get_params(deep=False)

    def _whole_demand(self, blocks: Blocks, n_rows: int) -> Demand:
        n_features, dtype = blocks.n_features, blocks.dtype
        own = self._demand(n_rows, n_features, dtype)
        as_landmarks = n_rows < blocks.layout.n_rows and self._takes_landmarks()
        serial = own.serial_seconds + (seeding_seconds(n_rows, n_features) if as_landmarks else 0)
        return Demand(self._whole_bytes(n_rows, n_features, dtype), serial, own.threaded_seconds)

    def _check_feasible(self, n_rows: int, blocks: Blocks) -> None:
        available, demand = resources(client_for(blocks)), partial(self._whole_demand, blocks)
        if not (excess := demand(n_rows).excess(available)):
            return
        most = most_rows(demand, n_rows, available)
        if most < 2 or not self._takes_landmarks():
            remedy = f"Select at most {most:,} rows, or allow more memory."
        else:
            remedy = (
                f"Set n_landmarks={min(most, _SUGGESTED_LANDMARKS)} (at most {most:,} here) to work on that "
                "many k-means centres, or select fewer rows. Rows with missing values are counted here; "
                "if the complete rows are no more than n_landmarks, the fit is exact."
            )
        what = "landmarks" if n_rows == self.n_landmarks else "rows"
        raise InputError(f"{type(self).__name__} on {n_rows:,} {what} would need {excess}. {remedy}")

    def _require_points(self) -> np.ndarray:
        if self.points_ is None:
            raise InputError(
                f"This {type(self).__name__} was fitted on precomputed input, so it has no rule for new rows."
            )
        return self.points_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags


class GatheredTransformer(Gathered, Transformer):
    """A small-data embedding. Its `outputs` place new rows, given `points_` and `point_values_`."""

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        if training and self._training_values is not None:
            values = self._training_values.astype(blocks.dtype, copy=False)
            return self.handed_on(blocks).then(_with_rows, values, n_features=values.shape[-1])
        return super().transformed(blocks)

    def _embedding(self, blocks: Blocks) -> Output:
        self._require_points()
        return super()._embedding(blocks)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the model, and return the embedding that the fit itself found.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.

        Returns
        -------
        array of shape (n_rows, n_components)
            Each row's place.

        Examples
        --------
        >>> import numpy as np, dclust
        >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
        >>> dclust.TSNE(max_iter=250, random_state=0).fit_transform(X).shape
        (100, 2)
        """
        with self._all_or_nothing():
            blocks = self.transformed(self._fit_blocks(self._training_table(X).blocks), training=True)
        return rows_array(blocks)


def _solve(estimator: Gathered, seed: int, block: Block) -> tuple[Solution, np.ndarray | None, np.ndarray]:
    """The solution, the points to keep, and the values laid out on the row dimensions."""
    if not len(block):
        raise InputError(NO_ROWS)
    if estimator._is_precomputed():
        _check_square(*block.rows.shape)
    estimator._check_size(len(block))
    solution = estimator._solve(block.rows, block.weights, seed)
    # A row that is absent here and present later was set aside by the algorithm itself.
    on_grid = block.expand(solution.values, NOISE)
    if estimator._is_precomputed():
        return solution, None, on_grid
    return solution, block.rows.copy() if solution.kept is None else block.rows[solution.kept], on_grid


def _check_square(n_rows: int, n_columns: int) -> None:
    if n_rows != n_columns:
        raise InputError(
            f"Precomputed input must be square, with no missing values; got {n_rows:,} x {n_columns:,}."
        )


def _with_rows(block: Block, piece: np.ndarray) -> Block:
    return block.with_rows(np.ascontiguousarray(block.compact(piece)))
