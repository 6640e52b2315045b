"""The distance tile: products of a panel of rows with a group of points, held in registers.

Both sides are shifted to one origin and scaled. Every user of the tile writes its own ending:

    norms = pack_rows(rows, which, start, count, points.frame, panel, 0)
    for group in range(len(points.packed)):
        partials = tile(panel, 0, points, group)
        for member in range(GROUP):
            squared = partials[member] + norms  # to point `group * GROUP + member`, times scale ** 2

The expanded formula cancels, so it may only rule candidates out: a result D is within
`tolerance * (4 * norms + D)` of the truth. `squared_distance` settles close calls.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.panels import Frame
from dclust.kernels.simd.emit import emit_address, emit_splat, vector_for
from dclust.kernels.simd.operations import Vector, lanes
from dclust.kernels.simd.products import emit_products
from dclust.kernels.simd.vectors import GROUP


class Points(NamedTuple):
    packed: np.ndarray  # (groups, features + 1, GROUP): squared norms (infinite for padding), then -2 x
    frame: Frame
    tolerance: float
    radius: float  # the largest norm. A partial is also within `tolerance * radius * (|x| + radius)`


def pack_points(points: np.ndarray, frame: Frame, dtype: DTypeLike) -> Points:
    """Lay points out for a tile whose arithmetic has `dtype`. float32 can filter float64 rows."""
    n_points, n_features = points.shape
    packed = np.zeros((-(-n_points // GROUP), n_features + 1, GROUP), dtype)
    radius = fill_points(points, frame, packed)
    return Points(packed, frame, (n_features + 8) * (2.0**-23 if packed.itemsize == 4 else 2.0**-52), radius)


@kernel
def fill_points(points: np.ndarray, frame: Frame, packed: np.ndarray) -> float:
    """Write points into `packed`, as `Points` describes it, and return their largest norm."""
    largest = 0.0
    for point in range(len(packed) * GROUP):
        group, member = point // GROUP, point % GROUP
        norm = np.inf
        if point < len(points):
            norm = 0.0
            for feature in range(points.shape[1]):
                value = (np.float64(points[point, feature]) - frame.origin[feature]) * frame.scale
                packed[group, feature + 1, member] = -2 * value
                norm += value * value
            largest = max(largest, norm)
        if norm > np.finfo(packed.dtype).max / 16:
            # Out of range: infinitely far from every row, where its products would give NaN.
            norm = np.inf
            for line in range(1, packed.shape[1]):
                packed[group, line, member] = 0
        packed[group, 0, member] = norm
    return np.sqrt(largest)


@intrinsic
def _products(_: Any, panels: Any, panel_start: Any, packed: Any, group_start: Any, n_features: Any) -> Any:
    vector = vector_for(panels.dtype)
    result = types.UniTuple(vector, GROUP)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        panel = emit_address(context, builder, panels, *values[0:2])
        group = emit_address(context, builder, packed, *values[2:4])
        index = values[4].type
        lines = [builder.gep(group, [index(member)]) for member in range(GROUP)]
        norms = [emit_splat(builder, builder.load(line), vector.lanes) for line in lines]
        lines = [builder.gep(line, [index(GROUP)]) for line in lines]
        sums = emit_products(builder, norms, lines, index(GROUP), panel, values[4])
        return context.make_tuple(builder, result, sums)

    return result(panels, types.intp, packed, types.intp, types.intp), codegen


@inlined
def tile(panels: np.ndarray, panel: int, points: Points, group: int) -> tuple[Vector, ...]:
    """Return |p|^2 - 2 x.p for each point p of a group, with the panel's rows x in the lanes."""
    n_lines = points.packed.shape[1]
    panel_start = panel * panels.shape[1] * lanes(panels)
    return _products(panels, panel_start, points.packed, group * n_lines * GROUP, n_lines - 1)
