"""CF's `valid_range`, `valid_min` and `valid_max`, as limits on decoded values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import is_unsigned
from dclust.errors import InputError

VALID = ("valid_range", "valid_min", "valid_max")
Limits = tuple[float, float]

# Unpacking in float32 moves a value by less than this share of itself, or of the step between values.
_ROUNDING, _SHARE_OF_STEP = 1e-6, 0.05


def valid_limits(name: str, attrs: Mapping[str, Any], stored: np.dtype) -> Limits | None:
    """The lowest and the highest valid value after unpacking, or None if any that can be stored is valid."""
    if stored.kind not in "iuf" or not any(key in attrs for key in VALID):
        return None
    ends, are_floats = _declared(name, attrs)
    scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            ends = np.sort(ends).astype(stored).astype(np.float64)
        if (scale, offset) != (1, 0):
            ends += (np.abs(ends) + abs(offset / scale)) * [-_ROUNDING, _ROUNDING]
    else:
        if is_unsigned(attrs) and stored.kind == "i":
            stored = np.dtype(f"u{stored.itemsize}")
            ends[np.isfinite(ends) & (ends < 0) & (not are_floats)] += 256**stored.itemsize
        elif stored.kind == "u" and np.iinfo(f"i{stored.itemsize}").min <= ends[1] < 0 <= ends[0]:
            ends[1] += 256**stored.itemsize  # HDF4's unsigned ranges are often written signed, as 0, -1
        ends.sort()
        storable = np.array([np.iinfo(stored).min, np.iinfo(stored).max], np.float64)
        if are_floats and _are_unpacked(ends, storable, scale, offset):
            ends = np.sort((ends - offset) / scale)
        # Half-way between two stored values, no rounding can put one on the wrong side.
        ends = np.array([np.ceil(ends[0] - _SHARE_OF_STEP) - 0.5, np.floor(ends[1] + _SHARE_OF_STEP) + 0.5])
        if ends[0] < storable[0] and storable[1] < ends[1]:
            return None
    low, high = np.sort(ends * scale + offset).tolist()
    return low, high


def mask_invalid(values: np.ndarray, limits: Limits) -> int:
    """Put NaN in the place of values outside the limits, and return how many there were."""
    with np.errstate(over="ignore"):
        invalid = (values < limits[0]) | (values > limits[1])
    np.copyto(values, np.nan, where=invalid)
    return int(np.count_nonzero(invalid))


def _declared(name: str, attrs: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
    """The two ends, infinite where one is not given, and whether they were written as floats."""
    try:
        given = attrs.get("valid_range")
        given = given.strip("[]{} ").replace(",", " ").split() if isinstance(given, str) else given
        given = [attrs.get("valid_min"), attrs.get("valid_max")] if given is None else given
        low, high = (None if end is None else np.asarray(end).item() for end in given)
        ends = np.array([-np.inf if low is None else low, np.inf if high is None else high], np.float64)
    except (TypeError, ValueError):
        found = ", ".join(f"{key} = {attrs[key]!r:.60}" for key in VALID if key in attrs)
        raise InputError(f'{name} has {found}, which is no range. Set valid_range = "ignore".') from None
    are_floats = any(isinstance(end, float) or "." in str(end) for end in (low, high))
    return np.where(np.isnan(ends), [-np.inf, np.inf], ends), are_floats


def _are_unpacked(ends: np.ndarray, storable: np.ndarray, scale: float, offset: float) -> bool:
    """CF wants the ends packed, but writers that give floats for an array of integers mostly mean unpacked.

    The exception is whole numbers that can be stored, and lie far beyond anything that can be unpacked.
    """
    ends = ends[np.isfinite(ends)]
    can_be_stored = ((ends == np.round(ends)) & (ends >= storable[0]) & (ends <= storable[1])).all()
    from_middle = np.abs((ends - offset) / scale - storable.mean())
    return not (can_be_stored and (from_middle > np.ptp(storable)).any())
