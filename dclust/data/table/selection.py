"""`select`, `iselect` and `where`: which positions and which rows are in use."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from math import prod
from typing import Any

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.longitudes import TURN, is_longitude, on_arc, range_positions
from dclust.data.chunks.picks import Pick, as_pick
from dclust.data.table.spec import Condition, InputSpec, Range
from dclust.errors import InputError, listed, warn

# Coordinates made by repeated addition miss their round values by about this share.
_ROUNDING = 1e-12
# Text of up to this many values is searched, at opening, for the names that a condition lists.
_SEARCHED_TEXT = 2**18


def select(
    spec: InputSpec, sizes: Mapping[str, int], coords: Mapping[str, Field], masks: Mapping[str, Field]
) -> dict[str, Pick]:
    """The positions in use along each selected dimension. `masks` are the arrays of `mask_names`."""
    picks = {}
    for key, selectors in (("select", spec.select), ("iselect", spec.iselect)):
        for name, selector in selectors.items():
            dim, setting = dimension(name, list(sizes), key), f"{key}.{name}"
            if dim in picks:
                raise InputError(f"{dim} is in both select and iselect; keep one.")
            has_booleans = key == "select" and dim in coords and coords[dim].kind == "bool"
            if key == "iselect" and name in masks:
                pick = _by_mask(_flags(masks[name]), sizes[dim], f"{setting}: {selector}")
            elif (
                bool in map(type, selector if isinstance(selector, list) else [selector]) and not has_booleans
            ):
                pick = _by_mask(selector, sizes[dim], setting)
            elif key == "iselect":
                pick = _by_position(selector, sizes[dim], setting)
            elif dim in coords:
                by = _by_longitude if coords[dim].is_numeric and is_longitude(coords[dim]) else _by_coordinate
                pick = as_pick(by(selector, coords[dim].values(times=True), setting))
            else:
                raise InputError(f"{setting}: {dim} has no coordinate. Use iselect, which goes by position.")
            if not len(pick):
                extent = (
                    span(coords[dim]) if key == "select" and dim in coords else f"{sizes[dim]:,} positions"
                )
                raise InputError(f"{setting} selects nothing: {dim} has {extent}.")
            if not isinstance(pick, range) and len(np.unique(pick)) < len(pick):
                raise InputError(f"{setting} lists a position more than once.")
            picks[dim] = pick
    return picks


def mask_names(spec: InputSpec) -> dict[str, str]:
    """The boolean arrays that `iselect` names, by their keys."""
    return {name: selector for name, selector in spec.iselect.items() if isinstance(selector, str)}


def single_positions(spec: InputSpec, dims: list[str]) -> set[str]:
    """The dimensions that are selected by one bare value."""
    selectors = [item for item in (spec.select | spec.iselect).items() if item[0] not in mask_names(spec)]
    return {dimension(name, dims, "select") for name, one in selectors if not isinstance(one, Range | list)}


def dimension(name: int | str, dims: list[str], key: str) -> str:
    """A dimension, given by its name or by the number of its axis."""
    if name in dims:
        return str(name)
    if re.fullmatch(r"-?\d+", str(name)) and -len(dims) <= int(name) < len(dims):
        return dims[int(name)]
    raise InputError(f"{key}: there is no dimension {name!r}. The dimensions are: {listed(dims)}.")


def labels(values: np.ndarray) -> list[str]:
    """A coordinate's values as short text."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, unit="auto").tolist()
    return values.astype(str).tolist()


def span(coordinate: Field) -> str:
    values = coordinate.values(times=True).ravel()
    if len(values) <= 6:
        return listed(labels(values))
    return "{} to {}".format(*labels(values[[0, -1]]))


def _flags(mask: Field) -> list[Any]:
    """xarray may store booleans as bytes, with an attribute that says so."""
    values = mask.values()
    return (values.astype(bool) if mask.attrs.get("dtype") == "bool" else values).tolist()


def _by_mask(mask: Any, size: int, setting: str) -> Pick:
    if not isinstance(mask, list) or len(mask) != size or set(map(type, mask)) != {bool}:
        raise InputError(f"{setting} must be true or false for each of the {size:,} positions, to be a mask.")
    return as_pick(np.flatnonzero(mask))


def _by_longitude(selector: Any, values: np.ndarray, setting: str) -> np.ndarray:
    """As `_by_coordinate`, with the longitudes given in either convention."""
    if np.nanmax(values) - np.nanmin(values) > 1.1 * TURN:  # not degrees, whatever their name
        return _by_coordinate(selector, values, setting)
    if isinstance(selector, Range):
        ends: Any = selector.start, selector.stop
        if selector.last is None and str not in map(type, ends):
            return range_positions(values, *ends)[:: selector.step]
        return _by_coordinate(selector, values, setting)
    stored: list[Any] = []
    for wanted in selector if isinstance(selector, list) else [selector]:
        is_absent = not _between(values, wanted, wanted, setting).any()
        stored += (values[on_arc(values, wanted, wanted)][:1].tolist() if is_absent else []) or [wanted]
    return _by_coordinate(stored, values, setting)


def _by_position(selector: Any, size: int, setting: str) -> Pick:
    is_range = isinstance(selector, Range)
    numbers = [selector.start, selector.stop, selector.last] if is_range else np.ravel(selector).tolist()
    if not all(number is None or isinstance(number, int) for number in numbers):
        raise InputError(f"{setting} takes whole numbers. Use select to go by coordinate.")
    if is_range:
        start = selector.start if selector.last is None else max(0, size - selector.last)
        chosen = range(size)[start : selector.stop : selector.step]
        return chosen if chosen.step == 1 else np.array(chosen, np.int64)
    if outside := [number for number in numbers if not -size <= number < size]:
        raise InputError(f"{setting}: position {outside[0]} is outside 0 to {size - 1}.")
    return as_pick(np.array(numbers, np.int64) % size)


def _by_coordinate(selector: Any, values: np.ndarray, setting: str) -> np.ndarray:
    if isinstance(selector, Range):
        if selector.last is not None:
            return np.flatnonzero(_newest(values, selector.last, setting))[:: selector.step]
        low, high = selector.start, selector.stop
        if _is_text(values):
            # Names have no order but that of storage: by spelling, B10 would lie between B1 and B2.
            first = 0 if low is None else _by_coordinate(low, values, setting)[0]
            last = len(values) - 1 if high is None else _by_coordinate(high, values, setting)[-1]
            return np.arange(min(first, last), max(first, last) + 1, selector.step)
        inside = _between(values, low, high, setting)
        if not inside.any() and low is not None and high is not None:
            inside = _between(values, high, low, setting)
        return np.flatnonzero(inside)[:: selector.step]
    found = [np.empty(0, np.int64)]
    for wanted in selector if isinstance(selector, list) else [selector]:
        found.append(np.flatnonzero(_between(values, wanted, wanted, setting)))
        if not len(found[-1]):
            raise InputError(f"{setting}: {wanted!r} is not among {listed(labels(values))}.")
    return np.concatenate(found)


def _is_dates(values: np.ndarray) -> bool:
    return values.dtype.kind == "M" or bool(values.size and hasattr(values.flat[0], "calendar"))


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OU" and not _is_dates(values)


def _between(values: np.ndarray, low: Any, high: Any, setting: str) -> np.ndarray:
    """Both ends are included. A date includes all that it names, so "2020-01" is a month."""
    try:
        if _is_dates(values):
            return _between_dates(values, *(None if end is None else str(end) for end in (low, high)))
        inside = np.ones(values.shape, bool)
        for end, sign, compare in ((low, -1, np.greater_equal), (high, 1, np.less_equal)):
            if end is not None and values.dtype.kind == "m":
                inside &= compare(values, _duration(end))
            elif end is not None and values.dtype.kind == "f":
                inside &= compare(values, end + sign * abs(end) * _ROUNDING)
            elif end is not None:
                inside &= compare(values, str(end) if _is_text(values) else end)
        return inside
    except (TypeError, ValueError, KeyError):
        given = " and ".join(dict.fromkeys(repr(end) for end in (low, high) if end is not None))
        example = labels(values.ravel()[:1])[0]
        raise InputError(f"{setting}: {given} cannot be compared with values such as {example}.") from None


def _between_dates(values: np.ndarray, low: str | None, high: str | None) -> np.ndarray:
    import pandas as pd
    import xarray

    dates = values.ravel()
    known = np.flatnonzero(pd.notna(dates))
    order = known[np.argsort(dates[known], kind="stable")]
    index = pd.DatetimeIndex(dates[order]) if dates.dtype.kind == "M" else xarray.CFTimeIndex(dates[order])
    inside = np.zeros(len(dates), bool)
    inside[order[index.slice_indexer(low, high)]] = True
    return inside.reshape(values.shape)


def _duration(text: Any) -> Any:
    import pandas as pd

    if not isinstance(text, str) or not re.search("[A-Za-z]", text):
        raise ValueError("a duration needs a unit")
    return pd.Timedelta(re.sub(r"(?<=\d)d\b", "D", text)).to_pytimedelta()


def _newest(values: np.ndarray, last: Any, setting: str) -> np.ndarray:
    """The far end is left out, so that "30D" of daily values is thirty of them."""
    timed = _is_dates(values) or values.dtype.kind == "m"
    try:
        length = _duration(last) if timed else last
        return values > np.nanmax(values) - (np.timedelta64(length) if values.dtype.kind in "mM" else length)
    except (TypeError, ValueError):
        wanted = (
            'a duration in days or less, such as "30D" or "6h"' if timed else "a number, as the coordinate is"
        )
        raise InputError(f"{setting}: last is {last!r}, but must be {wanted}.") from None


def checked(condition: Condition, field: Field) -> Condition:
    """The condition, once the names in it are found in the array. Ordered categories compare by order."""
    setting, names = f"where.{field.name}", field.categories
    if names is None and field.kind == "text" and condition.among and prod(field.shape) <= _SEARCHED_TEXT:
        names = np.array(list(dict.fromkeys(map(str, field.values().flat))), object)
    if names is None:
        return condition
    is_ordered = bool(field.attrs.get("ordered")) and _is_text(names)
    ends = [end for end in (condition.min, condition.max) if is_ordered and end is not None]
    for wanted in [*(condition.among or ()), *ends]:
        if not _between(names, wanted, wanted, setting).any():
            _report_unknown(wanted, labels(names), field)
    if not ends:
        return condition
    order = labels(names)
    first = 0 if condition.min is None else order.index(str(condition.min))
    last = len(order) if condition.max is None else order.index(str(condition.max))
    among = [name for name in order[first : last + 1] if name in map(str, condition.among or order)]
    return condition.model_copy(update={"min": None, "max": None, "among": among})


def _report_unknown(wanted: Any, names: list[str], field: Field) -> None:
    """Categories list all that can occur. Plain text may just lack a name today, unless it looks misspelt."""
    text, by_case = str(wanted).casefold(), {name.casefold(): name for name in names}
    near = [by_case[name] for name in get_close_matches(text, by_case, 1)]
    hint = f"Did you mean {near[0]!r}?" if near else f"It holds: {listed(names)}."
    message = f"where: {field.name} has no {wanted!r}. {hint}"
    if field.categories is not None or (near and re.findall(r"\d", near[0]) == re.findall(r"\d", text)):
        raise InputError(message)
    warn(message)


def satisfies(values: np.ndarray, condition: Condition, name: str, turns: bool = False) -> np.ndarray:
    """Which values meet a condition. Missing ones never do. `turns` says that they are longitudes."""
    low, high = condition.min, condition.max
    passed = _between(values, low, high, f"where.{name}")
    if turns and isinstance(low, int | float) and isinstance(high, int | float):
        passed |= on_arc(values, low, high) & (np.abs(values) <= TURN)
    if values.dtype.kind in "OU" and not _is_dates(values) and (low, high) != (None, None):
        passed &= values != ""
    if condition.among is None:
        return passed
    matches = np.zeros(values.shape, bool)
    for wanted in condition.among:
        matches |= _between(values, wanted, wanted, f"where.{name}")
    return passed & matches
