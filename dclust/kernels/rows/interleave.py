"""From one plane per feature to one row per cell."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dclust.kernels.compile import kernel
from dclust.kernels.simd.emit import emit_address, emit_convert, emit_load, emit_shuffle, emit_store
from dclust.kernels.simd.operations import prefetch

# A patch is this many features of this many rows, transposed in registers.
_FEATURES, _ROWS = 4, 16
_TILE_VALUES = 4096
_CACHED_VALUES, _LINE_BYTES = 2**16, 64


@intrinsic
def _move_patch(_: Any, planes: Any, start: Any, n_rows: Any, rows: Any, at: Any, n_features: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = context.get_value_type(rows.dtype)
        unsigned = isinstance(planes.dtype, types.Integer) and not planes.dtype.signed

        def address(kind: Any, arguments: Any, count: int) -> Any:
            array, first, step = arguments
            offset = builder.add(first, builder.mul(step, step.type(count)))
            return emit_address(context, builder, kind, array, offset)

        lines = []
        for feature in range(_FEATURES):
            line = emit_load(builder, address(planes, values[:3], feature), _ROWS)
            line = builder.zext(line, ir.VectorType(ir.IntType(32), _ROWS)) if unsigned else line
            lines.append(emit_convert(builder, line, element))
        halves = [emit_shuffle(builder, lines[i], lines[i + 1], list(range(2 * _ROWS))) for i in (0, 2)]
        order = [feature * _ROWS + row for row in range(_ROWS) for feature in range(_FEATURES)]
        patch = emit_shuffle(builder, halves[0], halves[1], order)
        for row in range(_ROWS):
            lanes = list(range(row * _FEATURES, (row + 1) * _FEATURES))
            emit_store(builder, address(rows, values[3:], row), emit_shuffle(builder, patch, patch, lanes))

    return types.void(planes, start, n_rows, rows, at, n_features), codegen


@kernel
def interleave(planes: np.ndarray, rows: np.ndarray) -> None:
    """Set `rows[...] = planes.T[: len(rows)]`. Planes hold floats, or integers of up to 16 bits.

    `rows` is contiguous, and so is each plane.
    """
    n_features, length, n_rows = len(planes), planes.strides[0] // planes.itemsize, len(rows)
    if n_features in (2, 3):  # too few for a patch, but the compiler shuffles a fixed number itself
        values, one, two, last = rows.reshape(-1), planes[0], planes[1], planes[-1]
        for row in range(n_rows if n_features == 2 else 0):
            values[2 * row], values[2 * row + 1] = one[row], two[row]
        for row in range(n_rows if n_features == 3 else 0):
            values[3 * row], values[3 * row + 1], values[3 * row + 2] = one[row], two[row], last[row]
        return
    n_patched = n_rows - n_rows % _ROWS if n_features >= _FEATURES else 0
    step = _ROWS * max(2, _TILE_VALUES // (_ROWS * n_features))
    # A tile's runs are too short for the processor to foresee the next, which matters beyond the cache.
    looks_ahead = rows.size > _CACHED_VALUES
    for tile in range(0, n_patched, step):
        for first in range(0, n_features, _FEATURES):
            feature = min(first, n_features - _FEATURES)  # the last patch overlaps its neighbour
            for row in range(tile, min(tile + step, n_patched), _ROWS):
                if looks_ahead:
                    for plane in range(feature, feature + _FEATURES):
                        for ahead in range(step, step + _ROWS, _LINE_BYTES // planes.itemsize):
                            prefetch(planes, plane * length + row + ahead)
                _move_patch(
                    planes, feature * length + row, length, rows, row * n_features + feature, n_features
                )
    for row in range(n_patched, n_rows):
        for feature in range(n_features):
            rows[row, feature] = planes[feature, row]


@kernel
def look_up(table: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """Set `out[...] = table[codes]`, without NumPy's copy of the codes as 64-bit integers."""
    for i in range(len(codes)):
        out[i] = table[codes[i]]
