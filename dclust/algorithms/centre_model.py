"""The base of the clusterers whose model is a set of centres, each row belonging to the nearest."""

from typing import Any

import numpy as np

from dclust.algorithms.base import Clusterer, TransformsFloats
from dclust.algorithms.centres import centre_outputs
from dclust.algorithms.parameters import given_array
from dclust.engine.block import Output


class CentreModel(TransformsFloats, Clusterer):
    cluster_centers_: np.ndarray

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return centre_outputs(self.cluster_centers_, dtype)

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre."""
        return self._apply("distances", X)

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_


def given_centres(init: Any, n_clusters: int, n_features: int) -> np.ndarray:
    """The user's starting centres, checked, in float64."""
    return given_array("init", init, (n_clusters, n_features), "(n_clusters, features)")
