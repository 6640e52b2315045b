"""Where a table's rows and features lie: their dimensions and coordinates."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import (
    MASKS,
    PACKING,
    TIME_CODING,
    is_packed,
    is_time,
    is_unreadable_time,
)
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.valid_range import VALID

# These name arrays that a result does not have.
_REFERENCES = ("bounds", "climatology", "coordinates", "grid_mapping")


@dataclass(frozen=True, eq=False)
class Grid:
    rows: dict[str, int]  # the size of each dimension
    features: dict[str, int]
    coords: dict[str, Field] = field(default_factory=dict)
    grid_mapping: str | None = None
    ids: str | None = None  # which of the coordinates names the rows
    stacked: dict[str, list[str]] = field(default_factory=dict)  # the levels of each MultiIndex
    raster_dims: tuple[str, ...] = ()  # y and x; see `dclust.data.catalogue.georeference`
    raster_attributes: dict[str, Any] = field(default_factory=dict)

    def placement(self, dims: Collection[str]) -> dict[str, Any]:
        """The attributes that put an array with these dimensions on the map."""
        mapping = {"grid_mapping": self.grid_mapping} if self.grid_mapping else {}
        return mapping | (self.raster_attributes if set(self.raster_dims) <= set(dims) else {})

    def coords_on(self, dims: Collection[str]) -> dict[str, Field]:
        return {name: coord for name, coord in self.coords.items() if set(coord.dims) <= set(dims)}

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the ids of a few rows, which are given by `Block.positions`."""
        assert self.ids is not None
        along = np.unravel_index(positions, tuple(self.rows.values()))
        return self.coords[self.ids].at(dict(zip(self.rows, along, strict=True)))

    def xarray_coords(self, dims: Collection[str]) -> dict[str, Any]:
        coords = {}
        for name, coord in self.coords_on(dims).items():
            values = coord.values(times=True)
            decoded = TIME_CODING if is_time(coord.attrs) and values.dtype.kind in "mMO" else ()
            attrs = {key: value for key, value in own_attributes(coord).items() if key not in decoded}
            coords[name] = (coord.dims, values, attrs)
        return coords


def own_attributes(coord: Field) -> dict[str, Any]:
    """Return the attributes of a coordinate that still hold for its decoded values on their own."""
    stale = MASKS + PACKING + _REFERENCES + (VALID if is_packed(coord.attrs) else ())
    return {key: value for key, value in coord.attrs.items() if key not in stale}


def readable_attributes(values: np.ndarray, attrs: dict[str, Any]) -> dict[str, Any]:
    """Attributes with which xarray opens these values. Units that would stop it become `time_units`."""
    if not is_unreadable_time(values, attrs):
        return attrs
    return {"time_units" if key == "units" else key: value for key, value in attrs.items()}
