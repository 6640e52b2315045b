"""Every distance between some rows and some points."""

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd import Vector, bits, lanes, load, lowest_bit, store
from dclust.kernels.tile import (
    GROUP,
    Points,
    frame_for,
    new_panels,
    pack_points,
    pack_rows,
    squared_distance,
    tile,
)


def squared_distances(
    rows: np.ndarray, points: np.ndarray, dtype: DTypeLike = np.float64, accuracy: float = 1e-10
) -> np.ndarray:
    """(rows, points), of arrays of one dtype, with a relative error within `accuracy`. Equal rows give 0.

    `dtype` is that of the arithmetic and the result. Pairs too close for it are computed directly.
    """
    packed = pack_points(points, frame_for(points), dtype)
    panels = new_panels(1, rows.shape[1], dtype)
    result = np.empty((len(rows), len(points)), dtype)
    scratch = np.empty((len(packed.packed) * GROUP, panels.shape[2]), dtype)
    _fill(rows, points, packed, panels, scratch, accuracy, result)
    return result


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
    accuracy: float,
    result: np.ndarray,
) -> None:
    width = lanes(panels)
    unscale = 1 / packed.frame.scale
    for start in range(0, len(rows), width):
        count = min(width, len(rows) - start)
        norms = pack_rows(rows, None, start, count, packed.frame, panels, 0)
        panel_distances(rows, start, panels, 0, norms, points, packed, accuracy, scratch)
        for first in range(0, len(points), 64):
            for lane in range(count):
                for point in range(first, min(first + 64, len(points))):
                    result[start + lane, point] = scratch[point, lane] * unscale * unscale
