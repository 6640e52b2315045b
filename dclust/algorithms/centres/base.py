"""The base of the clusterers whose model is a set of centres, each row belonging to the nearest."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone

from dclust.algorithms.base import Clusterer, TransformsFloats
from dclust.algorithms.centres.assignment import centre_outputs, metric_of
from dclust.algorithms.centres.warm_start import Earlier, EarlierCentres
from dclust.algorithms.parameters import given_array
from dclust.engine.block import Output
from dclust.engine.passes import Fit


class CentreModel(TransformsFloats, Clusterer):
    arrays = frozenset({"labels", "distance", "distances"})
    weighing_passes = 1
    cluster_centers_: np.ndarray
    _earlier: EarlierCentres | None = None

    def going_on_from(self, earlier: Earlier) -> Fit[Self]:
        """Return an unfitted copy that leaves the earlier centres only for a clear gain."""
        return self.starting_from(*(yield from earlier.centres()))

    def starting_from(self, centres: np.ndarray, sizes: np.ndarray) -> Self:
        """Return an unfitted copy that goes on from these centres, however many they are."""
        successor = clone(self)
        successor._earlier = EarlierCentres(centres, sizes) if sizes.any() else None
        return successor

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return centre_outputs(self.cluster_centers_, dtype, metric_of(self))

    def transform(self, X: Any) -> Any:
        """Return each row's distance to every centre.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows, n_clusters)
            A NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import dclust
        >>> dclust.KMeans(n_clusters=2, init=[[0], [9]]).fit([[0], [2], [10]]).transform([[4]])
        array([[3., 6.]])
        """
        return self._apply("distances", X)

    def n_features_out(self, n_features: int) -> int:
        return self.n_clusters_


def given_centres(init: Any, n_clusters: int, n_features: int) -> np.ndarray:
    """The user's starting centres, checked, in float64."""
    return given_array("init", init, (n_clusters, n_features), "(n_clusters, features)")
