"""Every distance between some rows and some points."""

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.distance.panels import frame_for, new_panels, pack_rows
from dclust.kernels.distance.tile import Points, pack_points, tile
from dclust.kernels.rows.interleave import interleave
from dclust.kernels.simd.operations import Vector, bits, lanes, load, lowest_bit, sqrt, store
from dclust.kernels.simd.vectors import GROUP

# Results are transposed for this many rows at a time, which is a whole number of panels.
_STRIP = 32


def squared_distances(
    rows: np.ndarray, points: np.ndarray, dtype: DTypeLike = np.float64, accuracy: float = 1e-10
) -> np.ndarray:
    """Return squared distances, (rows, points), to a relative error of `accuracy`. Equal rows give 0.

    `dtype` is that of the arithmetic and the result. Pairs too close for it are computed directly.
    """
    result = np.empty((len(rows), len(points)), dtype)
    fill_distances(rows, points, result, dtype, accuracy, root=False)
    return result


def fill_distances(
    rows: np.ndarray, points: np.ndarray, out: np.ndarray, dtype: DTypeLike, accuracy: float, root: bool
) -> None:
    """Round `squared_distances`, or their roots, into a C-contiguous array."""
    packed = pack_points(points, frame_for(points), dtype)
    panels = new_panels(1, rows.shape[1], dtype)
    scratch = np.empty((len(packed.packed) * GROUP, panels.shape[2]), dtype)
    planes = np.empty((len(points), _STRIP), out.dtype)
    _fill(rows, points, packed, panels, scratch, planes, accuracy, root, out)


@inlined
def panel_distances(
    rows: np.ndarray,
    start: int,
    panels: np.ndarray,
    panel: int,
    norms: Vector,
    points: np.ndarray,
    packed: Points,
    accuracy: float,
    out: np.ndarray,
) -> None:
    """Fill `out`, (padded points, lanes), for the panel of the rows from `start`, in the frame's units."""
    width, scale = lanes(panels), packed.frame.scale
    present = (1 << min(width, len(rows) - start)) - 1
    trusted_above = norms * (4 * packed.tolerance / accuracy) + 1e-30
    for group in range(len(packed.packed)):
        partials = tile(panels, panel, packed, group)
        for member in range(GROUP):
            store(out, (group * GROUP + member) * width, partials[member] + norms)
    for point in range(len(points)):
        squared = load(out, point * width)
        doubtful = ~bits((squared > trusted_above) & (squared < np.inf)) & present
        while doubtful:
            lane = lowest_bit(doubtful)
            doubtful &= doubtful - 1
            out[point, lane] = squared_distance(rows, start + lane, points, point) * scale * scale


@kernel
def _fill(
    rows: np.ndarray,
    points: np.ndarray,
    packed: Points,
    panels: np.ndarray,
    scratch: np.ndarray,
    planes: np.ndarray,
    accuracy: float,
    root: bool,
    out: np.ndarray,
) -> None:
    width = lanes(panels)
    unscale = 1 / packed.frame.scale
    for first in range(0, len(rows), _STRIP):
        stop = min(first + _STRIP, len(rows))
        for start in range(first, stop, width):
            norms = pack_rows(rows, None, start, min(width, stop - start), packed.frame, panels, 0)
            panel_distances(rows, start, panels, 0, norms, points, packed, accuracy, scratch)
            for point in range(len(points)):
                values = load(scratch, point * width)
                values = sqrt(values) if root else values * unscale
                store(planes, point * _STRIP + start - first, values * unscale)
        interleave(planes, out[first:stop])
