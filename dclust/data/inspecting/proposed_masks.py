"""Arrays and bands that describe measurements, such as cloud masks, and the use that `inspect` proposes."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.flags import flag_names, flag_test
from dclust.data.inspecting.proposed_steps import sample
from dclust.errors import InputError, listed

_ANCILLARY = re.compile(
    r"(?i)(.*[\W_])?(\w*(flags?|masks?)|msk|clm|cld|qa|qc|\w*(?<!air_)(?<!water_)quality|reliability|scl|clearob|totalob|provenance"
    r"|err(or)?|uncertainty|bnds|bounds)\d*([\W_].*)?"
    # Those of the grid's cells, and not a leaf area or a body weight.
    r"|((cell|grid|gridcell|pixel|area|lat|sample|row)[\W_])?(weights?|area)\d*([\W_].*)?"
)
_DESCRIBED_AS_MASK = re.compile(r"(?i)\b(mask|flags?|quality (assessment|control))\b")
_CLOUD = re.compile(r"(?i)cloud|cld|clm|^c_?mask")
_CLEAR = re.compile(r"(?i)(confident(ly)?_)?clear(_.*)?|cloud_?free|no_clouds?|good(_.*)?|valid")
_GOOD_FLAG = re.compile(r"(?i)valid(_.*)?|clear|cloud_?free")
_BAD_FLAG = re.compile(r"(?i)cloud|cirrus|^cld|invalid|^fill$|no_?data")
_NEGATED = re.compile(r"(?i)free|clear|(^|_)(no|not|non|low|none)(_(?!data)|$)|confidence")
_UNKNOWN = re.compile(r"(?i)unknown|unlabell?ed|unassigned|unclassified")
_FEWEST_CLASSES, _MOST_CLASSES = 3, 16


def is_ancillary_name(name: str) -> bool:
    return _ANCILLARY.fullmatch(posixpath.basename(name)) is not None


def is_ancillary(field: Field) -> bool:
    """Tell whether the array qualifies measurements, and is not one itself."""
    is_flags = any(key.startswith("flag_") for key in field.attrs)
    is_whole = field.array.dtype.kind in "biu" and "scale_factor" not in field.attrs
    is_described = is_whole and _DESCRIBED_AS_MASK.search(str(field.attrs.get("long_name", "")))
    return bool(is_flags or is_described or is_ancillary_name(field.name) or _marks_clouds(field))


def _marks_clouds(field: Field) -> bool:
    """Tell whether the array marks clouds, and does not measure them as a cloud fraction does."""
    if not _CLOUD.search(posixpath.basename(field.name)):
        return False
    return field.array.dtype.kind == "b" or set(_values(field)) in ({0, 1}, {0, 255})


def conditions(
    ancillary: Sequence[Field], rows: Mapping[str, int], sizes: Mapping[str, int], notes: list[str]
) -> dict[str, Any]:
    """Return the `where` that keeps what is clear, for each mask whose meaning is known.

    `sizes` are those of the rows' dimensions and of the features'.
    """
    where: dict[str, Any] = {}
    for field in ancillary:
        if not rows.items() <= field.sizes.items() <= sizes.items():
            continue
        if "flag_masks" in field.attrs:
            if flags := _clear_flags(field):
                where[field.name] = flags
                notes.append(
                    f"Judging by the names of the flags of {field.name}, the job keeps clear values."
                )
            else:
                notes.append(f"{field.name} is no feature. To go by its flags, use set and clear in where.")
        elif not 0 < len(values := _values(field)) <= _MOST_CLASSES:
            continue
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


def _clear_flags(field: Field) -> dict[str, list[str]]:
    """Return the `set` and `clear` that the flags' names suggest, unless they would keep none of a sample."""
    names = flag_names(field)
    good = [name for name in names if _GOOD_FLAG.fullmatch(name)][:1]
    bad = [name for name in names if _BAD_FLAG.search(name) and not _NEGATED.search(name)]
    try:
        keeps_some = flag_test(field, good, bad).passed(sample(field)).any()
    except InputError:
        return {}
    return {key: flags for key, flags in (("set", good), ("clear", bad)) if flags and keeps_some}


def unlabelled_in(truth: Field, notes: list[str]) -> list[Any]:
    """Return the values of known labels that seem to mean "not known"."""
    found: list[Any] = []
    if truth.categories is not None:
        found = [name for name in truth.categories.tolist() if _UNKNOWN.fullmatch(str(name))]
    elif truth.is_numeric and len(truth.dims) > 1:
        # In a map of classes from 1 up, the background is 0, and outnumbers each of them.
        values, counts = np.unique(sample(truth), return_counts=True)
        found = [0] if len(values) > _FEWEST_CLASSES and values[0] == 0 and counts.argmax() == 0 else []
    if found:
        notes.append(
            f"The job takes {listed(found)} in {truth.name} to mean that a row's class is not known."
        )
    return found


def _values(field: Field) -> list[int]:
    """Return the distinct values in a sample, or none unless they are whole numbers."""
    values = np.unique(sample(field))
    values = values[np.isfinite(values)]
    return list(map(int, values)) if (values == values.round()).all() else []


def _clear_values(field: Field, values: list[int]) -> list[int]:
    name, meanings = posixpath.basename(field.name), flag_names(field)
    if meanings:
        flags = np.ravel(field.attrs.get("flag_values", ())).tolist()
        return [flag for flag, meaning in zip(flags, meanings, strict=False) if _CLEAR.fullmatch(meaning)]
    if name.upper() == "SCL":  # Sentinel-2's vegetation, bare ground and water
        return [value for value in (4, 5, 6) if {4, 5, 6} & set(values)]
    if not _CLOUD.search(f"{name} {field.attrs.get('long_name', '')}") or re.search("(?i)free|clear", name):
        return []
    if 127 in values:  # as in CBERS scenes, where 0 is no data and 255 cloud
        return [127]
    return [0] if set(values) in ({0, 1}, {0, 255}) else []
