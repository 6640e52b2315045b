"""Arrays and bands that describe measurements, such as cloud masks, and the use that `inspect` proposes."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.inspecting.proposed_steps import sample
from dclust.errors import listed

_ANCILLARY = re.compile(
    r"(?i)(.*[\W_])?(\w*(flags?|masks?)|msk|clm|cld|qa|qc|\w*quality|reliability|scl|clearob|totalob|provenance"
    r"|err(or)?|uncertainty|weights?|area|bnds|bounds)\d*([\W_].*)?"
)
_DESCRIBED_AS_MASK = re.compile(r"(?i)\b(mask|flags?|quality (assessment|control))\b")
_CLOUD = re.compile(r"(?i)cloud|cld|clm|^c_?mask")
_CLEAR = re.compile(r"(?i)(confident(ly)?_)?clear(_.*)?|cloud_?free|no_clouds?|good(_.*)?|valid")
_MOST_CLASSES = 16


def is_ancillary_name(name: str) -> bool:
    return _ANCILLARY.fullmatch(posixpath.basename(name)) is not None


def is_ancillary(field: Field) -> bool:
    """Whether the array qualifies measurements, and is not one itself."""
    is_flags = any(key.startswith("flag_") for key in field.attrs)
    is_whole = field.array.dtype.kind in "biu" and "scale_factor" not in field.attrs
    is_described = is_whole and _DESCRIBED_AS_MASK.search(str(field.attrs.get("long_name", "")))
    return bool(is_flags or is_described or is_ancillary_name(field.name) or _marks_clouds(field))


def _marks_clouds(field: Field) -> bool:
    """As opposed to measuring them, as a cloud fraction or a cloud top height does."""
    if not _CLOUD.search(posixpath.basename(field.name)):
        return False
    return field.array.dtype.kind == "b" or set(_values(field)) in ({0, 1}, {0, 255})


def conditions(ancillary: Sequence[Field], rows: Mapping[str, int], notes: list[str]) -> dict[str, Any]:
    """The `where` that keeps the clear rows, for each mask whose meaning is known."""
    where = {}
    for field in ancillary:
        if not rows.keys() <= field.sizes.keys() or not 0 < len(values := _values(field)) <= _MOST_CLASSES:
            continue
        if field.sizes != rows:
            notes.append(
                f"{field.name} is no feature. It has several values for a row, so it is not applied."
            )
        elif clear := _clear_values(field, values):
            where[field.name] = {"in": clear}
            notes.append(
                f"Of the values {listed(values)} of {field.name}, the job takes {listed(clear)} for clear."
            )
        else:
            notes.append(
                f"{field.name} is no feature. To keep some of its values, {listed(values)}, use where."
            )
    return where


def _values(field: Field) -> list[int]:
    """The distinct values in a sample, or none unless they are whole numbers."""
    values = np.unique(sample(field))
    values = values[np.isfinite(values)]
    return list(map(int, values)) if (values == values.round()).all() else []


def _clear_values(field: Field, values: list[int]) -> list[int]:
    name, meanings = posixpath.basename(field.name), str(field.attrs.get("flag_meanings", "")).split()
    if meanings:
        flags = [] if "flag_masks" in field.attrs else np.ravel(field.attrs.get("flag_values", ())).tolist()
        return [flag for flag, meaning in zip(flags, meanings, strict=False) if _CLEAR.fullmatch(meaning)]
    if name.upper() == "SCL":  # Sentinel-2's vegetation, bare ground and water
        return [value for value in (4, 5, 6) if {4, 5, 6} & set(values)]
    if not _CLOUD.search(f"{name} {field.attrs.get('long_name', '')}") or re.search("(?i)free|clear", name):
        return []
    if 127 in values:  # as in CBERS scenes, where 0 is no data and 255 cloud
        return [127]
    return [0] if set(values) in ({0, 1}, {0, 255}) else []
