"""The labels of gridded rows, thinned to the size of a picture."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dclust.data.catalogue.cf_decoding import is_time
from dclust.data.catalogue.grid import Grid
from dclust.engine.block import MISSING, Block

_MOST_PIXELS = 512
_MOST_SLICES = 6
_ACROSS = ("x", "lon", "longitude", "easting")


@dataclass(frozen=True)
class LabelMap:
    labels: np.ndarray  # (down, across)
    axis_names: list[str]  # across, then down
    extent: list[float]  # left, right, bottom, top, for the first row at the top
    upwards: bool  # whether coordinates, which rise towards the top, say where each row lies
    note: str = ""


# Each is a slice's number, where in the picture its corner lies, and its labels.
Tiles = list[tuple[int, int, int, np.ndarray]]


@dataclass(frozen=True)
class MapPlan:
    """Which cells a map shows: two row dimensions, and a few positions along the others, with the last."""

    axes: tuple[int, int]  # down and across
    steps: tuple[int, int]
    slices: list[dict[int, int]]

    @classmethod
    def over(cls, grid: Grid) -> Self | None:
        dims, sizes = list(grid.rows), list(grid.rows.values())
        long = [axis for axis, size in enumerate(sizes) if size > 1]
        if len(long) < 2:
            return None
        spatial = [axis for axis in long if not _is_time(grid, dims[axis])]
        down, across = (spatial if len(spatial) > 1 else long)[-2:]
        if dims[down].lower() in _ACROSS:
            down, across = across, down
        others = {axis: size for axis, size in enumerate(sizes) if axis not in (down, across)}
        flat = np.unique(np.linspace(0, np.prod([*others.values(), 1]) - 1, _MOST_SLICES).astype(int))
        places = (map(int, np.unravel_index(place, tuple(others.values()))) for place in flat)
        steps = -(-sizes[down] // _MOST_PIXELS), -(-sizes[across] // _MOST_PIXELS)
        return cls((down, across), steps, [dict(zip(others, place, strict=True)) for place in places])

    def tiles_of(self, block: Block) -> Tiles:
        region = block.region
        starts = [region[axis].start for axis in self.axes]
        thinned = {
            a: slice(-at % by, None, by) for a, at, by in zip(self.axes, starts, self.steps, strict=True)
        }
        top, left = (-(-start // step) for start, step in zip(starts, self.steps, strict=True))
        tiles, labels = [], None
        for number, places in enumerate(self.slices):
            if all(region[axis].start <= place < region[axis].stop for axis, place in places.items()):
                labels = block.expand(block.columns["labels"], MISSING) if labels is None else labels
                tile = labels[tuple(thinned.get(a) or places[a] - cut.start for a, cut in enumerate(region))]
                tiles.append((number, top, left, (tile.T if self.axes[0] > self.axes[1] else tile).copy()))
        return tiles

    def assembled(self, found: Tiles, grid: Grid) -> LabelMap:
        """Return the map of the last slice that has much to show: another may be all cloud, or background."""
        dims = list(grid.rows)
        down, across = (dims[axis] for axis in self.axes)
        shape = [-(-grid.rows[dim] // step) for dim, step in zip((down, across), self.steps, strict=True)]
        pictures = np.full((len(self.slices), *shape), MISSING, np.int32)
        for number, top, left, tile in found:
            pictures[number, top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        sizes = [np.unique(picture[picture != MISSING], return_counts=True)[1] for picture in pictures]
        details = np.array([some.sum() - some.max(initial=0) + min(1, len(some)) for some in sizes])
        chosen = np.flatnonzero(2 * details >= details.max())[-1]
        note = ", ".join(_position(grid, dims[axis], place) for axis, place in self.slices[chosen].items())
        x, y = _Side.of(grid, across), _Side.of(grid, down)
        return LabelMap(
            pictures[chosen], [x.name, y.name], [x.first, x.last, y.last, y.first], y.is_located, note
        )


class _Side(NamedTuple):
    """The outer edges of the first and the last cell: in the coordinate if it is even, else by position."""

    first: float
    last: float
    name: str
    is_located: bool

    @classmethod
    def of(cls, grid: Grid, dim: str) -> Self:
        coord, size = grid.coords.get(dim), (grid.rows | grid.features)[dim]
        if coord is not None and coord.is_numeric and not _is_time(grid, dim):
            places = np.linspace(0, size - 1, 9).astype(int)
            values = coord.at({dim: places}).astype(float)
            step = (values[-1] - values[0]) / (size - 1)
            is_index = (values == places).all()  # as of an image, whose first row is its top
            if (
                step
                and not is_index
                and np.allclose(values, values[0] + step * places, rtol=0, atol=abs(step) * size / 200)
            ):
                return cls(float(values[0] - step / 2), float(values[-1] + step / 2), dim, True)
        return cls(-0.5, size - 0.5, f"{dim} (position)", False)


def rises(grid: Grid, dim: str) -> bool:
    """Return whether a picture must be turned over to have the largest coordinate at the top."""
    side = _Side.of(grid, dim)
    return side.is_located and side.last > side.first


def _is_time(grid: Grid, dim: str) -> bool:
    coord = grid.coords.get(dim)
    return dim.lower() in ("time", "t") or bool(
        coord and (is_time(coord.attrs) or coord.array.dtype.kind == "M")
    )


def _position(grid: Grid, dim: str, place: int) -> str:
    if dim not in grid.coords:
        return f"{dim} {place}"
    value = grid.coords[dim].at({dim: np.array([place])})[0]
    return f"{dim} {np.datetime_as_string(value, 'm') if isinstance(value, np.datetime64) else value}"
