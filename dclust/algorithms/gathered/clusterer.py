"""The base of the small-data clusterers, and their usual rule for new rows."""

from functools import partial
from typing import Any

import numpy as np

from dclust.algorithms.base import Clusterer
from dclust.algorithms.gathered.base import Gathered
from dclust.algorithms.neighbours import NeighbourIndex, tree_is_faster
from dclust.algorithms.parameters import require_rows
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit
from dclust.errors import InputError
from dclust.kernels.centres.nearest import Centres


class GatheredClusterer(Gathered, Clusterer):
    """A small-data clusterer. Unless `_rule` is overridden, a new row takes the nearest point's label."""

    def _fit(self, blocks: Blocks) -> Fit[None]:
        yield from super()._fit(blocks)
        self.n_clusters_ = int(self.point_values_.max(initial=-1)) + 1

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {} if self.points_ is None else {"labels": self._rule(self.points_, dtype)}

    def _power(self) -> float:
        """Return the power of the Minkowski distance by which a point is the nearest."""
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


def _through_centres(centres: Centres, values: np.ndarray, block: Block) -> np.ndarray:
    return values[centres.labels(block.rows)]


def _through_index(index: NeighbourIndex, values: np.ndarray, block: Block) -> np.ndarray:
    return values[index.query(block.rows, 1).indices[:, 0]]
