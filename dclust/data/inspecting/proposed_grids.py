"""What `inspect` proposes for maps and dates: regimes, anomalies and weights by area."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dclust.data.catalogue.date_parts import date_part, is_dates
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.longitudes import is_latitude, is_longitude

Coords = Mapping[str, Field]

_CIRCULATION = re.compile(r"(?i)hgt|gh|zg?\d{2,4}|zg|msl|mslp|slp|psl|prmsl")
_DESCRIBED_AS_CIRCULATION = re.compile(r"(?i)geopotential|sea.level.pressure|pressure.at.(mean.)?sea.level")
_FEWEST_MAPS = 32
# Cells are weighted once the largest has this many times the area of the smallest.
_UNEVEN_AREAS = 1.1
_LONGEST_READ = 2**20


def regime_dims(chosen: Sequence[Field], coords: Coords) -> list[str]:
    """Return the dimensions of a map if these are many maps of pressure, which are clustered whole."""
    first = chosen[0]
    about = " ".join(str(first.attrs.get(key)) for key in ("standard_name", "long_name"))
    if not (
        _CIRCULATION.fullmatch(posixpath.basename(first.name)) or _DESCRIBED_AS_CIRCULATION.search(about)
    ):
        return []
    axes = [coords[dim] for dim in first.dims if dim in coords]
    times = [dim for dim in _dates(coords, first.dims) if first.sizes[dim] >= _FEWEST_MAPS]
    is_map = any(map(is_latitude, axes)) and any(map(is_longitude, axes))
    return [dim for dim in first.dims if dim not in times] if is_map and times else []


def seasonal_steps(
    coords: Coords, rows: Collection[str], are_maps: bool, notes: list[str]
) -> list[dict[str, Any]]:
    """Return an anomaly step if whole maps span the seasons of several years. Other such rows get a note."""
    for dim, dates in _dates(coords, rows).items():
        years, months = (date_part(dates, part, dim) for part in ("year", "month"))
        n_months = len(np.unique(months))
        if n_months < 2 or len(np.unique(12 * years + months)) < 2 * n_months:
            continue
        notes.append(f'To keep to one season, set select = {{ "{dim}.season" = "DJF" }}.')
        if are_maps:
            notes.append("The job subtracts each month's mean. Else the clusters would be the seasons.")
            return [{"use": "anomaly", "by": f"{dim}.month"}]
        notes.append(f'To take out the seasons, add the step use = "anomaly", by = "{dim}.month".')
    return []


def uneven_latitude(coords: Coords, dims: Collection[str]) -> str | None:
    """Return the one of these dimensions along which cells differ much in area, if there is one."""
    for dim in dims:
        if dim in coords and is_latitude(coords[dim]) and coords[dim].shape[0] <= _LONGEST_READ:
            degrees = np.abs(coords[dim].values().astype(np.float64))
            areas = np.cos(np.radians(degrees))
            if degrees.max() <= 90 and areas.max() > _UNEVEN_AREAS * areas.min():
                return dim
    return None


def _dates(coords: Coords, dims: Collection[str]) -> dict[str, np.ndarray]:
    short = [dim for dim in dims if dim in coords and coords[dim].shape[0] <= _LONGEST_READ]
    found = {dim: coords[dim].values(times=True) for dim in short if coords[dim].is_numeric}
    return {dim: values for dim, values in found.items() if is_dates(values)}
