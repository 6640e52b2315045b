"""`select`, `iselect`, `where` and `unlabelled`: which positions, rows and known labels are in use."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dclust.data.catalogue.date_parts import CYCLES, SEASONS, date_part, is_dates
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.flags import FlagTest, flag_test
from dclust.data.catalogue.longitudes import TURN, in_convention_of, is_longitude, on_arc, range_positions
from dclust.data.chunks.picks import Pick, as_pick
from dclust.data.table.spec import Condition, InputSpec, Range
from dclust.engine.block import MISSING
from dclust.errors import InputError, listed, warn

# Coordinates made by repeated addition miss their round values by about this share.
_ROUNDING = 1e-12
# Text of up to this many values is searched, at opening, for the names that a condition lists.
_SEARCHED_TEXT = 2**18


def select(
    spec: InputSpec, sizes: Mapping[str, int], coords: Mapping[str, Field], masks: Mapping[str, Field]
) -> dict[str, Pick]:
    """Return the positions in use along each selected dimension. `masks` are the arrays of `mask_names`."""
    picks: dict[str, Pick] = {}
    parts = {name: selector for name, selector in spec.select.items() if _is_part(name, list(sizes))}
    whole = {name: selector for name, selector in spec.select.items() if name not in parts}
    for key, selectors in (("select", whole), ("iselect", spec.iselect)):
        for name, selector in selectors.items():
            dim, setting = dimension(name, list(sizes), key), f"{key}.{name}"
            if dim in picks:
                raise InputError(f"{dim} is in both select and iselect; keep one.")
            has_booleans = key == "select" and dim in coords and coords[dim].kind == "bool"
            if key == "iselect" and name in masks:
                pick = _by_mask(_booleans(masks[name]), sizes[dim], f"{setting}: {selector}")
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
    for name, selector in parts.items():
        (stem, _, part), setting = name.rpartition("."), f"select.{name}"
        if stem not in coords or len(coords[stem].dims) != 1:
            known = listed([name for name, coord in coords.items() if len(coord.dims) == 1])
            raise InputError(f"{setting}: {stem} is no coordinate along one dimension. Those are: {known}.")
        (dim,), dates = coords[stem].dims, coords[stem].values(times=True)
        positions = np.asarray(picks.get(dim, range(sizes[dim])))
        kept = positions[_by_date_part(selector, part, dates[positions], setting)]
        if not len(kept):
            first, last = labels(dates[positions[[0, -1]]])
            raise InputError(f"{setting} selects nothing among the dates from {first} to {last}.")
        picks[dim] = as_pick(kept)
    return picks


def _is_part(name: str, dims: list[str]) -> bool:
    return "." in name and name not in dims


def _by_date_part(selector: Any, part: str, dates: np.ndarray, setting: str) -> np.ndarray:
    """Tell which dates have this part. A range runs forward, so months 11 to 2 are a winter."""
    values = date_part(dates, part, setting)
    if isinstance(selector, Range) and (selector.last is not None or selector.step is not None):
        raise InputError(f"{setting} takes a value, a list, or start and stop.")
    is_range = isinstance(selector, Range)
    given = (
        [selector.start, selector.stop]
        if is_range
        else selector
        if isinstance(selector, list)
        else [selector]
    )
    low, high = CYCLES.get(part, (-np.inf, np.inf))
    for value in (value for value in given if value is not None):
        if part == "season" and str(value).upper() not in SEASONS:
            raise InputError(
                f"{setting}: {value!r} is none of {listed(SEASONS)}. List other seasons' months."
            )
        if part != "season" and not (type(value) is int and low <= value <= high):
            bounds = f" from {low} to {high}" if part in CYCLES else ""
            raise InputError(f"{setting}: {value!r} is not a whole number{bounds}.")
    if part == "season":
        numbers = {season: number for number, season in enumerate(SEASONS)}
        values = np.select([values == season for season in SEASONS], range(len(SEASONS)), np.nan)
        given = [None if value is None else numbers[value.upper()] for value in given]
    if not is_range:
        return np.isin(values, given)
    start, stop = low if given[0] is None else given[0], high if given[1] is None else given[1]
    if start > stop and part != "year":
        return (values >= start) | (values <= stop)
    return (values >= min(start, stop)) & (values <= max(start, stop))


def mask_names(spec: InputSpec) -> dict[str, str]:
    """Return the boolean arrays that `iselect` names, by their keys."""
    return {name: selector for name, selector in spec.iselect.items() if isinstance(selector, str)}


def single_positions(spec: InputSpec, dims: list[str]) -> set[str]:
    """Return the dimensions that are selected by one bare value."""
    return {
        dimension(name, dims, "select")
        for name, selector in (spec.select | spec.iselect).items()
        if not (isinstance(selector, Range | list) or name in mask_names(spec) or _is_part(name, dims))
    }


def dimension(name: int | str, dims: list[str], key: str) -> str:
    """Return the dimension that is given by its name or by the number of its axis."""
    if name in dims:
        return str(name)
    if re.fullmatch(r"-?\d+", str(name)) and -len(dims) <= int(name) < len(dims):
        return dims[int(name)]
    raise InputError(f"{key}: there is no dimension {name!r}. The dimensions are: {listed(dims)}.")


def labels(values: np.ndarray) -> list[str]:
    """Return a coordinate's values as short text."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, unit="auto").tolist()
    return values.astype(str).tolist()


def span(coordinate: Field) -> str:
    """Describe a coordinate by its first and last values, or by all of them if they are few."""
    values = coordinate.values(times=True).ravel()
    if len(values) <= 6:
        return listed(labels(values))
    return "{} to {}".format(*labels(values[[0, -1]]))


def _booleans(mask: Field) -> list[Any]:
    values = mask.values()
    return (values == 1 if mask.is_boolean else values).tolist()


def _by_mask(mask: Any, size: int, setting: str) -> Pick:
    if not isinstance(mask, list) or len(mask) != size or set(map(type, mask)) != {bool}:
        raise InputError(f"{setting} must be true or false for each of the {size:,} positions, to be a mask.")
    return as_pick(np.flatnonzero(mask))


def _by_longitude(selector: Any, values: np.ndarray, setting: str) -> np.ndarray:
    """Return the positions of longitudes, which may be given from 0 or from -180."""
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


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OU" and not is_dates(values)


def _between(values: np.ndarray, low: Any, high: Any, setting: str) -> np.ndarray:
    """Tell which values lie between two ends, both included. A date such as "2020-01" is all that month."""
    try:
        if is_dates(values):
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
    """Tell which values lie less than `last` before the newest, so "30D" of daily values is thirty."""
    timed = is_dates(values) or values.dtype.kind == "m"
    try:
        length = _duration(last) if timed else last
        return values > np.nanmax(values) - (np.timedelta64(length) if values.dtype.kind in "mM" else length)
    except (TypeError, ValueError):
        wanted = (
            'a duration in days or less, such as "30D" or "6h"' if timed else "a number, as the coordinate is"
        )
        raise InputError(f"{setting}: last is {last!r}, but must be {wanted}.") from None


class RowTest(NamedTuple):
    """A condition of `where`, with the names in it looked up."""

    condition: Condition
    flags: FlagTest | None


def row_test(condition: Condition, field: Field) -> RowTest:
    """Check a condition against its array, and return it as `satisfies` takes it."""
    set_flags, clear_flags = condition.set or [], condition.clear or []
    flags = flag_test(field, set_flags, clear_flags) if set_flags or clear_flags else None
    return RowTest(_checked(condition, field, "where"), flags)


def unlabelled_values(values: Sequence[Any], truth: Field) -> tuple[Any, ...]:
    """Return the values of `unlabelled` as a block holds the truth: as text, integers or codes."""
    if truth.is_numeric:
        # Missing numbers are unlabelled in any case.
        if odd := [each for each in values if isinstance(each, str) or each % 1 > 0]:
            raise InputError(f"unlabelled: {truth.name} holds whole numbers, which {odd[0]!r} is not.")
        return tuple(int(each) for each in values if np.isfinite(each))
    _checked(Condition.model_validate({"in": list(values)}), truth, "unlabelled")
    if truth.categories is None:
        return tuple(map(str, values))
    codes = np.flatnonzero(
        np.any([_between(truth.categories, each, each, "unlabelled") for each in values], 0)
    )
    return tuple((codes if truth.is_stored else truth.categories[codes]).tolist())


def without_unlabelled(truth: np.ndarray, unlabelled: Sequence[Any]) -> np.ndarray:
    """Return known labels with these values replaced by the mark of a missing label."""
    if not unlabelled:
        return truth
    is_unknown = np.logical_or.reduce([truth == value for value in unlabelled])
    if truth.dtype.kind == "O":
        return np.where(is_unknown, np.array("", object), truth)
    return np.where(is_unknown, MISSING, truth.astype(np.int64))


def _checked(condition: Condition, field: Field, key: str) -> Condition:
    """Return the condition, once its names are found in the array. Ordered categories compare by order."""
    setting, names = f"{key}.{field.name}", field.categories
    if names is None and field.kind == "text" and condition.among and prod(field.shape) <= _SEARCHED_TEXT:
        names = np.array(list(dict.fromkeys(map(str, field.values().flat))), object)
    if names is None:
        return condition
    is_ordered = bool(field.attrs.get("ordered")) and _is_text(names)
    ends = [end for end in (condition.min, condition.max) if is_ordered and end is not None]
    for wanted in [*(condition.among or ()), *ends]:
        if not _between(names, wanted, wanted, setting).any():
            _report_unknown(wanted, labels(names), field, key)
    if not ends:
        return condition
    order = labels(names)
    first = 0 if condition.min is None else order.index(str(condition.min))
    last = len(order) if condition.max is None else order.index(str(condition.max))
    among = [name for name in order[first : last + 1] if name in map(str, condition.among or order)]
    return condition.model_copy(update={"min": None, "max": None, "among": among})


def _report_unknown(wanted: Any, names: list[str], field: Field, key: str) -> None:
    """Refuse a name that is no category, or looks misspelt. Plain text may just lack it today, so warn."""
    text, by_case = str(wanted).casefold(), {name.casefold(): name for name in names}
    near = [by_case[name] for name in get_close_matches(text, by_case, 1)]
    hint = f"Did you mean {near[0]!r}?" if near else f"It holds: {listed(names)}."
    message = f"{key}: {field.name} has no {wanted!r}. {hint}"
    if field.categories is not None or (near and re.findall(r"\d", near[0]) == re.findall(r"\d", text)):
        raise InputError(message)
    warn(message)


def satisfies(values: np.ndarray, test: RowTest, name: str, turns: bool = False) -> np.ndarray:
    """Tell which values meet a condition. Missing ones never do. `turns` says that they are longitudes."""
    condition, flags = test
    low, high = condition.min, condition.max
    if (
        turns
        and (low is None) != (high is None)
        and isinstance(end := high if low is None else low, int | float)
    ):
        values = in_convention_of(values, end)
    passed = _between(values, low, high, f"where.{name}")
    if turns and isinstance(low, int | float) and isinstance(high, int | float):
        passed |= on_arc(values, low, high) & (np.abs(values) <= TURN)
    if values.dtype.kind in "OU" and not is_dates(values) and (low, high) != (None, None):
        passed &= values != ""
    if flags is not None:
        passed &= flags.passed(values)
    if condition.among is None:
        return passed
    matches = np.zeros(values.shape, bool)
    for wanted in condition.among:
        matches |= _between(values, wanted, wanted, f"where.{name}")
    return passed & matches
