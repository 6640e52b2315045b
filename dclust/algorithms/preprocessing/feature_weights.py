"""Features that count for more or less in a distance. The weights come from metadata, and cost no pass."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dclust.algorithms.parameters import given_array
from dclust.algorithms.preprocessing.affine import Scaler
from dclust.algorithms.preprocessing.moments import Moments
from dclust.algorithms.preprocessing.stateless import Passless
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.longitudes import is_latitude
from dclust.data.key_errors import unknown
from dclust.data.table.origin import Named, Origin, origin_of
from dclust.engine.blocks import Blocks
from dclust.errors import InputError, listed
from dclust.kernels.rows.affine import Scaling


@dataclass(repr=False, eq=False)
class FeatureWeights(Scaler, Passless):
    """Weigh each feature's part in a squared distance, by multiplying it by the root of its weight.

    New rows get the weights of the fit. `inverse_transform` gives 0 for a feature of weight zero.

    Parameters
    ----------
    by : str, dict, array-like or None, default=None
        "area" is the cosine of the latitude. Any other text names an array of the table that lies along
        some of the feature dimensions. A dict gives a weight to some arrays or features by name, and leaves
        the others at 1. An array has one weight for each feature, and a `DataArray` is aligned by its
        coordinates. None weighs all features alike.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
        The weight of each feature.

    Examples
    --------
    >>> import dclust, xarray
    >>> height = xarray.DataArray([[2.0, 2.0], [4.0, 4.0]], {"lat": [0, 60]}, ("time", "lat"))
    >>> dclust.FeatureWeights(by="area").fit(height).weights_
    array([1. , 0.5])
    >>> dclust.FeatureWeights(by=[1, 9]).fit_transform([[2.0, 2.0]])
    array([[2., 6.]])
    """

    by: str | dict | np.ndarray | None = None

    needs_moments = False
    reads_origin = True

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else ()

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        self._weights(blocks)

    def begin(self, blocks: Blocks) -> None:
        super().begin(blocks)
        self.weights_ = self._weights(blocks)

    def _fit_moments(self, moments: Moments) -> None:
        """Take nothing from the moments: `begin` has found the weights."""

    def scaling(self) -> Scaling:
        return Scaling(factor=np.sqrt(self.weights_))

    def _weights(self, blocks: Blocks) -> np.ndarray:
        by: Any = self.by
        setting = f"FeatureWeights(by={by!r})" if isinstance(by, str) else "FeatureWeights: by"
        if by is None:
            weights = np.ones(blocks.n_features)
        elif isinstance(by, str | dict) or hasattr(by, "dims"):
            origin = origin_of(blocks, setting)
            find = _by_name if isinstance(by, dict) else _by_array
            weights = origin.in_use(find(by, origin, setting), setting)
        else:
            weights = _listed(by, blocks, setting)
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise InputError(
                f"{setting} gives feature {bad.argmax()} the weight {weights[bad][0]}, but a weight must be "
                "finite and not negative."
            )
        if not weights.any():
            raise InputError(f"{setting} gives every feature the weight zero.")
        return weights


def _listed(by: Any, blocks: Blocks, setting: str) -> np.ndarray:
    """Take a weight for each column, or for each of the table's features if it has dropped some."""
    values, origin = np.ravel(np.array(by, object)), blocks.origin
    if origin is not None and origin.kept is not None and len(values) == len(origin.array_numbers()):
        values = origin.in_use(values, setting)
    return given_array(setting, values, (blocks.n_features,), "(n_features,)")


def _by_name(by: dict[Any, Any], origin: Origin, setting: str) -> np.ndarray:
    arrays, numbers, features = list(origin.arrays), origin.array_numbers(), origin.names or ()
    weights = np.ones(len(numbers))
    for name, weight in by.items():
        if not isinstance(weight, Real) or isinstance(weight, bool):
            raise InputError(f"{setting}: the weight of {name} must be a number; got {weight!r:.80}.")
        if name not in arrays and name not in features:
            choices = list(dict.fromkeys([*arrays, *features]))
            raise InputError(f"{setting}: {unknown('array or feature', str(name), choices)}")
        weights[numbers == arrays.index(name) if name in arrays else features.index(name)] *= float(weight)
    return weights


def _by_array(by: Any, origin: Origin, setting: str) -> np.ndarray:
    latitude = _latitude(origin) if isinstance(by, str) and by == "area" else None
    if latitude is not None:
        return origin.spread(_cosines(latitude, setting), latitude.dims, 1)
    if not isinstance(by, str):
        named = Named(origin.source.given(by, setting), "", setting)
    elif by == "area" and not origin.source.has(by):
        raise InputError(
            f"{setting} needs a latitude along the features ({listed(sorted(origin.feature_dims))}). "
            "Where places are rows, name an array of their areas as weights in [input]."
        )
    else:
        named = origin.source.named(by, setting)
    if origin.lies_on_rows(named):
        raise InputError(
            f"{setting}: {named.field.name} does not lie along the features. To weigh rows, name it as "
            "weights in [input]."
        )
    if (values := named.values()).dtype.kind not in "biuf":
        raise InputError(f"{setting}: {named.field.name} does not hold numbers.")
    return origin.spread(values.astype(np.float64), named.field.dims, 1)


def _latitude(origin: Origin) -> Field | None:
    """Find the latitude along the features. On a rotated grid, the grid's own axis decides a cell's area."""
    coords = [c for c in origin.source.coords.values() if c.dims and set(c.dims) <= origin.feature_dims]
    return min(filter(is_latitude, coords), key=lambda coord: len(coord.dims), default=None)


def _cosines(latitude: Field, setting: str) -> np.ndarray:
    degrees = np.abs(latitude.values().astype(np.float64))
    if (degrees > 90.001).any():
        raise InputError(f"{setting}: {latitude.name} reaches {np.nanmax(degrees):g}, so it is no latitude.")
    return np.sin(np.deg2rad(np.maximum(90 - degrees, 0)))  # exactly 0 at a pole
