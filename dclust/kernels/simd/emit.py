"""Numba's type for a vector, and the pieces of LLVM code that intrinsics are made of."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from dclust.kernels.simd.vectors import VECTOR_BYTES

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


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def emit_load(builder: Any, address: Any, lanes: int, count: Any = None) -> Any:
    """Emit the load of a vector. From lane `count` on, if it is given, lanes are zero and nothing is read."""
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


def emit_prefetch(builder: Any, address: Any) -> None:
    arguments = [builder.bitcast(address, cgutils.voidptr_t), INT32(0), INT32(2), INT32(1)]
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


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


def emit_operands(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, VectorType)
        else emit_splat(builder, context.cast(builder, value, kind, vector.element), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def lanewise(emit: Callable[..., Any], *operands: Any, compares: bool = False) -> Any:
    """Return the signature and code of an operation on vectors of one type, and scalars."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    if len(vectors) != 1:
        return None
    (vector,) = vectors

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *emit_operands(context, builder, vector, signature.args, values))

    return (VectorType(types.boolean, vector.lanes) if compares else vector)(*operands), codegen


def emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)
