"""The base of the small-data algorithms, which need all their rows at once in one task on a worker.

Such an algorithm supplies `_demand`, what a number of rows would take, and `_solve`, which runs on the
worker. It declares the parameters `n_landmarks` and `random_state`, or else has no use for them.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from dclust.algorithms.base import Clusterer, Cost, Estimator, Transformer
from dclust.algorithms.coreset import require_rows
from dclust.algorithms.demand import Demand, most_rows
from dclust.algorithms.landmarks import find_landmarks, landmark_cost, seeding_seconds
from dclust.algorithms.neighbours import NeighbourIndex, tree_is_faster
from dclust.algorithms.parameters import MAX_CLUSTERS, Range, generator
from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.builder import client_for
from dclust.engine.context import resources
from dclust.engine.graphs import map_rows
from dclust.engine.passes import Fit, count_rows, run_whole
from dclust.errors import NO_ROWS, InputError, warn
from dclust.kernels.nearest import Centres

Landmarks = Annotated[int, Range(2, MAX_CLUSTERS)] | None

_SUGGESTED_LANDMARKS = 2000


@dataclass(frozen=True)
class Solution:
    values: np.ndarray  # each row's label, or its place in the embedding
    attributes: dict[str, Any] = field(default_factory=dict)  # set on the estimator, by name
    warnings: tuple[str, ...] = ()  # raised where the driver runs
    kept: np.ndarray | None = None  # the rows that become `points_`, by number; None keeps all


class Gathered(Estimator):
    """The fit sets `points_` and `point_values_`, from which new rows get their values, and `approximate_`.

    The points are training rows, or landmarks. There are none when the input was precomputed.
    """

    honours_weights: ClassVar[bool] = False
    n_landmarks: Landmarks = None
    points_: np.ndarray | None
    point_values_: np.ndarray

    def _demand(self, n_rows: int, n_features: int, dtype: np.dtype) -> Demand:
        """What `_solve` needs beyond the rows themselves."""
        raise NotImplementedError

    def _solve(self, rows: np.ndarray, weights: np.ndarray | None, seed: int) -> Solution:
        """Runs on an unfitted copy, and must not write to `rows`. `weights` are the sizes of landmarks."""
        raise NotImplementedError

    def _check_size(self, n_rows: int) -> None:
        """Refuse too few rows or landmarks. Called before the fit, and again once the number is known."""

    def _is_precomputed(self) -> bool:
        """Whether the input is a square matrix of distances or affinities."""
        return False

    def _n_gathered(self, n_rows: int) -> int:
        """How many rows or landmarks `_solve` gets, at most."""
        return min(n_rows, self.n_landmarks or n_rows)

    def fit(self, X: Any, y: Any = None, **refused: Any) -> Self:  # type: ignore[override]
        """Fit to an array, a `Table` or a Zarr path. `y` is ignored, and row weights are refused."""
        # scikit-learn takes a parameter named `sample_weight` as a promise to honour it.
        return super().fit(X, y, **refused)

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
        serial = own.serial_seconds + as_landmarks * seeding_seconds(n_rows, n_features)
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


class GatheredClusterer(Gathered, Clusterer):
    """A new row takes the label of the nearest of `points_`, unless a subclass has its own `outputs`."""

    def _fit(self, blocks: Blocks) -> Fit[None]:
        yield from super()._fit(blocks)
        self.n_clusters_ = int(self.point_values_.max(initial=-1)) + 1

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {} if self.points_ is None else {"labels": self._rule(self.points_, dtype)}

    def _power(self) -> float:
        """That of the Minkowski distance by which a point is the nearest."""
        return 2.0

    def _rule(self, points: np.ndarray, dtype: np.dtype) -> Output:
        if self._power() != 2 or tree_is_faster(*points.shape):
            index = NeighbourIndex(points, self._power())
            return Output(partial(_through_index, index, self.point_values_), np.int32)
        return Output(partial(_through_centres, Centres(points, dtype), self.point_values_), np.int32)

    def _require_clusters(self, n_rows: int, n_clusters: int) -> None:
        if self.n_landmarks is not None and self.n_landmarks < n_clusters:
            raise InputError(f"n_landmarks={self.n_landmarks} must be at least n_clusters={n_clusters}.")
        if self.n_landmarks is not None and n_rows < n_clusters:
            raise InputError(
                f"n_clusters={n_clusters} is more than the distinct rows ({n_rows}); ask for fewer."
            )
        require_rows(n_rows, n_clusters)

    def labelled(self, blocks: Blocks, training: bool = False) -> Blocks:
        if training and self._training_values is not None:
            return blocks.with_column("labels", self._training_values.astype(np.int32, copy=False))
        self._require_points()
        return super().labelled(blocks)

    def _apply(self, name: str, X: Any) -> Any:
        if hasattr(self, "points_"):
            self._require_points()
        return super()._apply(name, X)


class GatheredTransformer(Gathered, Transformer):
    """A subclass's `outputs` place new rows, given `points_` and their embedding, `point_values_`."""

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        if training and self._training_values is not None:
            values = self._training_values.astype(blocks.dtype, copy=False)
            return blocks.then(_with_rows, values, n_features=values.shape[-1])
        return super().transformed(blocks)

    def _embedding(self, blocks: Blocks) -> Output:
        self._require_points()
        return super()._embedding(blocks)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The embedding of the fit itself. `y` is ignored."""
        with self._all_or_nothing():
            blocks = self.transformed(self._fit_blocks(self._training_table(X).blocks), training=True)
        return map_rows(blocks, Output(attrgetter("rows"), blocks.dtype, blocks.n_features))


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


def _through_centres(centres: Centres, values: np.ndarray, block: Block) -> np.ndarray:
    return values[centres.labels(block.rows)]


def _through_index(index: NeighbourIndex, values: np.ndarray, block: Block) -> np.ndarray:
    return values[index.query(block.rows, 1).indices[:, 0]]


def _with_rows(block: Block, piece: np.ndarray) -> Block:
    return block.with_rows(np.ascontiguousarray(block.compact(piece)))
