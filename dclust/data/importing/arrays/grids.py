"""What rasters and NetCDF share: an axis of dates, and their way into a store."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import encode_times
from dclust.data.importing.arrays.copying import CODING, LazyArray, as_json, copy_arrays, grid_chunks, is_same
from dclust.data.importing.source import Source

TIME = "time"


def time_coordinate(dates: Sequence[datetime]) -> LazyArray:
    """Dates as a CF coordinate."""
    return LazyArray.of([TIME], *encode_times(np.array(dates, "datetime64[s]")))


def unpacking_note(name: str, parts: Sequence[LazyArray]) -> list[str]:
    """Say so if joining these parts will unpack them."""
    differing = [k for k in CODING if not all(is_same(p.attrs.get(k), parts[0].attrs.get(k)) for p in parts)]
    return [f"The files differ in {differing[0]}, so {name} is stored as floats."] if differing else []


def grid_source(
    arrays: Mapping[str, LazyArray],
    notes: list[str],
    groups: Mapping[str, Mapping[str, Any]],
    maps_may_be_rows: bool = False,
) -> Source:
    """The source of some arrays and their coordinates. `groups` has the attributes of each group."""

    def write(root: Any) -> None:
        for path, attrs in groups.items():
            (root.require_group(path) if path else root).attrs.update(as_json(attrs))
        copy_arrays(root, arrays, partial(grid_chunks, maps_may_be_rows=maps_may_be_rows))

    serving = {name for array in arrays.values() for name in (*array.dims, *referenced(array))}
    main = [name for name, array in arrays.items() if array.shape and name.split("/")[-1] not in serving]
    main = sorted(main or arrays, key=lambda name: -prod(arrays[name].shape))
    return Source({name: arrays[name].sizes for name in main}, write, notes=notes)


def referenced(array: LazyArray) -> list[str]:
    """The names of the arrays that describe this one."""
    keys = ("coordinates", "grid_mapping", "bounds", "climatology")
    return [name.rstrip(":") for key in keys for name in str(array.attrs.get(key, "")).split()]
