"""8-bit products of a panel of centres with a group of rows: up to four times float32's rate."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dclust.kernels.compile import inlined
from dclust.kernels.distance.panels import Frame
from dclust.kernels.simd.emit import (
    INT32,
    emit_address,
    emit_call,
    emit_convert,
    emit_load,
    emit_splat,
    emit_store,
    vector_for,
)
from dclust.kernels.simd.operations import fma, lanes, largest, load_like, maximum, rint, splat, store, total
from dclust.kernels.simd.vectors import CPU_FEATURES, FLOAT64, GROUP, REGISTER_BYTES, n_lanes

_HAS_VNNI = ("avx512vnni" if REGISTER_BYTES == 64 else "avxvnni") in CPU_FEATURES
AVAILABLE = ("avx512bw" if REGISTER_BYTES == 64 else "avx2") in CPU_FEATURES
PANEL = n_lanes(np.float32)  # centres
ROW_LEVELS = 127
# Centres are stored unsigned. Without VNNI two products must fit in 16 bits, which leaves them 7.
CENTRE_LEVELS = 127 if _HAS_VNNI else 63
MAX_FEATURES = 2**31 // (255 * ROW_LEVELS)


@inlined
def quantise(
    vectors: np.ndarray, number: int, frame: Frame, levels: int, codes: np.ndarray, scratch: np.ndarray
) -> tuple[float, float, float, float]:
    """Write one vector's int8 codes. Returns their step and sum, its norm, and the norm of the error."""
    n_features, width = vectors.shape[1], lanes(FLOAT64)
    peak = norms = errors = sums = splat(FLOAT64, 0)
    for feature in range(0, n_features, width):
        value = load_like(peak, vectors, number * n_features + feature, n_features - feature)
        value = (value - load_like(peak, frame.origin, feature, n_features - feature)) * frame.scale
        store(scratch, feature, value)
        peak = maximum(peak, maximum(value, 0 - value))
        norms = fma(value, value, norms)
    step = max(largest(peak), 1e-18) / levels
    for feature in range(0, n_features, width):
        value = load_like(peak, scratch, feature, None)
        code = rint(value * (1 / step))
        store(codes, number * codes.shape[1] + feature, code)
        error = fma(code, -step, value)
        errors = fma(error, error, errors)
        sums += code
    return step, total(sums), np.sqrt(total(norms)), np.sqrt(total(errors))


def _emit_dot(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add four products of bytes to each 32-bit lane of one register."""
    n_bits, kind = REGISTER_BYTES * 8, sums.type
    if _HAS_VNNI:
        return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{n_bits}", kind, [sums, unsigned, signed])
    by_bytes, by_words = {
        512: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
        256: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    }[n_bits]
    as_bytes = [builder.bitcast(v, ir.VectorType(ir.IntType(8), n_bits // 8)) for v in (unsigned, signed)]
    words = ir.VectorType(ir.IntType(16), n_bits // 16)
    pairs = emit_call(builder, f"llvm.x86.{by_bytes}", words, as_bytes)
    return builder.add(sums, emit_call(builder, f"llvm.x86.{by_words}", kind, [pairs, words(1)]))


@intrinsic
def products(_: Any, panels: Any, panel: Any, codes: Any, which: Any, start: Any, out: Any) -> Any:
    """Fill `out` with the products of a panel's centres and GROUP rows, numbered in `which` from `start`.

    `panels` is (panels, features / 4, PANEL) and `codes` (rows, features / 4), both with four bytes to
    an int32. `out` is (GROUP, PANEL) int32.
    """
    width = vector_for(types.int32).lanes // 2

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        index = values[1].type
        n_words = builder.extract_value(context.make_array(codes)(context, builder, values[2]).shape, 1)
        panel_start = builder.mul(values[1], builder.mul(n_words, index(PANEL)))
        centres = emit_address(context, builder, panels, values[0], panel_start)
        numbers = emit_address(context, builder, which, values[3], values[4])
        starts = [builder.mul(builder.load(builder.gep(numbers, [index(i)])), n_words) for i in range(GROUP)]
        rows = [emit_address(context, builder, codes, values[2], offset) for offset in starts]
        zero = ir.VectorType(INT32, width)(None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(2)] for _ in rows]
        with cgutils.for_range(builder, n_words) as loop:
            line = builder.gep(centres, [builder.mul(loop.index, index(PANEL))])
            halves = [emit_load(builder, builder.gep(line, [index(at)]), width) for at in (0, width)]
            for row, slots in zip(rows, sums, strict=True):
                word = emit_splat(builder, builder.load(builder.gep(row, [loop.index])), width)
                for half, slot in zip(halves, slots, strict=True):
                    builder.store(_emit_dot(builder, builder.load(slot), half, word), slot)
        for number, slot in enumerate(slot for slots in sums for slot in slots):
            address = emit_address(context, builder, out, values[5], index(number * width))
            emit_store(builder, address, builder.load(slot))

    return types.void(panels, types.intp, codes, which, types.intp, out), codegen


@intrinsic
def signed_products(_: Any, raw: Any, member: Any, code_sum: Any) -> Any:
    """Return one row of `products` as floats, without the offset that made the centres unsigned."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = emit_address(
            context, builder, raw, values[0], builder.mul(values[1], values[1].type(PANEL))
        )
        offset = emit_splat(builder, builder.mul(values[2], INT32(CENTRE_LEVELS + 1)), PANEL)
        return emit_convert(builder, builder.sub(emit_load(builder, address, PANEL), offset), ir.FloatType())

    return vector_for(types.float32)(raw, types.intp, types.int32), codegen
