"""A whole result as a NetCDF-4 file, with its coordinates and grid mapping."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from dclust.data.extras import import_extra
from dclust.engine.block import NOISE
from dclust.errors import InputError

# Of plain objects, xarray would load every one to see what they are.
_TEXT = np.dtype(object, metadata={"element_type": str})
_NAME = re.compile(r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )")


def write_netcdf(result: Any, path: Path) -> None:
    import_extra("netCDF4", "netcdf", "Writing NetCDF")
    from xarray import Dataset

    if odd := [name for name in (*result.variables, *result.dims) if not _NAME.fullmatch(name)]:
        raise InputError(f"NetCDF does not allow the name {odd[0]!r}. Export a table.")
    variables = {name: _storable(variable) for name, variable in result.variables.items()}
    if "labels" in variables:
        # By CF this makes -2 missing, as a `_FillValue` would, and xarray still reads integers.
        variables["labels"].attrs["valid_range"] = np.array([NOISE, np.iinfo(np.int32).max], np.int32)
    dataset = Dataset(variables, attrs={"Conventions": "CF-1.11"}).set_coords(list(result.coords))
    dataset.to_netcdf(path, engine="netcdf4")


def _storable(variable: Any) -> Any:
    """Return a variable that streams chunk by chunk, in the types that NetCDF has."""
    chunks = variable.encoding.get("chunks")
    stored, encoding = variable.to_base_variable().chunk(chunks or -1), {}
    if variable.dtype == np.float16:
        stored = stored.astype(np.float32)
    if variable.dtype.kind in "OTU":
        stored = stored.astype(_TEXT)
    elif variable.ndim and variable.size:
        encoding = {"zlib": True, "complevel": 1, "chunksizes": chunks}
    stored.attrs = {key: _attribute(value) for key, value in variable.attrs.items()}
    stored.encoding = encoding | ({"_FillValue": None} if variable.ndim == 1 else {})
    return stored


def _attribute(value: Any) -> Any:
    """Return a number, a list of numbers or text as it is, and anything else as JSON."""
    items = value if isinstance(value, list) else [value]
    is_plain = isinstance(value, str) or (items and all(type(item) in (int, float) for item in items))
    return value if is_plain else json.dumps(value)
