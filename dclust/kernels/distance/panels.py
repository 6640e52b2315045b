"""Rows as the tile takes them. A *panel* is `lanes(panel)` rows, transposed so that a feature is a vector."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined
from dclust.kernels.simd.emit import (
    emit_address,
    emit_convert,
    emit_load,
    emit_shuffle,
    emit_splat,
    emit_store,
    vector_for,
)
from dclust.kernels.simd.operations import Vector, fma, lanes, load, splat
from dclust.kernels.simd.vectors import REGISTER_BYTES, aligned_zeros, n_lanes, padded

# Rows are transposed this many features at a time.
PIECE = 8
_FRAME_POINTS = 15


class Frame(NamedTuple):
    """The coordinates of the tile: (x - origin) * scale, which keeps squares within float32's range."""

    origin: np.ndarray  # (features,) in the rows' dtype
    scale: float  # a power of two


def frame_for(points: np.ndarray) -> Frame:
    """Return a frame about the medians of a few points, so that no outlier costs the others precision."""
    few = points[:: -(-len(points) // _FRAME_POINTS)]
    origin = np.sort(few, axis=0)[len(few) // 2]
    spreads = np.sort(np.abs(few - origin).max(axis=1))
    spread = spreads[len(few) // 2] or spreads[-1] or 1.0
    limit = np.finfo(points.dtype).maxexp - 2
    return Frame(origin, 2.0 ** min(limit, max(-limit, -int(np.frexp(spread)[1]))))


def new_panels(n_panels: int, n_features: int, dtype: DTypeLike) -> np.ndarray:
    """Return room for panels, as (panels, padded features, lanes)."""
    return aligned_zeros((n_panels, padded(n_features, PIECE), n_lanes(dtype)), dtype)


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
