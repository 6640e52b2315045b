"""The distance tile: products of a panel of rows with a group of points, held in registers.

A *panel* is `lanes(panel)` rows, transposed so that each feature is one vector, and `Points` are the
other side. Both are shifted to one origin and scaled. Every user of the tile writes its own ending:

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
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd import (
    REGISTER_BYTES,
    VECTOR_BYTES,
    Vector,
    emit_address,
    emit_convert,
    emit_load,
    emit_math,
    emit_shuffle,
    emit_splat,
    emit_store,
    fma,
    lanes,
    load,
    load_like,
    splat,
    total,
    vector_for,
)

# The accumulators of a group take half of the registers on AVX-512, AVX2 and NEON alike.
GROUP = 8 if REGISTER_BYTES == 64 else 4
# Rows are transposed this many features at a time.
PIECE = 8
_FRAME_POINTS = 15
FLOAT64 = np.empty(0)  # names a dtype to `splat`


class Frame(NamedTuple):
    """The coordinates of the tile: (x - origin) * scale, which keeps squares within float32's range."""

    origin: np.ndarray  # (features,) in the rows' dtype
    scale: float  # a power of two


class Points(NamedTuple):
    packed: np.ndarray  # (groups, features + 1, GROUP): squared norms (infinite for padding), then -2 x
    frame: Frame
    tolerance: float
    radius: float  # the largest norm. A partial is also within `tolerance * radius * (|x| + radius)`


def frame_for(points: np.ndarray) -> Frame:
    """Medians of a few points, so that one outlier does not cost the others their precision."""
    few = points[:: -(-len(points) // _FRAME_POINTS)]
    origin = np.sort(few, axis=0)[len(few) // 2]
    spreads = np.sort(np.abs(few - origin).max(axis=1))
    spread = spreads[len(few) // 2] or spreads[-1] or 1.0
    limit = np.finfo(points.dtype).maxexp - 2
    return Frame(origin, 2.0 ** min(limit, max(-limit, -int(np.frexp(spread)[1]))))


def pack_points(points: np.ndarray, frame: Frame, dtype: DTypeLike) -> Points:
    """`dtype` is that of the tile's arithmetic. float32 can filter float64 rows."""
    n_points, n_features = points.shape
    packed = np.zeros((-(-n_points // GROUP), n_features + 1, GROUP), dtype)
    radius = fill_points(points, frame, packed)
    return Points(packed, frame, (n_features + 8) * (2.0**-23 if packed.itemsize == 4 else 2.0**-52), radius)


@kernel
def fill_points(points: np.ndarray, frame: Frame, packed: np.ndarray) -> float:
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


def new_panels(n_panels: int, n_features: int, dtype: DTypeLike) -> np.ndarray:
    """Room for panels, as (panels, padded features, lanes), aligned to cache lines."""
    n_padded = -(-n_features // PIECE) * PIECE
    size = n_panels * n_padded * VECTOR_BYTES
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return (
        raw[skip : skip + size]
        .view(dtype)
        .reshape(n_panels, n_padded, VECTOR_BYTES // np.dtype(dtype).itemsize)
    )


@intrinsic
def _transpose(
    _: Any, rows: Any, which: Any, start: Any, count: Any, origin: Any, scale: Any, panels: Any, at: Any
) -> Any:
    n_lanes = vector_for(panels.dtype).lanes
    # One register's worth of rows at a time, or the pieces would not fit in the registers.
    width = max(PIECE, REGISTER_BYTES * 8 // panels.dtype.bitwidth)
    wider = max(rows.dtype, panels.dtype, key=lambda dtype: dtype.bitwidth)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        table, numbers, first, n_rows, centre, factor, out, out_start = values
        index = first.type
        n_features = builder.extract_value(context.make_array(rows)(context, builder, table).shape, 1)
        last = builder.sub(n_rows, index(1))
        factor = emit_splat(builder, context.cast(builder, factor, types.float64, wider), width)

        def row_start(lane: Any) -> Any:
            row = builder.add(first, builder.select(builder.icmp_signed("<", lane, last), lane, last))
            if which != types.none:
                row = builder.load(emit_address(context, builder, which, numbers, row))
            return emit_address(context, builder, rows, table, builder.mul(row, n_features))

        def join(pieces: list[Any]) -> Any:
            joined = (
                pieces[0]
                if len(pieces) == 1
                else emit_shuffle(builder, pieces[0], pieces[1], list(range(width)))
            )
            return emit_convert(builder, joined, context.get_value_type(wider))

        def move_piece(starts: list[Any], lane: Any, feature: Any, remaining: Any) -> None:
            shift = emit_load(
                builder, emit_address(context, builder, origin, centre, feature), PIECE, remaining
            )
            shift = join([shift] * (width // PIECE))
            element = context.get_value_type(panels.dtype)
            square = []
            for row in range(PIECE):
                pieces = [
                    emit_load(builder, builder.gep(a, [feature]), PIECE, remaining)
                    for a in starts[row::PIECE]
                ]
                square.append(
                    emit_convert(builder, builder.fmul(builder.fsub(join(pieces), shift), factor), element)
                )
            for step in (1, 2, 4):
                low = [width + i - step if i & step else i for i in range(width)]
                high = [width + i if i & step else i + step for i in range(width)]
                for row in (row for row in range(PIECE) if not row & step):
                    pair = square[row], square[row + step]
                    square[row], square[row + step] = (
                        emit_shuffle(builder, *pair, mask) for mask in (low, high)
                    )
            corner = builder.add(builder.add(out_start, lane), builder.mul(feature, index(n_lanes)))
            for row, value in enumerate(square):
                offset = builder.add(corner, index(row * n_lanes))
                emit_store(builder, emit_address(context, builder, panels, out, offset), value)

        n_whole = builder.and_(n_features, index(-PIECE))
        with cgutils.for_range_slice(builder, index(0), index(n_lanes), index(width)) as (lane, _):
            starts = [row_start(builder.add(lane, index(row))) for row in range(width)]
            with cgutils.for_range_slice(builder, index(0), n_whole, index(PIECE)) as (feature, _):
                move_piece(starts, lane, feature, None)
            with builder.if_then(builder.icmp_signed("<", n_whole, n_features)):
                move_piece(starts, lane, n_whole, builder.sub(n_features, n_whole))

    return types.void(rows, which, types.intp, types.intp, origin, types.float64, panels, types.intp), codegen


@inlined
def panel_norms(panels: np.ndarray, panel: int, n_features: int) -> Vector:
    norms = splat(panels, 0)
    for feature in range(n_features):
        values = load(panels, (panel * panels.shape[1] + feature) * lanes(panels))
        norms = fma(values, values, norms)
    return norms


@inlined
def pack_rows(
    rows: np.ndarray,
    which: np.ndarray | None,
    start: int,
    count: int,
    frame: Frame,
    panels: np.ndarray,
    panel: int,
) -> Vector:
    """Fill a panel with `count` rows from `start`, of `rows` or of the int64 row numbers `which`.

    Spare lanes repeat the last row. Returns the rows' squared norms.
    """
    _transpose(
        rows, which, start, count, frame.origin, frame.scale, panels, panel * panels.shape[1] * lanes(panels)
    )
    return panel_norms(panels, panel, rows.shape[1])


@intrinsic
def _products(_: Any, panels: Any, panel_start: Any, packed: Any, group_start: Any, n_features: Any) -> Any:
    vector = vector_for(panels.dtype)
    result = types.UniTuple(vector, GROUP)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        panel = emit_address(context, builder, panels, *values[0:2])
        group = emit_address(context, builder, packed, *values[2:4])
        index: ir.IntType = values[4].type

        def spread(line: Any, member: int) -> Any:
            return emit_splat(builder, builder.load(builder.gep(line, [index(member)])), vector.lanes)

        sums = [cgutils.alloca_once_value(builder, spread(group, member)) for member in range(GROUP)]
        with cgutils.for_range(builder, values[4]) as loop:
            column = emit_load(
                builder, builder.gep(panel, [builder.mul(loop.index, index(vector.lanes))]), vector.lanes
            )
            line = builder.gep(group, [builder.mul(builder.add(loop.index, index(1)), index(GROUP))])
            for member, slot in enumerate(sums):
                builder.store(
                    emit_math(builder, "fmuladd", column, spread(line, member), builder.load(slot)), slot
                )
        return context.make_tuple(builder, result, [builder.load(slot) for slot in sums])

    return result(panels, types.intp, packed, types.intp, types.intp), codegen


@inlined
def tile(panels: np.ndarray, panel: int, points: Points, group: int) -> tuple[Vector, ...]:
    """|p|^2 - 2 x.p for each point p of a group, with the panel's rows x in the lanes."""
    n_lines = points.packed.shape[1]
    panel_start = panel * panels.shape[1] * lanes(panels)
    return _products(panels, panel_start, points.packed, group * n_lines * GROUP, n_lines - 1)


@inlined
def squared_distance(rows: np.ndarray, row: int, points: np.ndarray, point: int) -> float:
    """By direct differences in float64, in the data's own units."""
    n_features, width = rows.shape[1], lanes(FLOAT64)
    sums = splat(FLOAT64, 0)
    n_whole = n_features // width * width
    for feature in range(0, n_whole, width):
        difference = load_like(sums, rows, row * n_features + feature, None)
        difference -= load_like(sums, points, point * n_features + feature, None)
        sums = fma(difference, difference, sums)
    if n_whole < n_features:
        difference = load_like(sums, rows, row * n_features + n_whole, n_features - n_whole)
        difference -= load_like(sums, points, point * n_features + n_whole, n_features - n_whole)
        sums = fma(difference, difference, sums)
    return total(sums)
