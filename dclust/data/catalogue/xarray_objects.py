"""An xarray object in the place of a store."""

from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import PACKING, with_masks
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.stores import Catalogue, geo_attributes
from dclust.data.catalogue.valid_range import Limits, valid_limits


def is_loaded(variable: Any) -> bool:
    """Return whether a variable's values are in memory. xarray has only a private name for that."""
    return bool(variable._in_memory)


class XarrayCatalogue(Catalogue):
    title = "the xarray object"

    def __init__(self, source: Any) -> None:
        if not hasattr(source, "data_vars"):
            name = "data" if source.name is None or source.name in source.coords else source.name
            source = source.to_dataset(name=name)
        # A stacked dimension has no stored form; its levels remain as coordinates.
        indexes = {dim: source.indexes.get(dim) for dim in source.dims}
        self.stacked = {
            d: list(index.names) for d, index in indexes.items() if getattr(index, "nlevels", 1) > 1
        }
        self.dataset = source.reset_index(list(self.stacked)) if self.stacked else source
        self._keys = {str(key): key for key in self.dataset.variables}
        self.names = list(self._keys)

    def data_names(self) -> list[str]:
        serving = {variable.attrs.get("grid_mapping") for variable in self.dataset.values()}
        serving |= {coordinate.attrs.get("bounds") for coordinate in self.dataset.coords.values()}
        return [str(name) for name in self.dataset.data_vars if name not in serving]

    def find(self, name: str) -> Field | None:
        if name not in self._keys:
            return None
        variable = self.dataset.variables[self._keys[name]]
        if variable.chunks is None and not is_loaded(variable):
            variable = variable.chunk(variable.encoding.get("preferred_chunks") or "auto")
        array = variable.values if variable.chunks is None else variable.data
        mapping = {key: value for key, value in variable.encoding.items() if key == "grid_mapping"}
        return Field(
            name, tuple(map(str, variable.dims)), array, with_masks(mapping | variable.attrs, array.dtype)
        )

    def georeference(self, field: Field) -> dict[str, Any]:
        return geo_attributes(self.dataset.attrs) | geo_attributes(field.attrs)

    def limits(self, field: Field) -> Limits | None:
        """Arithmetic keeps a valid range that no longer holds, but drops the encoding of what was read."""
        encoding = self.dataset.variables[self._keys[field.name]].encoding
        if "dtype" not in encoding:
            return None
        packing = {key: encoding[key] for key in PACKING if key in encoding}
        return valid_limits(field.name, packing | field.attrs, np.dtype(encoding["dtype"]))

    def coordinates(self, field: Field) -> dict[str, Field]:
        names = [*map(str, self.dataset.coords), str(field.attrs.get("grid_mapping"))]
        found = (self.find(name) for name in names if name != field.name)
        return {other.name: other for other in found if other and set(other.axes) <= set(field.axes)}
