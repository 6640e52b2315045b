"""What an expression can do. NaN stands for a missing value, and a condition is 1 or 0."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    function: Callable[..., Any]
    n_arguments: int
    gives_condition: bool = False


def _unless_missing(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function that would turn a missing operand into a number, such as `<` or a power of 0."""
    result = np.asarray(function(*operands))
    result = result.astype(np.float32) if result.dtype == bool else result
    for operand in operands:
        if (missing := np.isnan(operand)).any():
            np.copyto(result, np.nan, where=missing)
    return result


def _choose(condition: Any, chosen: Any, other: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, chosen, other))


def _not(condition: Any) -> Any:
    return _unless_missing(np.logical_not, condition)


def _and(left: Any, right: Any) -> Any:
    """False if either is, even when the other is missing."""
    return np.where((left == 0) | (right == 0), 0, _unless_missing(np.logical_and, left, right))


def _or(left: Any, right: Any) -> Any:
    return _not(_and(_not(left), _not(right)))


def _is_missing(values: Any) -> Any:
    return np.isnan(values).astype(np.float32)


_OF_ONE = "abs sqrt exp log log1p log2 log10 sin cos tan arcsin arccos arctan tanh radians degrees floor ceil"
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

FUNCTIONS = {
    **{name: Operation(getattr(np, name), 1) for name in _OF_ONE.split()},
    **{name: Operation(getattr(np, name), 2) for name in ("minimum", "maximum", "hypot", "arctan2")},
    "round": Operation(np.rint, 1),
    "clip": Operation(np.clip, 3),
    "where": Operation(_choose, 3),
    "isnan": Operation(_is_missing, 1, True),
}
# For these operands, infinity gives infinity or NaN, so it need not be made missing beforehand.
KEEPS_INFINITY = {"+": (0, 1), "-": (0, 1), "*": (0, 1), "/": (0,), "negative": (0,), "abs": (0,)}
OPERATIONS = {
    **FUNCTIONS,
    **{sign: Operation(partial(_unless_missing, test), 2, True) for sign, test in _COMPARISONS.items()},
    "+": Operation(np.add, 2),
    "-": Operation(np.subtract, 2),
    "*": Operation(np.multiply, 2),
    "/": Operation(np.divide, 2),
    "//": Operation(np.floor_divide, 2),
    "%": Operation(np.mod, 2),
    "**": Operation(partial(_unless_missing, pow), 2),
    "negative": Operation(np.negative, 1),
    **dict.fromkeys(("and", "&"), Operation(_and, 2, True)),
    **dict.fromkeys(("or", "|"), Operation(_or, 2, True)),
    **dict.fromkeys(("not", "~"), Operation(_not, 1, True)),
}
