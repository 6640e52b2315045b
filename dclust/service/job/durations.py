"""Spans of time as people write them."""

import re

from dclust.errors import InputError

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*(d|h|m|s)(?:ays?|ours?|in(?:utes?)?|ec(?:onds?)?)?\s*"


def parse_duration(written: str | float) -> float:
    """Return seconds, from a number of them or from text such as "90s", "26h" or "1h30m"."""
    text = str(written).strip().replace("D", "d")
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise InputError(f'{written!r} is not a duration; write it like "90s", "45m", "26h" or "2d".')
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
