"""Portable SIMD values for Numba. LLVM lowers them to AVX-512, AVX2 or NEON.

A vector fills `VECTOR_BYTES`, which is several registers. Arithmetic and comparisons work lane by lane,
and a scalar operand is spread over the lanes. Offsets count elements from the start of a C-contiguous
array of any dimension, and nothing checks them. These functions can only be called from kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from dclust.kernels.simd.emit import (
    INT32,
    VectorType,
    emit_address,
    emit_convert,
    emit_load,
    emit_math,
    emit_maximum,
    emit_minimum,
    emit_operands,
    emit_prefetch,
    emit_shuffle,
    emit_store,
    lanewise,
    vector_for,
)

Vector = Any  # in the annotations of kernels


# Memory


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """Return the number of lanes in a vector of this array's dtype, as a constant."""
    count = vector_for(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def splat(_: Any, array: Any, scalar: Any) -> Any:
    """Return a vector of the array's dtype with one value in every lane."""
    vector = vector_for(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_operands(context, builder, vector, signature.args[1:], values[1:])[0]

    return vector(array, scalar), codegen


@intrinsic
def zero_line(_: Any) -> Any:
    """Return eight float64 zeros, one cache line: a shorter vector, for work along a single row."""
    return VectorType(types.float64, 8)(), lambda *_: ir.VectorType(ir.DoubleType(), 8)(None)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring a cache line in. The offset may lie outside the array."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, emit_address(context, builder, array, *values))

    return types.void(array, types.intp), codegen


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    vector = vector_for(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(builder, emit_address(context, builder, array, *values), vector.lanes)

    return vector(array, types.intp), codegen


@intrinsic
def load_like(_: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load and convert to the type of the vector `like`: the first `count` lanes, or all if it is None."""
    whole = count == types.none

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = emit_address(context, builder, array, *values[1:3])
        loaded = emit_load(builder, address, like.lanes, None if whole else values[3])
        return emit_convert(builder, loaded, values[0].type.element)

    return like(like, array, types.intp, count if whole else types.intp), codegen


def _store(array: Any, value: Any, *count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = emit_address(context, builder, array, *values[:2])
        emit_store(builder, address, emit_convert(builder, values[2], address.type.pointee), *values[3:])

    return types.void(array, types.intp, value, *count), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Convert to the array's dtype and store."""
    return _store(array, value)


@intrinsic
def store_first(_: Any, array: Any, offset: Any, value: Any, count: Any) -> Any:
    return _store(array, value, types.intp)


# Lane by lane


def _define_operator(functions: list[Any], emit: Callable[..., Any], compares: bool = False) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return lanewise(emit, left, right, compares=compares)

    # Numba requires the two signatures to be alike, annotations included.
    def choose(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply(left, right)
        return None

    for function in functions:
        overload(function, jit_options={"forceinline": True})(choose)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_define_operator([operator.add, operator.iadd], ir.IRBuilder.fadd)
_define_operator([operator.sub, operator.isub], ir.IRBuilder.fsub)
_define_operator([operator.mul, operator.imul], ir.IRBuilder.fmul)
_define_operator([operator.truediv, operator.itruediv], ir.IRBuilder.fdiv)
_define_operator([operator.and_, operator.iand], ir.IRBuilder.and_)
_define_operator([operator.or_, operator.ior], ir.IRBuilder.or_)
_define_operator([operator.lt], _comparison("<"), compares=True)
_define_operator([operator.le], _comparison("<="), compares=True)
_define_operator([operator.gt], _comparison(">"), compares=True)
_define_operator([operator.ge], _comparison(">="), compares=True)
_define_operator([operator.eq], _comparison("=="), compares=True)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return lanewise(lambda builder, *values: emit_math(builder, "fmuladd", *values), left, right, addend)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """Return the lesser value in each lane, or `right` where either is NaN, as `maximum` does too."""
    return lanewise(emit_minimum, left, right)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return lanewise(emit_maximum, left, right)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return lanewise(lambda builder, operand: emit_math(builder, "sqrt", operand), value)


@intrinsic
def rint(_: Any, value: Any) -> Any:
    return lanewise(lambda builder, operand: emit_math(builder, "rint", operand), value)


@intrinsic
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane between two values, at least one of which is a vector."""
    vector = then if isinstance(then, VectorType) else otherwise

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *emit_operands(context, builder, vector, signature.args[1:], values[1:])
        )

    return vector(mask, then, otherwise), codegen


# Across lanes


def _across(vector: VectorType, emit: Callable[..., Any]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            halves = [emit_shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half)]
            value = emit(builder, *halves)
        return builder.extract_element(value, INT32(0))

    return vector.element(vector), codegen


@intrinsic
def total(_: Any, value: Any) -> Any:
    return _across(value, ir.IRBuilder.fadd)


@intrinsic
def smallest(_: Any, value: Any) -> Any:
    return _across(value, emit_minimum)


@intrinsic
def largest(_: Any, value: Any) -> Any:
    return _across(value, emit_maximum)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Return a comparison as an integer, with bit i set where lane i is true."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """Return the number of the lowest set bit. `value &= value - 1` then clears it."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])
