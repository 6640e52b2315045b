"""The base of the clusterers whose model is a set of centres, each row belonging to the nearest."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from dclust.algorithms.base import Clusterer
from dclust.algorithms.centres import centre_outputs
from dclust.engine.block import Output
from dclust.errors import InputError


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    cluster_centers_: np.ndarray

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return centre_outputs(self.cluster_centers_, dtype)

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre."""
        return self._apply("distances", X)

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def given_centres(init: Any, n_clusters: int, n_features: int) -> np.ndarray:
    """The user's starting centres, checked, in float64."""
    try:
        points = np.array(init, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"init must be an array of numbers, one row per centre: {error}") from None
    if points.shape != (n_clusters, n_features):
        raise InputError(
            f"init has shape {points.shape}, but (n_clusters, features) is {n_clusters, n_features}."
        )
    if not np.isfinite(points).all():
        raise InputError("init holds NaN or infinity; starting centres must be finite.")
    return points
