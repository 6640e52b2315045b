"""From `[input]` to a table. Opening reads metadata, coordinates and a listing, but no chunk of data."""

import hashlib
import os
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from itertools import product
from math import prod
from typing import Any

import numpy as np
from dask import is_dask_collection
from pydantic import ValidationError

from dclust.data.catalogue import Catalogue, StoreCatalogue, XarrayCatalogue, listed
from dclust.data.conventions import is_time, with_masks, working_dtype
from dclust.data.fields import Field
from dclust.data.grid import Grid
from dclust.data.reader import Reader
from dclust.data.selection import dimension, labels, select, single_positions, span
from dclust.data.spec import InputSpec
from dclust.data.storage import resolve
from dclust.data.table import Table
from dclust.engine.blocks import Blocks
from dclust.engine.layout import MAX_BLOCK_BYTES, Layout
from dclust.errors import InputError

# Larger coordinates stay in the store until a result needs them.
_LOADED_COORDINATE = 2**16
# Past this, chunks that run along the rows are read for several blocks rather than make one huge one.
_LARGEST_BLOCK_BYTES = 4 * MAX_BLOCK_BYTES


def open_table(store: Any, **keys: Any) -> Table:
    """Open a Zarr store, or an xarray object, as rows of features. The keywords are those of `[input]`.

    >>> table = open_table("scene.zarr", array="reflectance", features=["band"])  # doctest: +SKIP
    """
    try:
        spec = InputSpec(**keys)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        setting = ".".join(map(str, error["loc"]))
        close = get_close_matches(setting, InputSpec.model_fields, 1) * (error["type"] == "extra_forbidden")
        hint = "".join(f" Did you mean {key}?" for key in close)
        raise InputError(f"open_table: {setting}: {error['msg']}; found {error['input']!r}.{hint}") from None
    return _assemble(catalogue_of(store), spec)


def table_from_spec(spec: InputSpec) -> Table:
    if spec.store is None:
        raise InputError("input.store is required: the path or URL of a Zarr store.")
    return _assemble(catalogue_of(spec.store), spec)


def bare_table(source: Any) -> Table:
    """A path, a Zarr array or an xarray array given straight to an estimator: it may hold no NaN."""
    return _assemble(catalogue_of(source), InputSpec(), bare=True)


def catalogue_of(source: Any) -> Catalogue:
    if isinstance(source, str | os.PathLike):
        return StoreCatalogue(resolve(source))
    if hasattr(source, "coords"):
        return XarrayCatalogue(source)
    if hasattr(getattr(source, "store", None), "root"):  # a Zarr array or group in a directory
        return StoreCatalogue(resolve(source.path, source.store.root))
    if not hasattr(source, "ndim"):
        raise InputError(f"A table is made from a path, a URL or an array, not a {type(source).__name__}.")
    import xarray

    if hasattr(source, "store"):
        from dask.array import from_array

        chunks = source.shards or source.chunks
        return XarrayCatalogue(
            xarray.DataArray(from_array(source, chunks, name=False), attrs=dict(source.attrs))
        )
    return XarrayCatalogue(xarray.DataArray(source))


def _assemble(catalogue: Catalogue, spec: InputSpec, bare: bool = False) -> Table:
    features = _feature_fields(catalogue, spec)
    sizes = _common_sizes(features)
    feature_dims = _feature_dims(spec, features[0], list(sizes))
    coords: dict[str, Field] = {}
    for field in features:
        found = catalogue.coordinates(field).items()
        coords |= {name: coord for name, coord in found if coord.sizes.items() <= sizes.items()}
    picks = select(spec, sizes, coords)
    dropped = {dim for dim in single_positions(spec, list(sizes)) if len(picks[dim]) == 1} - {*feature_dims}
    chosen = {dim: len(picks[dim]) if dim in picks else size for dim, size in sizes.items()}
    rows = {dim: size for dim, size in chosen.items() if dim not in (*feature_dims, *dropped)}
    if not rows:
        raise InputError(f"No dimension is left to index the rows: features takes {listed(feature_dims)}.")

    times = {dim for dim, coord in coords.items() if is_time(coord.attrs)} | {"t", "time"}
    growing = {next(iter(rows)), *times}

    def in_use(field: Field, vital: bool = True) -> Field:
        """An absent chunk is a question only in an array that decides the clusters."""
        field = field.picked(picks, dropped)
        return field.watched(growing, _absence(field, spec) if vital else "fill")

    stored_rows = {dim: size for dim, size in sizes.items() if dim not in feature_dims}
    wanted = {key: getattr(spec, key) for key in ("truth", "ids", "weights") if getattr(spec, key)}
    columns = {
        key: in_use(
            _on_rows(catalogue.field(name, key), key, stored_rows, features[0]), key not in ("truth", "ids")
        )
        for key, name in (wanted | {f"where {name}": name for name in spec.where}).items()
    }
    features = [in_use(field) for field in features]
    for name, coord in coords.items():
        small = prod(coord.shape) <= _LOADED_COORDINATE or coord.axes in [
            (dim,) for dim in (*feature_dims, *picks)
        ]
        coords[name] = coord.picked(picks, dropped).loaded() if small else in_use(coord, vital=False)

    widths = tuple(prod(field.sizes.get(dim, 1) for dim in feature_dims) for field in features)
    dtype = np.result_type(*(working_dtype(field.array.dtype, field.attrs) for field in features))
    layout = _layout(features, rows, sum(widths) * dtype.itemsize)
    conditions = {f"where {name}": condition for name, condition in spec.where.items()}
    whole = Reader(
        layout, tuple(rows), feature_dims, widths, dtype, tuple(features), columns, conditions, bare=bare
    )
    reader, inputs = whole.detached()
    in_store = isinstance(catalogue, StoreCatalogue)
    in_memory = not in_store and not any(map(is_dask_collection, inputs))
    blocks = Blocks.from_reader(reader, layout, sum(widths), dtype, inputs, "weights" in columns, in_memory)
    several = isinstance(spec.array, list) or len(features) > 1
    grid = _grid(whole, coords, several, getattr(catalogue, "is_anndata", False))
    description = _describe(catalogue, whole, spec, {dim: (chosen[dim], sizes[dim]) for dim in picks}, coords)
    identity = _identity(whole, spec, coords) if in_store else None
    return Table(blocks, _feature_names(whole, coords, several), grid, reader, description, identity=identity)


def _feature_fields(catalogue: Catalogue, spec: InputSpec) -> list[Field]:
    names = [spec.array] if isinstance(spec.array, str) else spec.array
    if names is None:
        taken = {spec.truth, spec.ids, spec.weights, *spec.where}
        names = [name for name in catalogue.data_names() if name not in taken]
        if "data" in names and set(names) <= {"data", "truth", "ids"}:  # as `import` and `example` write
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
            kind = "text" if field.array.dtype.kind in "OSUT" else field.array.dtype
            kind = kind if field.categories is None else "categories"
            raise InputError(f"{field.name} holds {kind}; features must be real numbers or booleans.")
        if not field.shape or 0 in field.shape:
            raise InputError(f"{field.name} has shape {field.shape}, so it holds no rows of features.")
    nodata = [] if spec.nodata is None else np.ravel(spec.nodata).tolist()
    return [replace(field, attrs=with_masks(field.attrs, field.array.dtype, nodata)) for field in fields]


def _common_sizes(features: list[Field]) -> dict[str, int]:
    widest = max(features, key=lambda field: len(field.axes))
    for field in features:
        alike = field.sizes.items() <= widest.sizes.items()
        if not alike or (not field.named and len(field.axes) < len(widest.axes)):
            raise InputError(f"array: {field.name} {field.sizes} does not fit {widest.name} {widest.sizes}.")
    return widest.sizes


def _feature_dims(spec: InputSpec, first: Field, dims: list[str]) -> tuple[str, ...]:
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


def _on_rows(field: Field, key: str, rows: Mapping[str, int], main: Field) -> Field:
    """An array with a value for each row, its axes named as the rows' are."""
    if key == "weights" and not field.is_numeric:
        raise InputError(f"weights: {field.name} does not hold numbers.")
    if field.named and main.named:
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


def _absence(field: Field, spec: InputSpec) -> Any:
    fill = getattr(getattr(field.array, "encoding", None), "fill", 0)
    if field.categories is not None:
        return "fill" if spec.absent_chunks else None
    return "fill" if field.means_missing(fill) else spec.absent_chunks


def _layout(features: list[Field], rows: Mapping[str, int], row_bytes: int) -> Layout:
    chunk = [
        min(size, max(f.chunk_size(dim) for f in features if dim in f.dims)) for dim, size in rows.items()
    ]
    chunk_bytes = max(prod(getattr(f.array, "chunksize", ())) * f.array.dtype.itemsize for f in features)
    most_rows = max(1, max(_LARGEST_BLOCK_BYTES, chunk_bytes) // row_bytes)
    for axis in range(len(chunk)):
        chunk[axis] = -(-chunk[axis] // -(-prod(chunk) // most_rows))
    return Layout.over(tuple(rows.values()), tuple(chunk), row_bytes)


def _feature_names(reader: Reader, coords: Mapping[str, Field], several: bool) -> tuple[str, ...] | None:
    picked = any(dim in reader.features[0].picks for dim in reader.feature_dims)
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


def _grid(reader: Reader, coords: Mapping[str, Field], several: bool, named_rows: bool) -> Grid:
    coords, first = dict(coords), reader.features[0]
    features = {dim: first.sizes[dim] for dim in reader.feature_dims if dim in first.dims}
    if several or not features:
        dim = "variable" if "feature" in (*reader.row_dims, *features) else "feature"
        names = [field.name for field in reader.features]
        if not all(set(reader.feature_dims) <= set(field.dims) for field in reader.features):
            features, names = {}, list(_feature_names(reader, coords, several) or ())
        features = {dim: len(names)} | features
        coords[dim] = Field(dim, (dim,), np.array(names, object))
    ids = reader.row_dims[0] if named_rows and reader.row_dims[0] in coords else None
    if "ids" in reader.columns:
        ids = posixpath.basename(reader.columns["ids"].name)
        coords[ids] = reader.columns["ids"]
    mapping = str(first.attrs.get("grid_mapping", ""))
    mapping = mapping if mapping and mapping.split()[0].rstrip(":") in coords else ""
    return Grid(
        dict(zip(reader.row_dims, reader.layout.shape, strict=True)), features, coords, mapping or None, ids
    )


def _describe(
    catalogue: Catalogue,
    reader: Reader,
    spec: InputSpec,
    counts: Mapping[str, Any],
    coords: Mapping[str, Field],
) -> tuple[str, ...]:
    rows = " x ".join(
        f"{dim} ({size:,})" for dim, size in zip(reader.row_dims, reader.layout.shape, strict=True)
    )
    lines = [
        f"{listed([field.name for field in reader.features])} in {catalogue.title}, with rows along {rows}"
    ]
    for dim, (n_picked, size) in counts.items():
        pick = next(field.pick(dim) for field in reader.features if dim in field.axes)
        which = span(coords[dim]) if dim in coords else f"positions {pick[0]} to {pick[-1]}"
        lines.append(f"{dim}: {n_picked:,} of {size:,} selected, {which}")
    for name, condition in spec.where.items():
        bounds = condition.model_dump(exclude_none=True)
        lines.append(f"where {name}: " + ", ".join(f"{key} {value}" for key, value in bounds.items()))
    return tuple(lines)


def _identity(reader: Reader, spec: InputSpec, coords: Mapping[str, Field]) -> str:
    digest = hashlib.sha256(spec.model_dump_json(exclude={"store"}).encode())
    for field in [*reader.fields, *coords.values()]:
        coding = [
            field.attrs.get(key, ()) for key in ("missing_value", "scale_factor", "add_offset", "units")
        ]
        encodings = [(part.path, part.encoding) for part in field.array.parts] if field.is_stored else []
        facts = [(path, e.dtype, str(e.fill), e.object_shape, e.codec) for path, e in encodings]
        digest.update(repr([field.name, field.sizes, [np.ravel(c).tolist() for c in coding], facts]).encode())
        for values in (*field.picks.values(), field.categories, None if field.is_stored else field.array):
            digest.update(repr(values.tolist() if isinstance(values, np.ndarray) else values).encode())
    return digest.hexdigest()
