"""Which arrays a table is made of, and how their dimensions fit together."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import isfinite

import numpy as np

from dclust.data.catalogue.cf_decoding import default_fill, missing_values, with_masks
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.stores import Catalogue
from dclust.data.chunks.stored_array import Absence
from dclust.data.table.selection import dimension, mask_names
from dclust.data.table.spec import InputSpec
from dclust.errors import InputError, listed


def feature_fields(catalogue: Catalogue, spec: InputSpec) -> list[Field]:
    """Return the arrays that hold the features, with `nodata` among their missing values."""
    names = [spec.array] if isinstance(spec.array, str) else spec.array
    if names is None:
        taken = {spec.truth, spec.ids, spec.weights, *spec.where, *mask_names(spec).values()}
        names = [name for name in catalogue.data_names() if name not in taken]
        if is_imported(catalogue, names):
            names = ["data"]
        if len(names) > 1:
            raise InputError(
                f"{catalogue.title} holds several arrays: {listed(names)}. "
                "Set array to one of them, or to a list of them. `dclust inspect` suggests a choice."
            )
        if not names:
            raise InputError(f"{catalogue.title} holds no array to cluster.")
    if not names or len(set(names)) < len(names):
        raise InputError(f"array must name at least one array, and none twice; found {names}.")
    fields = [catalogue.field(name, "array") for name in names]
    for field in fields:
        if not field.is_numeric:
            raise InputError(f"{field.name} holds {field.kind}; features must be real numbers or booleans.")
        if not field.shape or 0 in field.shape:
            raise InputError(f"{field.name} has shape {field.shape}, so it holds no rows of features.")
    stored = [source for field in fields for source in catalogue.sources(field)]
    dtypes = sorted({field.array.dtype for field in stored}, key=str)
    for value in filter(isfinite, _numbers(spec.nodata)):
        if not any(missing_values(_signedness(f), f.array.dtype, [value]) for f in stored):
            raise InputError(
                f"nodata: {value} cannot be stored as {listed(dtypes)}. Give the value as it is stored, "
                "before any scale_factor or add_offset."
            )
    return [field if field.name in spec.derive else with_gaps(field, spec.nodata) for field in fields]


def _signedness(field: Field) -> dict[str, str]:
    return {"_Unsigned": field.attrs.get("_Unsigned", "")}


def _numbers(nodata: float | list[float] | None) -> list[float]:
    return [] if nodata is None else np.ravel(nodata).tolist()


def with_gaps(field: Field, nodata: float | list[float] | None) -> Field:
    """Return the field with `nodata`, and the fill that netCDF may have left, among its missing values."""
    dtype = field.array.dtype
    gaps = [*_numbers(nodata), *default_fill(field.attrs, dtype)]
    return replace(field, attrs=with_masks(field.attrs, dtype, gaps))


def is_imported(catalogue: Catalogue, names: list[str]) -> bool:
    """Whether these arrays are `data` and the columns beside it, as `import` and `example` write them."""
    others = (name for name in names if name not in ("data", "truth", "ids"))
    return "data" in names and all(catalogue.field(name, "array").dims == ("row",) for name in others)


def common_sizes(features: list[Field]) -> dict[str, int]:
    """Return the dimensions of the widest array, over which the others are broadcast."""
    widest = max(features, key=lambda field: len(field.axes))
    for field in features:
        alike = field.sizes.items() <= widest.sizes.items()
        if not alike or (not field.named and len(field.axes) < len(widest.axes)):
            raise InputError(f"array: {field.name} {field.sizes} does not fit {widest.name} {widest.sizes}.")
    return widest.sizes


def feature_dimensions(spec: InputSpec, first: Field, dims: list[str]) -> tuple[str, ...]:
    """Return the dimensions that make up one row."""
    if spec.features is not None:
        return tuple(dict.fromkeys(dimension(name, dims, "features") for name in spec.features))
    if isinstance(spec.array, list) or len(dims) == 1:
        return ()
    if len(dims) > 2:
        shortest = min(dims, key=first.sizes.__getitem__)
        raise InputError(
            f"{first.name} has the dimensions {first.sizes}. In [input] or dclust.open_table, set features "
            f'to those that make up one row, such as features = ["{shortest}"].'
        )
    return (dims[-1],)


def on_rows(field: Field, key: str, rows: Mapping[str, int], main: Field) -> Field:
    """Check that an array has a value for each row, and return it with its axes named as the rows' are."""
    if key == "weights" and not field.is_numeric:
        raise InputError(f"weights: {field.name} does not hold numbers.")
    # Names such as dim_0 only stand in for none, as where two .npy files were imported one by one.
    are_placeholders = all(re.fullmatch(r"dim_\d+", dim) and dim not in field.axes for dim in main.axes)
    if field.named and main.named and not are_placeholders:
        candidates = [field.axes]
    else:
        by_size = [[dim for dim in rows if rows[dim] == size] for size in field.shape]
        fits = {axes for axes in product(*by_size) if list(axes) == [dim for dim in rows if dim in axes]}
        candidates = list(fits)
    if len(candidates) == 1 and (named := replace(field, axes=candidates[0])).sizes.items() <= rows.items():
        return named
    raise InputError(
        f"{key.split()[0]}: {field.name} has the dimensions {field.sizes}, but needs one value for each row, "
        f"along some or all of {dict(rows)}"
        + (", and more than one of those fits." if candidates[1:] else ".")
    )


def absence(field: Field, spec: InputSpec) -> Absence:
    """Return how to read an absent chunk of an array that decides the clusters."""
    fill = getattr(getattr(field.array, "encoding", None), "fill", 0)
    if field.categories is not None:
        return "fill" if spec.absent_chunks else None
    return "fill" if field.means_missing(fill) else spec.absent_chunks
