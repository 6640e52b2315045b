"""Matrix products that accumulate in registers. Unlike BLAS they can be fused, and sum into float64."""

from math import prod
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dclust.kernels.simd import VECTOR_BYTES, emit_address, emit_load, emit_math, emit_splat, vector_for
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
    _: Any, scalars: Any, start: Any, member_stride: Any, stride: Any, vectors: Any, first: Any, n_terms: Any
) -> Any:
    """For each of `GROUP` members, the sum over t below `n_terms` of

    scalars[start + member * member_stride + t * stride] * load(vectors, first + t * lanes)
    """
    vector = vector_for(vectors.dtype)
    result = types.UniTuple(vector, GROUP)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = emit_address(context, builder, scalars, *values[0:2])
        right = emit_address(context, builder, vectors, *values[4:6])
        index = values[6].type
        lines = [builder.gep(left, [builder.mul(values[2], index(member))]) for member in range(GROUP)]
        sums = [cgutils.alloca_once_value(builder, context.get_value_type(vector)(None)) for _ in lines]
        with cgutils.for_range(builder, values[6]) as loop:
            address = builder.gep(right, [builder.mul(loop.index, index(vector.lanes))])
            term = emit_load(builder, address, vector.lanes)
            for line, slot in zip(lines, sums, strict=True):
                scalar = builder.load(builder.gep(line, [builder.mul(loop.index, values[3])]))
                spread = emit_splat(builder, scalar, vector.lanes)
                builder.store(emit_math(builder, "fmuladd", term, spread, builder.load(slot)), slot)
        return context.make_tuple(builder, result, [builder.load(slot) for slot in sums])

    return result(scalars, types.intp, types.intp, types.intp, vectors, types.intp, types.intp), codegen
