"""Matrix products that accumulate in registers. Unlike BLAS they can be fused, and sum into float64."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dclust.kernels.simd.emit import emit_address, emit_load, emit_math, emit_prefetch, emit_splat, vector_for
from dclust.kernels.simd.vectors import GROUP


def emit_products(
    builder: Any,
    starts: list[Any],
    lines: list[Any],
    stride: Any,
    vectors: Any,
    n_terms: Any,
    fetched: Any = None,
) -> list[Any]:
    """Add to each of the vectors `starts` the sum over t of its line[t * stride] times the t-th vector."""
    index, width = n_terms.type, starts[0].type.count
    sums = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range(builder, n_terms) as loop:
        if fetched is not None:
            first_byte = builder.bitcast(fetched, cgutils.voidptr_t)
            emit_prefetch(builder, builder.gep(first_byte, [builder.mul(loop.index, index(64))]))
        term = emit_load(builder, builder.gep(vectors, [builder.mul(loop.index, index(width))]), width)
        for line, slot in zip(lines, sums, strict=True):
            spread = emit_splat(
                builder, builder.load(builder.gep(line, [builder.mul(loop.index, stride)])), width
            )
            builder.store(emit_math(builder, "fmuladd", term, spread, builder.load(slot)), slot)
    return [builder.load(slot) for slot in sums]


@intrinsic
def products(
    _: Any, scalars: Any, places: Any, vectors: Any, first: Any, n_terms: Any, upcoming: Any, ahead: Any
) -> Any:
    """Return a vector of sums of products for each of `GROUP` members.

    With `places` as (start, member_stride, stride), it is the sum over t of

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
        zeros = [context.get_value_type(vector)(None)] * GROUP
        fetched = None if upcoming == types.none else emit_address(context, builder, upcoming, *values[5:])
        sums = emit_products(builder, zeros, lines, stride, right, values[4], fetched)
        return context.make_tuple(builder, result, sums)

    index = types.intp
    return result(scalars, types.UniTuple(index, 3), vectors, index, index, upcoming, index), codegen
