"""The series that a row's features form, along which a gap can be interpolated."""

from math import prod

import numpy as np

from dclust.data.catalogue.date_parts import is_dates
from dclust.data.table.origin import Origin
from dclust.engine.blocks import Blocks


def series_of(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """Return the features before and after each in its series, or -1 at an end, and each one's position.

    Features that have no dimension of their own, like the columns of a plain array, are one even series.
    """
    origin = blocks.origin
    if origin is None or origin.mixed_by is not None or not origin.feature_dims:
        series, positions = np.zeros(blocks.n_features), np.arange(blocks.n_features, dtype=np.float64)
    else:
        series, positions = (origin.in_use(values, "fill") for values in _on_dimension(origin))
    order = np.lexsort((positions, series))
    is_linked = series[order[:-1]] == series[order[1:]]
    earlier, later = order[:-1][is_linked], order[1:][is_linked]
    neighbours = np.full((blocks.n_features, 2), -1)
    neighbours[later, 0], neighbours[earlier, 1] = earlier, later
    return neighbours, positions


def _on_dimension(origin: Origin) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's series and its position, along time or else the last feature dimension."""
    sizes = max(origin.arrays.values(), key=len)
    known = origin.source.coords
    coords = {
        dim: known[dim].values(times=True) if dim in known else np.arange(n) for dim, n in sizes.items()
    }
    line = next((dim for dim in sizes if dim in ("t", "time") or is_dates(coords[dim])), list(sizes)[-1])

    series, first = [], 0
    for own in origin.arrays.values():
        across = [1 if dim == line else size for dim, size in own.items()]
        numbers = np.arange(first, first := first + prod(across)).reshape(across)
        series.append(np.broadcast_to(numbers, tuple(own.values())).ravel())
    return np.concatenate(series), origin.spread(_as_positions(coords[line]), (line,), 0.0)


def _as_positions(coordinate: np.ndarray) -> np.ndarray:
    """Return a coordinate as numbers, with dates in days. Text, or one that has gaps, is evenly spaced."""
    if is_dates(coordinate):
        coordinate = (coordinate - coordinate[0]).astype("m8[us]")
    if coordinate.dtype.kind == "m":
        coordinate = coordinate / np.timedelta64(1, "D")
    is_numeric = coordinate.dtype.kind in "iuf" and np.isfinite(coordinate).all()
    return (coordinate if is_numeric else np.arange(len(coordinate))).astype(np.float64)
