"""From `[input]` to a table. Opening reads metadata, coordinates and a listing, but no chunk of data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal

import numpy as np
from dask import is_dask_collection

from dclust.data.catalogue.cf_decoding import is_time, working_dtype
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.flags import as_bits
from dclust.data.catalogue.georeference import placed
from dclust.data.catalogue.stores import Catalogue, StoreCatalogue
from dclust.data.catalogue.xarray_objects import XarrayCatalogue
from dclust.data.key_errors import validated
from dclust.data.storage.locations import resolve
from dclust.data.table.alignment import Frame
from dclust.data.table.derived.catalogue import DerivingCatalogue
from dclust.data.table.description import describe, feature_names, grid_of, identity
from dclust.data.table.feature_arrays import (
    common_sizes,
    feature_dimensions,
    feature_fields,
    on_rows,
)
from dclust.data.table.foreign_objects import require_array_like
from dclust.data.table.origin import Origin, Source
from dclust.data.table.reader import Reader
from dclust.data.table.selection import (
    dimension,
    mask_names,
    row_test,
    select,
    single_positions,
    unlabelled_values,
)
from dclust.data.table.spec import InputSpec
from dclust.data.table.table import Table
from dclust.engine.blocks import Blocks
from dclust.engine.layout import MAX_BLOCK_BYTES, Layout
from dclust.errors import InputError, listed

# Larger coordinates stay in the store until a result needs them.
_LOADED_COORDINATE = 2**16
# Past this, chunks that run along the rows are read for several blocks rather than make one huge one.
_LARGEST_BLOCK_BYTES = 4 * MAX_BLOCK_BYTES


def open_table(
    store: Any,
    *,
    branch: str | None = None,
    tag: str | None = None,
    snapshot: str | None = None,
    derive: Mapping[str, str] | None = None,
    array: str | Sequence[str] | None = None,
    features: str | int | Sequence[str | int] | None = None,
    select: Mapping[str, Any] | None = None,
    iselect: Mapping[str, Any] | None = None,
    where: Mapping[str, Mapping[str, Any]] | None = None,
    ids: str | None = None,
    nodata: float | Sequence[float] | None = None,
    weights: str | None = None,
    truth: str | None = None,
    unlabelled: float | str | Sequence[float | str] | None = None,
    absent_chunks: Literal["fill", "missing"] | None = None,
    incomplete_rows: Literal["drop"] | None = None,
    valid_range: Literal["ignore"] | None = None,
    match: Literal["name", "position"] | None = None,
) -> Table:
    """Open a Zarr store, or an xarray object, as rows of features.

    Only metadata and coordinates are read. The keywords are the keys of a job's `[input]`.

    Parameters
    ----------
    store : str, path, xarray.Dataset, xarray.DataArray or array
        A directory, a local `.zip`, a URL, or an object that is already open.
        The directory or URL may hold an Icechunk repository.
    branch, tag, snapshot : str, optional
        One of these picks the version of an Icechunk repository. By default it is the tip of `main`.
    derive : dict of str to str, optional
        New arrays by name, such as `{"ndvi": "(nir - red) / (nir + red)"}`, which the other keys may use.
    array : str or list of str, optional
        The path in the store of the array, or arrays, with the features. Optional if there is only one.
    features : str, int or list of these, optional
        The dimensions, by name or axis number, that make up one row. The others index the rows.
        By default it is the last axis of a 2-D array, and none for a 1-D array or a list of arrays.
    select : dict, optional
        Parts of dimensions, by coordinate: a value, a list, a slice with both ends included,
        or `{"last": "30D"}`. A key may also be a part of a date, as in `{"time.season": "DJF"}`.
    iselect : dict, optional
        Parts of dimensions, by position: a number, a list, a slice, or the name of a boolean array.
    where : dict, optional
        Conditions on other arrays, such as `{"cloud": {"max": 0.2}}`, with `min`, `max` and `in`.
        `set` and `clear` list CF flags, by name or by the number of a bit.
        Rows that fail one are left out. An array along a feature dimension masks single values.
    ids : str, optional
        An array of row ids, which becomes a coordinate of the result.
    nodata : float or list of float, optional
        Stored values that mean missing, besides NaN and those that the array declares.
    weights : str, optional
        An array of row weights, finite and not negative.
    truth : str, optional
        An array of known labels, with which a job compares its clusters.
    unlabelled : value or list of values, optional
        Values of `truth` that mean "not known". Such rows are clustered, but not compared.
    absent_chunks : {"fill", "missing"}, optional
        How to read an absent chunk whose fill value is an ordinary number. By default it is an error.
    incomplete_rows : {"drop"}, optional
        Accept that more than half of the rows are left out for their gaps.
    valid_range : {"ignore"}, optional
        Keep values that lie outside their array's declared valid range.
    match : {"name", "position"}, optional
        How a fitted model finds its features here. By default it is by name, where both have names.

    Returns
    -------
    Table
        The rows, which every estimator and `dclust.run` take.

    Examples
    --------
    >>> import numpy as np, xarray as xr, dclust
    >>> scene = xr.Dataset({"reflectance": (("band", "y", "x"), np.ones((3, 4, 5)))})
    >>> _ = scene.to_zarr("scene.zarr", zarr_format=2)
    >>> table = dclust.open_table("scene.zarr", features=["band"], iselect={"y": slice(0, 2)})
    >>> table.shape, table.row_dims
    ((10, 3), ('y', 'x'))
    """
    keys = {key: value for key, value in locals().items() if key != "store" and value is not None}
    spec = validated(InputSpec, keys, ("open_table",))
    return _assemble(catalogue_of(store, **spec.version), spec)


def table_from_spec(spec: InputSpec) -> Table:
    """Open the `[input]` of a job."""
    if spec.store is None:
        raise InputError("input.store is required: the path or URL of a Zarr store.")
    return _assemble(catalogue_of(spec.store, **spec.version), spec)


def bare_table(source: Any) -> Table:
    """Open a path or an array that was given straight to an estimator. It may hold no NaN."""
    return _assemble(catalogue_of(source), InputSpec(), bare=True)


def catalogue_of(source: Any, **version: str) -> Catalogue:
    """Return the arrays of a location or of an open object. `version` is that of an Icechunk repository."""
    if isinstance(source, str | os.PathLike):
        return StoreCatalogue(resolve(source), **version)
    if version:
        raise InputError(
            f"{listed(version)}: an open array is not an Icechunk repository. Give its location."
        )
    if hasattr(source, "coords") and hasattr(source, "dims"):
        return XarrayCatalogue(source)
    if hasattr(getattr(source, "store", None), "root"):  # a Zarr array or group in a directory
        return StoreCatalogue(resolve(source.path, source.store.root))
    require_array_like(source, "The table's source")
    if not hasattr(source, "ndim"):
        raise InputError(f"A table is made from a path, a URL or an array, not a {type(source).__name__}.")
    import xarray

    if hasattr(source, "shards"):
        from dask.array import from_array

        chunks = source.shards or source.chunks
        return XarrayCatalogue(
            xarray.DataArray(from_array(source, chunks, name=False), attrs=dict(source.attrs))
        )
    return XarrayCatalogue(xarray.DataArray(source))


def _assemble(stored: Catalogue, spec: InputSpec, bare: bool = False) -> Table:
    """Find the arrays that the keys name, align and select them, and make the table that reads them."""
    in_store = isinstance(stored, StoreCatalogue)
    catalogue = DerivingCatalogue(stored, spec)
    frame, features = Frame(catalogue), feature_fields(catalogue, spec)
    for number in sorted(range(len(features)), key=lambda number: -len(features[number].axes)):
        features[number] = frame.added(features[number])
    main = max(features, key=lambda field: len(field.axes))
    sizes = common_sizes(features)
    feature_dims = feature_dimensions(spec, features[0], list(sizes))
    coords = dict(frame.coords)

    def along(name: str, key: str, dims: Mapping[str, int]) -> Field:
        return on_rows(frame.aligned(catalogue.field(name, key), key), key, dims, features[0])

    masks = {}
    for axis, mask in mask_names(spec).items():
        dim = dimension(axis, list(sizes), "iselect")
        masks[axis] = along(mask, f"iselect.{axis}", {dim: sizes[dim]}).picked({}, ())
    picks = select(spec, sizes, coords, masks)
    dropped = {dim for dim in single_positions(spec, list(sizes)) if len(picks[dim]) == 1} - {*feature_dims}
    stored_rows = {dim: size for dim, size in sizes.items() if dim not in feature_dims}
    rows = {dim: len(picks.get(dim, range(size))) for dim, size in stored_rows.items() if dim not in dropped}
    if not rows:
        raise InputError(f"No dimension is left to index the rows: features takes {listed(feature_dims)}.")
    growing = {next(iter(rows)), "t", "time", *(dim for dim, coord in coords.items() if is_time(coord.attrs))}

    def in_use(field: Field, decisive: bool) -> Field:
        """Select and watch an array. An absent chunk is a question only if it decides the clusters."""
        return catalogue.watched(field.picked(picks, dropped), growing, decisive)

    def limited(field: Field) -> Field:
        return (
            replace(field, valid=catalogue.limits(field))
            if field.is_numeric and not spec.valid_range
            else field
        )

    conditions = {
        f"where {name}": row_test(condition, catalogue.field(name, f"where {name}"))
        for name, condition in spec.where.items()
    }
    named = {"truth": spec.truth, "ids": spec.ids, "weights": spec.weights}
    columns = {}
    for key, name in (named | dict(zip(conditions, spec.where, strict=True))).items():
        if name is not None:
            try:
                field = along(name, key, stored_rows)
            except InputError:
                if key not in conditions:
                    raise
                field = along(name, key, sizes)  # it masks single values
            is_coordinate = any(field.name == coord.name for coord in coords.values())
            field = field.exact() if key == "ids" else field if is_coordinate else limited(field)
            columns[key] = in_use(field, key not in ("truth", "ids"))
            if key in conditions and conditions[key].flags:
                columns[key] = as_bits(columns[key])
    ids = columns.pop("ids", None)  # a coordinate of the result, which no pass needs
    source = Source(frame, catalogue, tuple(features), picks, frozenset(dropped), frozenset(growing), coords)
    features = [in_use(limited(field), True) for field in features]
    for name, coord in coords.items():
        needed = name in (*feature_dims, *picks) or prod(coord.shape) <= _LOADED_COORDINATE
        coords[name] = coord.picked(picks, dropped).loaded() if needed else in_use(coord, False)

    widths = tuple(prod(field.sizes.get(dim, 1) for dim in feature_dims) for field in features)
    stored_features = [each for field in features for each in catalogue.sources(field)]
    dtype = np.result_type(*(working_dtype(each.array.dtype, each.attrs) for each in stored_features))
    sources = catalogue.held([*features, *columns.values()])
    source_bytes = sum(_row_bytes(each, rows) for each in sources)
    layout = _layout(features, rows, max(sum(widths) * dtype.itemsize, source_bytes))
    whole = Reader(
        layout,
        tuple(rows),
        feature_dims,
        tuple(len(picks.get(dim, range(sizes[dim]))) for dim in feature_dims),
        widths,
        dtype,
        tuple(features),
        columns,
        conditions,
        bare,
        spec.incomplete_rows == "drop",
        unlabelled=unlabelled_values(spec.unlabelled, columns["truth"]) if spec.unlabelled else (),
    )
    reader, inputs = whole.detached()
    in_memory = not in_store and not any(map(is_dask_collection, inputs))
    several = isinstance(spec.array, list)
    blocks = Blocks.from_reader(reader, layout, sum(widths), dtype, inputs, "weights" in columns, in_memory)
    grid = placed(
        grid_of(whole, coords, several, catalogue.is_anndata, ids), catalogue, main, frame.coords, picks
    )
    limits = "".join(str(field.valid or "") for field in [*whole.fields, *sources])
    names = feature_names(whole, coords, several)
    arrays = {f.name: {dim: f.sizes[dim] for dim in feature_dims if dim in f.dims} for f in features}
    return Table(
        replace(
            blocks, column_bytes=8 * ("truth" in columns), origin=Origin(source, tuple(rows), arrays, names)
        ),
        names,
        replace(grid, stacked=dict(catalogue.stacked)),
        reader,
        describe(catalogue, whole, spec, sizes, coords),
        identity=identity(whole, spec, [*sources, *grid.coords.values()]) + limits if in_store else None,
        snapshot=catalogue.snapshot,
        source_bytes=source_bytes * layout.block_rows,
        by_position=spec.match == "position",
    )


def _row_bytes(field: Field, rows: Mapping[str, int]) -> int:
    """Return the stored bytes that an array has for each row, on average."""
    return prod(field.shape) * field.array.dtype.itemsize // prod(rows.values())


def _layout(features: list[Field], rows: Mapping[str, int], row_bytes: int) -> Layout:
    """Cut the rows into blocks of whole chunks, unless one chunk of rows would be too large."""
    chunk = [
        min(size, max(f.chunk_size(dim) for f in features if dim in f.dims)) for dim, size in rows.items()
    ]
    chunk_bytes = max(prod(getattr(f.array, "chunksize", ())) * f.array.dtype.itemsize for f in features)
    most_rows = max(1, max(_LARGEST_BLOCK_BYTES, chunk_bytes) // row_bytes)
    for axis in range(len(chunk)):
        chunk[axis] = -(-chunk[axis] // -(-prod(chunk) // most_rows))
    return Layout.over(tuple(rows.values()), tuple(chunk), row_bytes)
