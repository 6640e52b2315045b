"""What stored values mean under the CF conventions. xarray's decoder does the work."""

import base64
import re
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import copysign
from typing import Any

import numpy as np

from dclust.data.chunks.codecs import quietly
from dclust.errors import InputError

Attributes = Mapping[str, Any]

MASKS = ("_FillValue", "missing_value", "nodata", "nodatavals")
_NO_VALUE = ("", "none", "null", "n/a", "na")  # how writers say that no value means missing
TIME_CODING = ("units", "calendar", "dtype")
PACKING = ("scale_factor", "add_offset", "_Unsigned")
# What netCDF leaves in floats that were never written. Both float32 and float64 hold it exactly.
NETCDF_FILL = 9.969209968386869e36
_EXTREMES = (float(np.finfo(np.float32).max), float(np.finfo(np.float64).max), NETCDF_FILL)
_PRINTED_ROUNDING = 4e-3  # enough for 3.4e38 and for 9.97e36
# Packed values stay in float32 while its rounding is this many times finer than their step.
_SPARE_PRECISION = 32


def working_dtype(stored: np.dtype, attrs: Attributes | None = None) -> np.dtype:
    """float32 where it holds the stored values, else float64."""
    narrow = np.can_cast(stored, np.float32)
    if narrow and attrs and "add_offset" in attrs:
        narrow = abs(attrs["add_offset"]) * _SPARE_PRECISION <= abs(attrs.get("scale_factor", 1)) * 2**24
    return np.dtype(np.float32 if narrow else np.float64)


def missing_values(attrs: Attributes, dtype: np.dtype, extra: Iterable[float] = ()) -> list[Any]:
    """The stored values, other than NaN, that mean missing, in the array's own type."""
    if dtype.kind not in "iuf":
        return []
    declared = [attrs.get(key) for key in MASKS]
    listed = [value for item in declared if item is not None for value in np.ravel(item).tolist()]
    listed = [value for value in listed if str(value).strip().lower() not in _NO_VALUE]
    found: list[Any] = []
    for value in [*map(_number, listed), *extra]:
        if dtype.kind == "i" and is_unsigned(attrs) and np.iinfo(dtype).max < value < 256**dtype.itemsize:
            value -= 256**dtype.itemsize
        if dtype.kind == "f":
            with np.errstate(over="ignore", under="ignore"):
                found += filter(np.isfinite, map(dtype.type, _unrounded(value)))
        elif np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value):
            found.append(dtype.type(value))
    return list(dict.fromkeys(found))


def _unrounded(value: float) -> list[float]:
    """A declared float, and what a writer may have stored for it.

    That is its float32, or the extreme of a type of which it is a rounding, in full or in six digits.
    """
    near = [e for e in _EXTREMES if abs(min(abs(value), _EXTREMES[1]) / e - 1) < _PRINTED_ROUNDING]
    extremes = [copysign(form, value) for extreme in near for form in (extreme, float(f"{extreme:g}"))]
    return [value, float(np.float32(value)) or value, *extremes]


def default_fill(attrs: Attributes, dtype: np.dtype) -> list[float]:
    """netCDF's fill for signed integers that follow CF and declare no other, and for packed floats.

    Unpacked floats are searched for it as they are for NaN. For the other types it is a usual value.
    """
    if dtype.kind == "f":
        return [NETCDF_FILL] if is_packed(attrs) else []
    follows_cf = any(key in attrs for key in ("scale_factor", "add_offset", "units", "standard_name"))
    is_signed = dtype.kind == "i" and dtype.itemsize > 1 and "_Unsigned" not in attrs
    if not (follows_cf and is_signed) or "missing_value" in attrs:
        return []
    return [np.iinfo(dtype).min + (2 if dtype.itemsize == 8 else 1)]


def _number(value: Any) -> float:
    if not isinstance(value, str):
        return value
    try:
        # This is how xarray keeps a floating-point _FillValue in Zarr 3.
        return (
            struct.unpack("<d", base64.b64decode(value))[0]
            if value.endswith("=")
            else float(re.sub(r"(?<=[\d.])[fF]$", "", value))
        )
    except (ValueError, struct.error):
        raise InputError(f"An attribute declares {value!r} as missing, which is not a number.") from None


def with_masks(attrs: Attributes, dtype: np.dtype, extra: Iterable[float] = ()) -> dict[str, Any]:
    """The attributes, with all that declare missing values folded into `missing_value`, and plain packing."""
    missing = missing_values(attrs, dtype, extra)
    others = {key: value for key, value in attrs.items() if key not in MASKS}
    others |= {key: _one_number(key, attrs[key]) for key in PACKING[:2] if key in attrs}
    return others | ({"missing_value": missing} if missing else {})


def _one_number(key: str, value: Any) -> float:
    """xarray takes the type of its result from this, and would keep an integer."""
    try:
        return float(np.unique(value).item())
    except (TypeError, ValueError):
        raise InputError(f"The attribute {key} is {value!r}, but must be one number.") from None


def is_packed(attrs: Attributes) -> bool:
    return any(key in attrs for key in PACKING)


def is_unsigned(attrs: Attributes) -> bool:
    """Whether signed integers stand for unsigned ones, which classic netCDF lacks."""
    return str(attrs.get("_Unsigned")).lower() == "true"


def is_coded(attrs: Attributes) -> bool:
    return "missing_value" in attrs or is_packed(attrs)


def is_time(attrs: Attributes) -> bool:
    return " since " in str(attrs.get("units", "")) or str(attrs.get("dtype")).startswith("timedelta")


def decode(values: np.ndarray, attrs: Attributes, times: bool = False) -> np.ndarray:
    """Mask, then scale. `attrs` come from `with_masks`."""
    times = times and is_time(attrs)
    if not (times or is_coded(attrs)):
        return values
    import xarray

    wanted = ("missing_value", *PACKING, *(TIME_CODING if times else ()))
    coding = {key: attrs[key] for key in wanted if key in attrs}
    missing = coding.pop("missing_value", [])
    if missing:
        coding["_FillValue"] = missing[0]
    for other in missing[1:]:  # xarray warns of several
        values = np.where(values == other, missing[0], values)
    variable = xarray.Variable([f"axis_{axis}" for axis in range(values.ndim)], values, coding)
    if not times:
        return xarray.conventions.decode_cf_variable("", variable, decode_times=False).values
    try:
        with quietly():
            return xarray.conventions.decode_cf_variable("", variable).values
    except (ValueError, OverflowError):
        return decode(values, attrs)  # such as months since a date, which stay numbers


def is_unreadable_time(values: np.ndarray, attrs: Attributes) -> bool:
    """Whether xarray would take these numbers for dates and fail, as for months since a date."""
    coding = {key: attrs[key] for key in TIME_CODING if key in attrs}
    return "since" in str(attrs.get("units")) and decode(values, coding, times=True).dtype.kind not in "MO"


def decode_into(values: np.ndarray, attrs: Attributes, out: np.ndarray) -> None:
    """Decode into an array. Small integers have few values, which are decoded once and then looked up."""
    if values.dtype.kind not in "iu" or values.itemsize > 2 or not out.flags.c_contiguous:
        out[...] = decode(values, attrs)
        return
    from dclust.kernels.rows.interleave import look_up

    coding = tuple((key, attrs[key]) for key in PACKING if key in attrs)
    coding += (("missing_value", tuple(attrs.get("missing_value", ()))),)
    table = _decoded_integers(values.dtype, coding, out.dtype)
    look_up(table, values.reshape(-1).view(f"u{values.itemsize}"), out.reshape(-1))


@lru_cache(64)
def _decoded_integers(stored: np.dtype, coding: tuple[Any, ...], dtype: np.dtype) -> np.ndarray:
    every = np.arange(256**stored.itemsize, dtype=f"u{stored.itemsize}").view(stored)
    return decode(every, dict(coding)).astype(dtype)


def encode_times(values: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """Dates and durations as numbers, with the attributes that restore them. Other values pass."""
    is_date = values.dtype.kind in "mM" or (values.size and hasattr(values.flat[0], "calendar"))
    if not is_date:
        return values, {}
    import xarray

    variable = xarray.Variable([f"axis_{axis}" for axis in range(values.ndim)], values)
    encoded = xarray.conventions.encode_cf_variable(variable)
    return encoded.values, {key: value for key, value in encoded.attrs.items() if key != "_FillValue"}
