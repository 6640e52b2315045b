"""CF's flags: the names that `flag_masks`, `flag_values` and `flag_meanings` give to bits and values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.key_errors import unknown
from dclust.errors import InputError

_WIDTHS = (8, 16, 32, 64)
_BITS_OF_A_FLOAT = 53


class Flag(NamedTuple):
    """A flag is set where the bits of `mask` equal `value`; or, without a value, where any of them is 1."""

    mask: int
    value: int | None = None

    def is_set(self, bits: np.ndarray) -> np.ndarray:
        """Tell where the flag is set in unsigned integers."""
        masked = bits & bits.dtype.type(self.mask)
        return masked != 0 if self.value is None else masked == self.value


@dataclass(frozen=True)
class FlagTest:
    """The `set` and `clear` of one condition."""

    name: str
    wanted: tuple[tuple[Flag, bool], ...]
    missing: tuple[Any, ...]  # stored values; the array is read as it is, since floats would lose bits

    def passed(self, values: np.ndarray) -> np.ndarray:
        """Tell where every flag is as it is wanted. A missing value never passes."""
        passed = np.ones(values.shape, bool)
        if values.dtype.kind == "f":
            passed = np.abs(values) <= 2.0**_BITS_OF_A_FLOAT
            known = np.where(passed, values, 0)
            if (broken := (values := known.astype(np.int64)) != known).any():
                raise InputError(
                    f"where.{self.name}: flags are whole numbers, but it holds {known[broken][0]}."
                )
        else:
            for value in self.missing:
                passed &= values != value
        bits = values.astype(f"u{values.itemsize}", copy=False)
        for flag, is_wanted in self.wanted:
            passed &= flag.is_set(bits) == is_wanted
        return passed


def as_bits(field: Field) -> Field:
    """Return the field as `FlagTest` reads it. A valid range would make floats of it, which hold 53 bits."""
    return replace(field.exact(), valid=field.valid if field.array.dtype.itemsize < 8 else None)


def flag_names(field: Field) -> list[str]:
    """Return the words of an array's `flag_meanings`."""
    meanings = field.attrs.get("flag_meanings", "")
    return meanings.split() if isinstance(meanings, str) else list(map(str, np.ravel(meanings)))


def flag_test(field: Field, set_flags: Sequence[int | str], clear_flags: Sequence[int | str]) -> FlagTest:
    """Look up flags by name or by bit number, where 0 is the lowest bit."""
    setting = f"where.{field.name}"
    if not field.is_numeric or (field.attrs.get("scale_factor", 1), field.attrs.get("add_offset", 0)) != (
        1,
        0,
    ):
        kind = "scaled numbers" if field.is_numeric else field.kind
        raise InputError(f"{setting}: set and clear need whole numbers, but it holds {kind}.")
    on, off = ({name: _flag(field, name, setting) for name in names} for names in (set_flags, clear_flags))
    for name in (name for name, flag in on.items() if flag in off.values()):
        raise InputError(f"{setting}: {name!r} cannot be both set and clear.")
    for (name, one), (other_name, other) in combinations(on.items(), 2):
        if one.mask == other.mask and one.value != other.value:
            raise InputError(
                f"{setting}: set needs all of its flags, but {name!r} and {other_name!r} exclude each other. "
                "To keep either, list the other flags of their kind in clear."
            )
    wanted = (*((flag, True) for flag in on.values()), *((flag, False) for flag in off.values()))
    return FlagTest(field.name, wanted, tuple(field.attrs.get("missing_value", ())))


def _flag(field: Field, name: int | str, setting: str) -> Flag:
    dtype = field.array.dtype
    if isinstance(name, int):
        n_bits = _BITS_OF_A_FLOAT if dtype.kind == "f" else 8 * dtype.itemsize
        if not 0 <= name < n_bits:
            raise InputError(f"{setting}: there is no bit {name}. Those of {dtype} are 0 to {n_bits - 1}.")
        return Flag(1 << name)
    names = flag_names(field)
    if not names:
        raise InputError(f"{setting}: it has no flag_meanings, so give {name!r} as the number of its bit.")
    if name not in names:
        by_case = {each.lower(): each for each in names}
        known = [by_case[name.lower()]] if name.lower() in by_case else names
        raise InputError(f"{setting}: {unknown('flag', name, known)}")
    if names.count(name) > 1:
        raise InputError(f"{setting}: several flags are called {name!r}. Give the number of the bit.")
    masks, values = (_numbers(field.attrs.get(key, ())) for key in ("flag_masks", "flag_values"))
    if not (masks or values) or {len(masks), len(values)} - {0, len(names)}:
        raise InputError(
            f"{setting}: it has {len(names)} flag_meanings, but {len(masks)} flag_masks and {len(values)} "
            "flag_values. Give the numbers of the bits, or list the values with in."
        )
    # A negative number stands for its bits. Floats have lost their width, so the least that serves is taken.
    needed = max((2 * ~number + 1 if number < 0 else number).bit_length() for number in masks + values)
    width = 8 * dtype.itemsize if dtype.kind != "f" else min((w for w in _WIDTHS if w >= needed), default=0)
    if needed > width:
        raise InputError(f"{setting}: its flags need {needed} bits, which is more than {dtype} holds.")
    is_plain_float = dtype.kind == "f" and min(masks + values) >= 0
    at, every = names.index(name), 2 ** (_WIDTHS[-1] if is_plain_float else width) - 1
    return Flag(masks[at] & every if masks else every, values[at] & every if values else None)


def _numbers(attribute: Any) -> list[int]:
    """Read a list of whole numbers, which some writers give as text, such as "1b, 2b"."""
    if isinstance(attribute, str):
        words = re.findall(r"0[xX][\da-fA-F]+|-?\d+", attribute)
        return [int(word, 16 if "x" in word.lower() else 10) for word in words]
    return [int(number) for number in np.ravel(np.array(attribute, object))]
