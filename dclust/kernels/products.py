"""Matrix products that accumulate in registers. Unlike BLAS they can be fused, and sum into float64."""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dclust.kernels.simd import (
    INT32,
    VECTOR_BYTES,
    emit_address,
    emit_call,
    emit_load,
    emit_math,
    emit_splat,
    vector_for,
)
from dclust.kernels.tile import GROUP


def n_lanes(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A vector that straddles cache lines takes twice as long to load."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def in_strips(matrix: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A matrix as (strips, rows, lanes): its columns cut into vectors, and padded with zeros."""
    width = n_lanes(dtype)
    strips = aligned_zeros((-(-matrix.shape[1] // width), len(matrix), width), dtype)
    for number, strip in enumerate(strips):
        columns = matrix[:, number * width : (number + 1) * width]
        strip[:, : columns.shape[1]] = columns
    return strips


@intrinsic
def products(
    _: Any, scalars: Any, places: Any, vectors: Any, first: Any, n_terms: Any, upcoming: Any, ahead: Any
) -> Any:
    """With `places` as (start, member_stride, stride), for each of `GROUP` members the sum over t of

        scalars[start + member * member_stride + t * stride] * load(vectors, first + t * lanes)

    Each term also prefetches a cache line of the array `upcoming`, from the offset `ahead`, unless that is
    None. Spread out like this, reading the next rows from memory costs no time.
    """
    vector = vector_for(vectors.dtype)
    result = types.UniTuple(vector, GROUP)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, member_stride, stride = cgutils.unpack_tuple(builder, values[1])
        left = emit_address(context, builder, scalars, values[0], start)
        right = emit_address(context, builder, vectors, *values[2:4])
        index = start.type
        lines = [builder.gep(left, [builder.mul(member_stride, index(member))]) for member in range(GROUP)]
        sums = [cgutils.alloca_once_value(builder, context.get_value_type(vector)(None)) for _ in lines]
        with cgutils.for_range(builder, values[4]) as loop:
            if upcoming != types.none:
                offset = builder.add(
                    values[6], builder.mul(loop.index, index(512 // upcoming.dtype.bitwidth))
                )
                address = emit_address(context, builder, upcoming, values[5], offset)
                emit_call(
                    builder,
                    "llvm.prefetch.p0",
                    ir.VoidType(),
                    [builder.bitcast(address, cgutils.voidptr_t), INT32(0), INT32(2), INT32(1)],
                )
            address = builder.gep(right, [builder.mul(loop.index, index(vector.lanes))])
            term = emit_load(builder, address, vector.lanes)
            for line, slot in zip(lines, sums, strict=True):
                scalar = builder.load(builder.gep(line, [builder.mul(loop.index, stride)]))
                spread = emit_splat(builder, scalar, vector.lanes)
                builder.store(emit_math(builder, "fmuladd", term, spread, builder.load(slot)), slot)
        return context.make_tuple(builder, result, [builder.load(slot) for slot in sums])

    index = types.intp
    return result(scalars, types.UniTuple(index, 3), vectors, index, index, upcoming, index), codegen
