"""From the text of an expression to a tree. Python's parser reads the text, and nothing ever runs it."""

import ast
import re
import sys
from functools import reduce
from keyword import iskeyword
from math import nan, pi
from typing import NamedTuple, TypeAlias

from dclust.data.key_errors import unknown
from dclust.data.table.derived.operations import FUNCTIONS
from dclust.errors import InputError

MAX_CHARACTERS, MAX_DEPTH = 4000, 100

_CONSTANTS = {"pi": pi, "nan": nan}
_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Invert: "~",
    ast.Pow: "**",
    ast.USub: "negative",
}
_BACKTICKS = re.compile("`([^`]+)`")
# Python would change the spelling of some letters beyond ASCII, such as the micro sign.
_NAMES_TO_QUOTE = re.compile(rf"{_BACKTICKS.pattern}|\b(?![\da-zA-Z_]+\b)\w+")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep. Give some of its parts names of their own."


class Call(NamedTuple):
    operation: str  # a key of `OPERATIONS`
    arguments: tuple["Tree", ...]


Tree: TypeAlias = Call | float | str  # text is the name of an array


def parse(text: str, setting: str) -> Tree:
    """Return the tree of an expression, or raise an `InputError` that begins with `setting`."""
    try:
        return _tree(_syntax(text), 0)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None


def names_in(tree: Tree) -> list[str]:
    """Return the names of the arrays in a tree, each once."""
    if isinstance(tree, Call):
        return list(dict.fromkeys(name for argument in tree.arguments for name in names_in(argument)))
    return [tree] if isinstance(tree, str) else []


def spelled(name: str) -> str:
    """Return an array's name as it is written in an expression."""
    return name if name.isidentifier() and not (iskeyword(name) or name in _CONSTANTS) else f"`{name}`"


def _syntax(text: str) -> ast.expr:
    """Parse the text, with the names in backticks as strings. It may hold no strings of its own."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    if odd := re.search(r"[^\w\s.,()<>=!&|~+*/%-]", _BACKTICKS.sub("", text)):
        hint = "A power is written **." if odd[0] == "^" else "An unusual name goes between two backticks."
        raise InputError(f"{odd[0]!r} has no meaning in an expression. {hint}")
    quoted = _NAMES_TO_QUOTE.sub(lambda name: f"({name[1] or name[0]!a})", text)
    try:
        return ast.parse(re.sub(r"[^\S ]", " ", quoted).strip(), mode="eval").body
    except SyntaxError as error:
        raise InputError(
            f"{text!r:.80} is not an expression ({error.msg:.80}). "
            "A name that is not made of letters, digits and _ goes in backticks."
        ) from None
    except (RecursionError, MemoryError):  # how the parser reports depth
        raise InputError(_TOO_DEEP) from None


def _tree(node: ast.expr, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)

    def call(operation: str, *arguments: ast.expr) -> Tree:
        return Call(operation, tuple(_tree(argument, depth + 1) for argument in arguments))

    def joined(operation: str, trees: list[Tree]) -> Tree:
        return reduce(lambda left, right: Call(operation, (left, right)), trees)

    match node:
        case ast.Constant(str(name)):
            return name
        case ast.Constant(int(number) | float(number)):
            if number > sys.float_info.max:
                raise InputError("it holds a number that is too large.")
            return float(number)
        case ast.Name(name):
            return _CONSTANTS.get(name, name)
        case ast.Attribute(ast.Name(name) | ast.Constant(str(name)), part):
            return f"{name}.{part}"
        case ast.UnaryOp(ast.UAdd(), operand):
            return _tree(operand, depth + 1)
        case ast.UnaryOp(sign, operand):
            return call(_SIGNS[type(sign)], operand)
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            return call(_SIGNS[type(sign)], left, right)
        case ast.BoolOp(sign, operands):
            return joined(_SIGNS[type(sign)], [_tree(each, depth + len(operands)) for each in operands])
        case ast.Compare(first, signs, others) if {*map(type, signs)} <= _SIGNS.keys():
            # A middle operand is used twice, so nested chains would double in size at each level.
            cost = 1 if len(signs) == 1 else MAX_DEPTH // 4 + len(signs)
            sides = [_tree(side, depth + cost) for side in (first, *others)]
            tests = [Call(_SIGNS[type(sign)], tuple(sides[at : at + 2])) for at, sign in enumerate(signs)]
            return joined("and", [*tests])
        case ast.Call(ast.Name(name), arguments, []):
            if name not in FUNCTIONS:
                raise InputError(unknown("function", name, FUNCTIONS))
            if len(arguments) != (wanted := FUNCTIONS[name].n_arguments):
                raise InputError(f"the number of arguments to {name} must be {wanted}, not {len(arguments)}.")
            return call(name, *arguments)
    raise InputError(
        "an expression holds only arrays, numbers, arithmetic, comparisons, and calls of functions "
        "by their bare names, as in where(depth > 0, log(depth), 0)."
    )
