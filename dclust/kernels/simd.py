"""Portable SIMD values for Numba. LLVM lowers them to AVX-512, AVX2 or NEON.

A vector fills `VECTOR_BYTES`, which is several registers. Arithmetic and comparisons work lane by lane,
and a scalar operand is spread over the lanes. Offsets count elements from the start of a C-contiguous
array of any dimension, and nothing checks them. These functions can only be called from kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Vector = Any  # in the annotations of kernels


def _cpu_features() -> set[str]:
    listed = (
        config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    )
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


CPU_FEATURES = _cpu_features()
REGISTER_BYTES = 64 if "avx512f" in CPU_FEATURES else 32 if "avx" in CPU_FEATURES else 16
VECTOR_BYTES = max(64, 2 * REGISTER_BYTES)

INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, element: types.Type, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"{element}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def vector_for(element: types.Type) -> VectorType:
    return VectorType(element, VECTOR_BYTES * 8 // element.bitwidth)


# Pieces of LLVM code, for the intrinsics here and in the tiles.


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def emit_load(builder: Any, address: Any, lanes: int, count: Any = None) -> Any:
    """With a count, the lanes from there on are zero and their memory is not touched."""
    kind = ir.VectorType(address.type.pointee, lanes)
    pointer = builder.bitcast(address, kind.as_pointer())
    if count is None:
        return builder.load(pointer, align=1)
    arguments = [pointer, INT32(1), _emit_first_lanes(builder, count, lanes), kind(None)]
    return emit_call(builder, f"llvm.masked.load.{_suffix(kind)}.p0", kind, arguments)


def emit_store(builder: Any, address: Any, value: Any, count: Any = None) -> None:
    pointer = builder.bitcast(address, value.type.as_pointer())
    if count is None:
        builder.store(value, pointer, align=1)
        return
    arguments = [value, pointer, INT32(1), _emit_first_lanes(builder, count, value.type.count)]
    emit_call(builder, f"llvm.masked.store.{_suffix(value.type)}.p0", ir.VoidType(), arguments)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, single, single, [0] * lanes)


def emit_call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def emit_math(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    return emit_call(builder, f"llvm.{name}.{_suffix(kind)}", kind, list(arguments))


def emit_convert(builder: Any, value: Any, element: Any) -> Any:
    source, kind = value.type.element, ir.VectorType(element, value.type.count)
    if source == element:
        return value
    if isinstance(source, ir.IntType) and isinstance(element, ir.IntType):
        return builder.trunc(value, kind) if element.width < source.width else builder.sext(value, kind)
    if isinstance(source, ir.IntType):
        return builder.sitofp(value, kind)
    if isinstance(element, ir.IntType):
        return builder.fptosi(value, kind)
    return builder.fpext(value, kind) if element == ir.DoubleType() else builder.fptrunc(value, kind)


def _emit_first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, emit_splat(builder, builder.trunc(count, INT32), lanes))


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _emit_operands(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, VectorType)
        else emit_splat(builder, context.cast(builder, value, kind, vector.element), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _lanewise(emit: Callable[..., Any], *operands: Any, compares: bool = False) -> Any:
    """The signature and code of an operation on vectors of one type, and scalars."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    if len(vectors) != 1:
        return None
    (vector,) = vectors

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_emit_operands(context, builder, vector, signature.args, values))

    return (VectorType(types.boolean, vector.lanes) if compares else vector)(*operands), codegen


# Memory


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """The lanes in a vector of this array's dtype: a constant."""
    count = vector_for(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def splat(_: Any, array: Any, scalar: Any) -> Any:
    """A vector of the array's dtype with one value in every lane."""
    vector = vector_for(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_operands(context, builder, vector, signature.args[1:], values[1:])[0]

    return vector(array, scalar), codegen


@intrinsic
def zero_line(_: Any) -> Any:
    """Eight float64 zeros, one cache line: a shorter vector, for work along a single row."""
    return VectorType(types.float64, 8)(), lambda *_: ir.VectorType(ir.DoubleType(), 8)(None)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring a cache line in. The offset may lie outside the array."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(emit_address(context, builder, array, *values), cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, INT32(0), INT32(2), INT32(1)])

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
        return _lanewise(emit, left, right, compares=compares)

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


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return _lanewise(lambda builder, *values: emit_math(builder, "fmuladd", *values), left, right, addend)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """Gives `right` where either is NaN, as does `maximum`."""
    return _lanewise(_emit_minimum, left, right)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(_emit_maximum, left, right)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, operand: emit_math(builder, "sqrt", operand), value)


@intrinsic
def rint(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, operand: emit_math(builder, "rint", operand), value)


def _emit_exp(builder: Any, value: Any) -> Any:
    """2 ** n times Taylor's series for what is left of the argument, which is within log(2) / 2 of zero."""
    kind = value.type
    is_single = kind.element == ir.FloatType()
    width, fraction_bits, bias, degree = (32, 23, 127, 7) if is_single else (64, 52, 1023, 13)
    integers = ir.VectorType(ir.IntType(width), kind.count)

    def constant(number: float) -> Any:
        return kind([number] * kind.count)

    def times_plus(left: Any, right: Any, addend: Any) -> Any:
        return emit_math(builder, "fmuladd", left, right, addend)

    low, high = constant((2 - bias) * math.log(2)), constant(bias * math.log(2))
    rest = _emit_minimum(builder, high, _emit_maximum(builder, low, value))
    # Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    rounder = constant(1.5 * 2.0**fraction_bits + bias)
    biased = times_plus(rest, constant(1 / math.log(2)), rounder)
    exponent = builder.fsub(biased, rounder)
    for part_of_log_two in (0.693359375, -2.1219444005469058e-4):
        rest = times_plus(exponent, constant(-part_of_log_two), rest)
    series = constant(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = times_plus(series, rest, constant(1 / math.factorial(power)))
    power_of_two = builder.shl(builder.bitcast(biased, integers), integers([fraction_bits] * kind.count))
    result = builder.fmul(series, builder.bitcast(power_of_two, kind))
    return builder.select(builder.fcmp_ordered("<", value, low), constant(0), result)


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """Within two units in the last place. It gives 0 in place of subnormals, and stops short of infinity."""
    return _lanewise(_emit_exp, value)


@intrinsic
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    """At least one of the two choices is a vector."""
    vector = then if isinstance(then, VectorType) else otherwise

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_emit_operands(context, builder, vector, signature.args[1:], values[1:])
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
    return _across(value, _emit_minimum)


@intrinsic
def largest(_: Any, value: Any) -> Any:
    return _across(value, _emit_maximum)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A comparison as an integer, with bit i set where lane i is true."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The number of the lowest set bit. `value &= value - 1` then clears it."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])
