"""Tables from whatever an estimator or a metric is given."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask import is_dask_collection

from dclust.data.table import Table
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.layout import Layout
from dclust.errors import InputError
from dclust.kernels.finite import all_finite


def working_dtype(stored: np.dtype) -> np.dtype:
    """float32 where it holds the stored values exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def is_in_memory(X: Any) -> bool:
    """Whether `X` is left to scikit-learn's validation, and gives NumPy output."""
    return not (isinstance(X, Table) or is_dask_collection(X))


def as_table(X: Any, sample_weight: Any = None) -> Table:
    if is_in_memory(X):
        from sklearn.utils import check_array

        X = check_array(X, ensure_all_finite=False)
    return with_weights(X if isinstance(X, Table) else array_table(X), sample_weight)


def array_table(array: Any) -> Table:
    """A numeric NumPy or Dask array of rows by features, which must hold no NaN or infinity."""
    lazy = is_dask_collection(array)
    n_rows, n_features = array.shape
    dtype = working_dtype(array.dtype)
    layout = Layout.over((n_rows,), (array.chunksize[0] if lazy else 1,), n_features * dtype.itemsize)
    read = partial(_finite_block, layout, dtype)
    return Table(Blocks.from_reader(read, layout, n_features, dtype, [array], in_memory=not lazy))


def with_weights(table: Table, weights: Any) -> Table:
    if weights is None:
        return table
    blocks = table.blocks
    if blocks.weighted:
        raise InputError("sample_weight was given for a table that has weights already; give only one.")
    if not is_dask_collection(weights):
        weights = np.asarray(weights, np.float64)
        if not weights.any():
            raise InputError("sample_weight is zero for every row; at least one weight must be non-zero.")
        if weights.ndim == 0:
            weights = np.broadcast_to(weights, blocks.layout.shape)
    if weights.shape != blocks.layout.shape:
        raise InputError(f"sample_weight has shape {weights.shape}, but the rows have {blocks.layout.shape}.")
    return replace(table, blocks=blocks.then(_weigh, weights, weighted=True))


def _finite_block(layout: Layout, dtype: np.dtype, index: int, piece: np.ndarray) -> Block:
    rows = np.ascontiguousarray(piece, dtype)
    if piece.dtype.kind == "f" and not all_finite(rows.reshape(-1)):
        row = layout.region(index)[0].start + int(np.argmin(np.isfinite(rows).all(axis=1)))
        raise InputError(
            f"Input X contains NaN or infinity, for example in row {row}. "
            "Open it with dclust.open_table to leave such rows out."
        )
    return Block(layout, index, rows)


def _weigh(block: Block, piece: np.ndarray) -> Block:
    weights = np.ascontiguousarray(block.compact(piece), np.float64)
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise InputError(f"Row weights must be finite and not negative; found {weights[bad][0]}.")
    return replace(block, weights=weights)
