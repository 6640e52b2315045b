"""Longitudes, which mean the same after a whole turn, and run from 0 or from -180."""

import re

import numpy as np

from dclust.data.catalogue.fields import Field

TURN = 360.0
# About a metre, and more than float32 rounds a longitude by.
_SLACK = 2e-5


def is_longitude(field: Field) -> bool:
    """Tell a longitude by CF's units or standard name, or else by its own name."""
    units = str(field.attrs.get("units", "degrees")).lower()
    if not (units.startswith("deg") and field.categories is None):
        return False
    return bool(
        re.fullmatch(r"degrees?[_ ]?e(ast)?", units)
        or field.attrs.get("standard_name") in ("longitude", "grid_longitude")
        or re.fullmatch(r"(?i)(.*/)?r?lon(g|gitude)?s?(_?\d+)?", field.name)
    )


def is_latitude(field: Field) -> bool:
    """Tell a latitude by CF's units or standard name, or else by its own name."""
    units = str(field.attrs.get("units", "degrees")).lower()
    return (field.is_numeric and units.startswith("deg")) and bool(
        re.fullmatch(r"degrees?[_ ]?n(orth)?", units)
        or field.attrs.get("standard_name") in ("latitude", "grid_latitude")
        or re.fullmatch(r"(?i)(.*/)?r?lat(itude)?s?", field.name)
    )


def east_of(values: np.ndarray | float, origin: float) -> np.ndarray:
    """How many degrees each lies to the east of a longitude."""
    return (np.asarray(values, np.float64) - origin + _SLACK) % TURN - _SLACK


def in_convention_of(values: np.ndarray, given: float) -> np.ndarray:
    """Return longitudes counted from -180 or from 0, if the given one belongs to only one of the two."""
    if given < 0:
        return np.where((values > 180) & (values <= TURN), values - TURN, values)
    return np.where((values < 0) & (values >= -180), values + TURN, values) if given > 180 else values


def on_arc(values: np.ndarray, west: float, east: float) -> np.ndarray:
    """Which longitudes are passed on the way eastward from one to another, both included."""
    width = TURN if east - west >= TURN else east_of(east, west)
    return east_of(values, west) <= width + _SLACK


def range_positions(values: np.ndarray, start: float | None, stop: float | None) -> np.ndarray:
    """The positions that a range selects: from west to east, unless it is a plain part of the axis."""
    if start is None or stop is None:
        start, stop = _closed(values, start, stop)
    elif start > stop and _is_reversed(values, start, stop):
        start, stop = stop, start
    inside = on_arc(values, start, stop)
    plain = (values >= start - _SLACK) & (values <= stop + _SLACK)
    # A grid may hold one meridian twice, as 0 and as 360.
    if np.isin(_meridians(values[inside], start), _meridians(values[plain], start)).all():
        return np.flatnonzero(plain)
    _, first = np.unique(_meridians(values[inside], start), return_index=True)
    return np.flatnonzero(inside)[first]


def _meridians(values: np.ndarray, origin: float) -> np.ndarray:
    return np.round(east_of(values, origin), 6)


def _closed(values: np.ndarray, start: float | None, stop: float | None) -> tuple[float, float]:
    """An open end is that of the axis, or of the other convention if the given end belongs to that."""
    west, east = float(np.nanmin(values)), float(np.nanmax(values))
    given = stop if start is None else start
    if given is not None and given < 0 <= west and east > 180:
        west, east = -180, 180 - 2 * _SLACK
    elif given is not None and west < 0 and east <= 180 < given:
        west, east = 0, TURN - 2 * _SLACK
    if start is not None:
        return start, max(start, east)
    return (west, east) if stop is None else (min(west, stop), stop)


def _is_reversed(values: np.ndarray, start: float, stop: float) -> bool:
    """Whether a falling pair of ends names a part of a regional grid from east to west."""
    ring = np.unique(_meridians(values[np.isfinite(values)], 0))
    gaps = np.diff(ring, append=ring[0] + TURN)
    if len(gaps) > 1 and gaps.max() <= 1.5 * np.sort(gaps)[-2]:  # the grid goes round the globe
        return False
    west = ring[(gaps.argmax() + 1) % len(ring)]
    along = east_of(np.array([start, stop]), west)
    if (along <= TURN - gaps.max() + _SLACK).all():
        return bool(along[0] > along[1])
    return start - stop <= TURN / 2 or start - stop >= TURN
