"""Tables from whatever an estimator or a metric is given."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from dask import is_dask_collection

from dclust.data.catalogue.cf_decoding import working_dtype
from dclust.data.catalogue.xarray_objects import is_loaded
from dclust.data.table.foreign_objects import is_array_like, require_array_like
from dclust.data.table.table import Table
from dclust.data.table.usable_features import usable_table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks, Kept, RowKind
from dclust.engine.layout import Layout
from dclust.engine.mapping import map_rows
from dclust.errors import InputError
from dclust.kernels.rows.finite import all_below, any_infinite
from dclust.kernels.rows.interleave import interleave

_ORIGIN = "_dclust_rows"
_INTERLEAVED = ("f4", "f8", "i1", "i2", "u1", "u2")
# Fewer values do not repay loading the kernel, and fewer features do not fill its patches.
_INTERLEAVED_VALUES, _INTERLEAVED_FEATURES = 2**16, 4


def is_in_memory(X: Any) -> bool:
    """Whether `X` is left to scikit-learn's validation, and gives NumPy output."""
    if type(X) is np.ndarray:
        return True
    return not (isinstance(X, Table) or _needs_opening(X) or is_dask_collection(X)) and is_array_like(X)


def keeping_coordinates(X: Any) -> Any:
    """Return an xarray object as a table, lest it be taken for a plain array. Other input stays as it is."""
    if not type(X).__module__.startswith("xarray.") or not hasattr(X, "coords"):
        return X
    from dclust.data.table.opening import bare_table

    return bare_table(X)


def _needs_opening(X: Any) -> bool:
    library = type(X).__module__.partition(".")[0]
    if library == "xarray":
        if not hasattr(X, "variable") or X.ndim > 2 or X.chunks is not None or not is_loaded(X.variable):
            return True
        return X.ndim == 2 and X.dims[1] in X.coords  # scikit-learn would not see these feature names
    return library == "zarr" or isinstance(X, str | PathLike)


def as_table(X: Any, sample_weight: Any = None, kind: RowKind = RowKind.COMPLETE) -> Table:
    """Return any input as a table that is ready for a fit: without the features that no row has."""
    return with_weights(usable_table(table_of(X, kind)), sample_weight)


def table_of(X: Any, kind: RowKind = RowKind.COMPLETE) -> Table:
    """Return any input as a table of rows of this kind, without reading data."""
    if isinstance(X, Table):
        return X.giving(kind)
    if _needs_opening(X):
        from dclust.data.table.opening import bare_table

        return bare_table(X).giving(kind)
    if is_dask_collection(X):
        name, blocks = getattr(X, _ORIGIN, (None, None))
        # Assigning to a Dask array renames it.
        if name == getattr(X, "name", "") and blocks is not None:
            return Table(blocks)
        return array_table(_checked_dask_array(X), kind)
    require_array_like(X, "X")
    from sklearn.utils import check_array

    return array_table(check_array(unmasked(X, "X", kind), ensure_all_finite=False), kind)


def unmasked(array: Any, name: str, kind: RowKind = RowKind.COMPLETE) -> Any:
    """Refuse masked values, or make them gaps. A plain array would take what lies under the mask for data."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        if kind is RowKind.WITH_GAPS:
            return np.ma.filled(array.astype(working_dtype(array.dtype)), np.nan)
        remedy = "Open it with dclust.open_table" if name == "X" else "Fill them with 0"
        raise InputError(f"{name} has masked values. {remedy} to leave such rows out.")
    return array


def rows_array(blocks: Blocks) -> Any:
    """The rows as an array. A lazy one remembers them, so the next step of a pipeline takes it as a table."""
    array = map_rows(blocks, rows_output(blocks))
    if not blocks.in_memory:
        setattr(array, _ORIGIN, (array.name, replace(blocks, kept=Kept())))
    return array


def rows_output(blocks: Blocks) -> Output:
    return Output(_rows, blocks.dtype, blocks.n_features)


def _rows(block: Block) -> np.ndarray:
    return block.rows


def _checked_dask_array(X: Any) -> Any:
    if not hasattr(X, "chunksize"):
        raise InputError(
            f"X is a Dask {type(X).__name__}; make it an array with to_dask_array(lengths=True)."
        )
    if np.isnan(X.shape).any():
        raise InputError("X is a Dask array with chunks of unknown size; call X.compute_chunk_sizes() first.")
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(
            f"X has shape {X.shape}, but must be rows by features, with at least one of each. "
            "dclust.open_table(X, features=...) takes more dimensions."
        )
    from dask.array.utils import meta_from_array

    chunk_type = type(meta_from_array(X))
    if X.dtype.kind not in "biuf" or not issubclass(chunk_type, np.ndarray):
        raise InputError(f"X must be dense and hold real numbers; found {chunk_type.__name__} of {X.dtype}.")
    return X


def array_table(array: Any, kind: RowKind = RowKind.COMPLETE) -> Table:
    """Return the table of a NumPy or Dask array. Reading refuses infinity, and NaN in complete rows."""
    lazy = is_dask_collection(array)
    n_rows, n_features = array.shape
    dtype = working_dtype(array.dtype)
    layout = Layout.over((n_rows,), (array.chunksize[0] if lazy else 1,), n_features * dtype.itemsize)
    read = partial(_checked_block, layout, dtype, kind)
    blocks = Blocks.from_reader(read, layout, n_features, dtype, [array], in_memory=not lazy)
    return Table(blocks if kind is blocks.kind else replace(blocks, kind=kind))


def with_weights(table: Table, weights: Any) -> Table:
    if weights is None:
        return table
    blocks = table.blocks
    if blocks.weighted:
        raise InputError("sample_weight was given for a table that has weights already; give only one.")
    if not is_dask_collection(weights):
        require_array_like(weights, "sample_weight")
        weights = np.asarray(unmasked(weights, "sample_weight"), np.float64)
        if not weights.any():
            raise InputError("sample_weight is zero for every row; at least one weight must be non-zero.")
        if weights.ndim == 0:
            weights = np.broadcast_to(weights, blocks.layout.shape)
    if weights.shape != blocks.layout.shape:
        raise InputError(f"sample_weight has shape {weights.shape}, but the rows have {blocks.layout.shape}.")
    return replace(table, blocks=blocks.then(_weigh, weights, weighted=True))


def _checked_block(layout: Layout, dtype: np.dtype, kind: RowKind, index: int, piece: np.ndarray) -> Block:
    if isinstance(piece, np.ma.MaskedArray):
        piece = np.ma.filled(piece.astype(dtype), np.nan)
    rows = _in_row_order(piece, dtype)
    if kind is RowKind.WITH_GAPS:
        if any_infinite(rows.reshape(-1)):
            row = layout.region(index)[0].start + int(np.isinf(rows).any(axis=1).argmax())
            raise InputError(
                f"Input X contains infinity, for example in row {row}. "
                "Open it with dclust.open_table to take such values as gaps."
            )
    elif piece.dtype.kind == "f" and not all_below(rows.reshape(-1), rows.dtype.type(np.inf)):
        row = layout.region(index)[0].start + int(np.argmin(np.isfinite(rows).all(axis=1)))
        raise InputError(
            f"Input X contains NaN or infinity, for example in row {row}. "
            "Open it with dclust.open_table to leave such rows out, or fill them with dclust.GapFiller."
        )
    return Block(layout, index, rows)


def _in_row_order(piece: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a C-contiguous array. Data frames lie by columns, which NumPy is slow to transpose."""
    by_columns = piece.strides[0] == piece.itemsize and piece.flags.aligned and not piece.flags.c_contiguous
    is_worth_it = piece.size >= _INTERLEAVED_VALUES and piece.shape[1] >= _INTERLEAVED_FEATURES
    if not (by_columns and is_worth_it and piece.dtype in _INTERLEAVED):
        return np.ascontiguousarray(piece, dtype)
    rows = np.empty(piece.shape, dtype)
    interleave(piece.T, rows)
    return rows


def _weigh(block: Block, piece: np.ndarray) -> Block:
    weights = np.ascontiguousarray(block.compact(piece), np.float64)
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise InputError(f"Row weights must be finite and not negative; found {weights[bad][0]}.")
    return replace(block, weights=weights)
