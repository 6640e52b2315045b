"""The exponential of a vector, for which LLVM would call the scalar function lane by lane."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from dclust.kernels.simd.emit import emit_math, emit_maximum, emit_minimum, lanewise


def _emit_exp(builder: Any, value: Any) -> Any:
    """Emit 2 ** n times Taylor's series for the rest of the argument, which is within log(2) / 2 of zero."""
    kind = value.type
    is_single = kind.element == ir.FloatType()
    width, fraction_bits, bias, degree = (32, 23, 127, 7) if is_single else (64, 52, 1023, 13)
    integers = ir.VectorType(ir.IntType(width), kind.count)

    def constant(number: float) -> Any:
        return kind([number] * kind.count)

    def times_plus(left: Any, right: Any, addend: Any) -> Any:
        return emit_math(builder, "fmuladd", left, right, addend)

    low, high = constant((2 - bias) * math.log(2)), constant(bias * math.log(2))
    rest = emit_minimum(builder, high, emit_maximum(builder, low, value))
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
    """Return each lane's exponential, within two units in the last place.

    It gives 0 in place of subnormals, and stops short of infinity.
    """
    return lanewise(_emit_exp, value)
