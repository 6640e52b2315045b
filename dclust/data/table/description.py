"""What a table says of itself: its features' names, its grid, what was selected, and its identity."""

import hashlib
import posixpath
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.grid import Grid
from dclust.data.catalogue.stores import Catalogue
from dclust.data.table.reader import Reader
from dclust.data.table.selection import labels, span
from dclust.data.table.spec import InputSpec
from dclust.errors import listed


def feature_names(reader: Reader, coords: Mapping[str, Field], several: bool) -> tuple[str, ...] | None:
    """Name each feature by its array and its coordinates, or return None if they give no names."""
    first = reader.features[0]
    if not (several or reader.feature_dims):
        # Neither the name of an array that has none, nor a level of a pyramid, says what is measured.
        return None if first.name == "data" or posixpath.basename(first.name).isdigit() else (first.name,)
    picked = any(dim in first.picks for dim in reader.feature_dims)
    if not (several or picked or any(dim in coords for dim in reader.feature_dims)):
        return None
    names: list[str] = []
    for field in reader.features:
        dims = [dim for dim in reader.feature_dims if dim in field.dims]
        parts = [[field.name]] if several else []
        for dim in dims:
            values = coords[dim].values(times=True) if dim in coords else np.asarray(field.pick(dim))
            prefix = "" if values.dtype.kind in "OU" else f"{dim}=" if field.named else "x"
            parts.append([prefix + label for label in labels(values)])
        names += map(" ".join, product(*parts))
    return tuple(names)


def grid_of(
    reader: Reader, coords: Mapping[str, Field], several: bool, named_rows: bool, id_field: Field | None
) -> Grid:
    """Return the dimensions and coordinates of the rows and of the features."""
    coords, first = dict(coords), reader.features[0]
    features = {dim: first.sizes[dim] for dim in reader.feature_dims if dim in first.dims}
    if several or not features:
        dim = "variable" if "feature" in (*reader.row_dims, *features) else "feature"
        names = [field.name for field in reader.features]
        if not all(set(reader.feature_dims) <= set(field.dims) for field in reader.features):
            features, names = {}, list(feature_names(reader, coords, several) or ())
        features = {dim: len(names)} | features
        coords[dim] = Field(dim, (dim,), np.array(names, object))
    ids = reader.row_dims[0] if named_rows and reader.row_dims[0] in coords else None
    if id_field is not None:
        ids = posixpath.basename(id_field.name)
        coords[ids] = id_field
    mapping = str(first.attrs.get("grid_mapping", ""))
    mapping = mapping if mapping and mapping.split()[0].rstrip(":") in coords else ""
    return Grid(
        dict(zip(reader.row_dims, reader.layout.shape, strict=True)), features, coords, mapping or None, ids
    )


def describe(
    catalogue: Catalogue,
    reader: Reader,
    spec: InputSpec,
    sizes: Mapping[str, int],
    coords: Mapping[str, Field],
) -> tuple[str, ...]:
    """Say what was selected, with a line for each part."""
    rows = " x ".join(
        f"{dim} ({size:,})" for dim, size in zip(reader.row_dims, reader.layout.shape, strict=True)
    )
    title = catalogue.title + (f" at the snapshot {catalogue.snapshot}" if catalogue.snapshot else "")
    lines = [f"{listed([field.name for field in reader.features])} in {title}, with rows along {rows}"]
    lines += [f"{name} = {' '.join(text.split())}" for name, text in spec.derive.items()]
    for dim, pick in {dim: pick for field in reader.features for dim, pick in field.picks.items()}.items():
        which = span(coords[dim]) if dim in coords else f"positions {pick[0]} to {pick[-1]}"
        lines.append(f"{dim}: {len(pick):,} of {sizes[dim]:,} selected, {which}")
    for name, condition in spec.where.items():
        bounds = condition.model_dump(exclude_none=True)
        lines.append(f"where {name}: " + ", ".join(f"{key} {value}" for key, value in bounds.items()))
    return tuple(lines)


def identity(reader: Reader, spec: InputSpec, others: Sequence[Field]) -> str:
    """Return a digest of all that decides the rows but the chunks. `others` are sources and coordinates."""
    digest = hashlib.sha256(spec.model_dump_json(exclude={"store"}).encode())
    for field in [*reader.fields, *others]:
        coding = [
            field.attrs.get(key, ()) for key in ("missing_value", "scale_factor", "add_offset", "units")
        ]
        encodings = [(part.path, part.encoding) for part in field.array.parts] if field.is_stored else []
        facts = [(path, e.dtype, str(e.fill), e.object_shape, e.codec) for path, e in encodings]
        digest.update(repr([field.name, field.sizes, [np.ravel(c).tolist() for c in coding], facts]).encode())
        for values in (*field.picks.values(), field.categories, None if field.is_stored else field.array):
            digest.update(repr(values.tolist() if isinstance(values, np.ndarray) else values).encode())
    return digest.hexdigest()
