"""The dates that files' names spell. What could be read in two ways is refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from dclust.errors import InputError

_MONTHS = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
_MONTHS += "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
_FIELDS = {
    "%Y": r"((?:18|19|20|21)\d\d)",
    "%j": r"(\d{3})",
    "%b": rf"(?<![a-z])(?=(?:{_MONTHS})(?![a-z]))([a-z]{{3}})[a-z]*",
    **{f"%{letter}": r"(\d\d)" for letter in "ymdHMS"},
    **{f"%-{letter}": r"(\d\d?)" for letter in "md"},
}
_GAPS = {"~": "[-_./ ]", "^": "[-_./ ]?", "@": "[-_.T ]", ";": "[-_.:]?"}
# Spellings within one tuple look alike, so that only one of them may fit all the names.
_OF_DAYS = [
    *((day + time,) for time in ("@%H;%M;%S", "@%H;%M", "T%H") for day in ("%Y~%m~%d", "%Y%m%d")),
    ("%Y%m%d%H%M%S",),
    ("%Y%m%d%H%M",),
    ("%Y%m%d%H",),
    ("%Y%j.%H%M",),
    ("%Y~%-m~%-d",),
    ("%-d~%-m~%Y", "%-m~%-d~%Y"),
    ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    ("%Y^%b^%-d",),
    ("%-d^%b^%Y",),
    ("%b^%-d~%Y",),
    ("%Y^%j",),
]
# Other numbers often look like these, so they count only where no day varies, and in every name.
_OF_PERIODS = [("%Y^%b",), ("%b^%Y",), ("%Y~%-m",), ("%-m~%Y",), ("%Y%m", "%y%m%d", "%d%m%y"), ("%Y",)]
_BLANK = "\0"


class Dated(NamedTuple):
    """Each file's date, and its name without any date."""

    dates: list[datetime]
    rests: list[str]
    notes: list[str]


class _Found(NamedTuple):
    start: int
    text: str
    readings: dict[str, datetime]  # by spelling


def dates_in(names: Sequence[str], spelling: str | None) -> Dated | None:
    """Read a date from each name, as `spelling` says if given. None if the names' dates do not differ."""
    if spelling is not None:
        return _as_spelled(names, spelling)
    rests = list(names)
    for spellings in (_OF_DAYS, _OF_PERIODS):
        found, rests = map(list, zip(*(_scan(rest, spellings) for rest in rests), strict=True))
        if len({tuple(each.text for each in own) for own in found if own}) < 2:
            continue
        if all(found):
            return _chosen(names, found, rests)
        if spellings is _OF_DAYS:
            raise InputError(
                f"{names[found.index([])]} has no valid date in its name, though other files have. "
                "Rename it, or leave it out with a glob."
            )
    return None


def _as_spelled(names: Sequence[str], spelling: str) -> Dated:
    if not re.search("%[Yy]", spelling) or set(re.findall("%-?.?", spelling)) - set(_FIELDS):
        raise InputError(f"--date is {spelling!r}, but must have a year, and only {', '.join(_FIELDS)}.")
    dates, rests = [], []
    for name in names:
        found, rest = _scan(name, [(spelling,)], is_literal=True)
        if not found:
            raise InputError(f"{name} has no date that is spelled {spelling}.")
        dates.append(found[0].readings[spelling])
        rests.append(_scan(rest, _OF_DAYS)[1])
    return Dated(dates, rests, [])


@cache
def _pattern(spelling: str, is_literal: bool) -> re.Pattern[str]:
    known = _FIELDS if is_literal else _FIELDS | _GAPS
    body = "".join(known.get(piece, re.escape(piece)) for piece in re.findall("%-?.|.", spelling))
    before, after = r"(?<!\d)" * spelling.startswith("%"), r"(?!\d)" * bool(re.search("%-?.$", spelling))
    return re.compile(before + body + after, re.IGNORECASE)


def _scan(name: str, groups: Sequence[Sequence[str]], is_literal: bool = False) -> tuple[list[_Found], str]:
    """The dates in a name from left to right, and the name with those blanked out."""
    found = []
    for group in groups:
        spans: dict[tuple[int, int], dict[str, datetime]] = {}
        for spelling in group:
            fields = " ".join(re.findall("%-?.", spelling)).replace("-", "")
            for match in _pattern(spelling, is_literal).finditer(name):
                with suppress(ValueError):
                    date = datetime.strptime(" ".join(match.groups()), fields)
                    spans.setdefault(match.span(), {})[spelling] = date
        for (start, stop), readings in spans.items():
            found.append(_Found(start, name[start:stop], readings))
            name = name[:start] + _BLANK * (stop - start) + name[stop:]
    return sorted(found, key=lambda each: each.start), name


def _chosen(names: Sequence[str], found: list[list[_Found]], rests: list[str]) -> Dated:
    """Take each name's first date. Satellites' products give the scene's before that of its processing."""
    firsts = [own[0] for own in found]
    dates = _one_reading(names, firsts)
    varying = [n for n in range(min(map(len, found))) if len({own[n].text for own in found}) > 1]
    for name, date, own in zip(names, dates, found, strict=True):
        for later in (own[n] for n in varying if n):
            if 0 not in varying or min(later.readings.values()).date() < date.date():
                raise InputError(
                    f"{name} has two dates, {own[0].text} and {later.text}. Say which counts with --date and "
                    "the text beside it, as in --date 'scene_%Y%m%d'."
                )
    several = " It is the first of several." * (len(varying) > 1)
    return Dated(dates, rests, [f"Read dates from the names, such as {dates[0]} from {names[0]}.{several}"])


def _one_reading(names: Sequence[str], found: list[_Found]) -> list[datetime]:
    """The dates in the one spelling of each group that fits all the names."""
    possible = [dict(each.readings) for each in found]
    for group in (*_OF_DAYS, *_OF_PERIODS):
        alike = [readings for readings in possible if not readings.keys().isdisjoint(group)]
        unfit = [spelling for spelling in group if not all(spelling in readings for readings in alike)]
        for readings in alike:
            for spelling in unfit:
                readings.pop(spelling, None)
    for name, each, readings in zip(names, found, possible, strict=True):
        # A year of two digits may stand in any place, so it is never taken unasked.
        if len(set(readings.values())) != 1 or all("%y" in spelling for spelling in readings):
            gap = next(iter(re.findall(r"\D", each.text)), "")
            options = [spelling.replace("-", "").replace("~", gap) for spelling in each.readings]
            raise InputError(
                f"The date {each.text} in {name} can be read in more than one way. "
                f"Say how, as with {' or '.join(f'--date {option!r}' for option in options)}."
            )
    return [next(iter(readings.values())) for readings in possible]
