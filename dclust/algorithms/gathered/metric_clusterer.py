"""Small-data clusterers that take a `metric`."""

from dataclasses import replace
from functools import partial

import numpy as np

from dclust.algorithms.centres.assignment import in_metric
from dclust.algorithms.gathered.clusterer import GatheredClusterer
from dclust.engine.block import NOISE, Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit
from dclust.kernels.rows.norms import has_direction, unit_rows

POWERS = {"manhattan": 1.0, "cityblock": 1.0, "l1": 1.0, "chebyshev": np.inf}
_ON_SPHERE = ("cosine", "haversine")  # where rows are searched for in float64


class MetricClusterer(GatheredClusterer):
    """A small-data clusterer with a `metric`. Under cosine it sees unit rows, and all-zero rows are noise."""

    metric: str

    def _is_precomputed(self) -> bool:
        return self.metric == "precomputed"

    def _power(self) -> float:
        return POWERS.get(self.metric, 2.0)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        return super()._fit(in_metric(blocks, "cosine") if self.metric == "cosine" else blocks)

    def _in_space(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of the search. Landmarks, being means, are shorter than unit rows."""
        return unit_rows(rows, np.float64) if self.metric == "cosine" else rows

    def _rule(self, points: np.ndarray, dtype: np.dtype) -> Output:
        rule = self._rule_in_space(self._in_space(points), dtype)
        return replace(rule, function=partial(_by_direction, rule)) if self.metric == "cosine" else rule

    def _rule_in_space(self, points: np.ndarray, dtype: np.dtype) -> Output:
        return super()._rule(points, points.dtype if self.metric in _ON_SPHERE else dtype)


def _by_direction(rule: Output, block: Block) -> np.ndarray:
    labels = rule(block.with_rows(unit_rows(block.rows, np.float64)))
    return np.where(has_direction(block.rows), labels, NOISE)
