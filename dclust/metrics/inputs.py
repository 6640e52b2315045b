"""Blocks from what the metric functions are given."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from dask import is_dask_collection

from dclust.data.table.foreign_objects import require_array_like
from dclust.data.table.from_arrays import as_table
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.layout import Layout
from dclust.errors import InputError

if TYPE_CHECKING:
    from dclust.data.catalogue.fields import Field


def labelled_blocks(X: Any, labels: Any) -> Blocks:
    """The rows of `X` with the column `labels`."""
    table = as_table(X)
    blocks = table.blocks
    labels = _as_array(labels, "labels", table.row_dims if len(blocks.layout.shape) > 1 else ())
    if labels.shape == (*blocks.layout.shape, 1):
        labels = labels[..., 0]
    if labels.shape != blocks.layout.shape:
        raise InputError(f"labels has shape {labels.shape}, but the rows have {blocks.layout.shape}.")
    return blocks.then(partial(_attach, "labels"), np.asarray(labels) if blocks.in_memory else labels)


def paired_blocks(labels_true: Any, labels_pred: Any) -> Blocks | None:
    """Blocks without features, with the columns `labels_true` and `labels_pred`. None for no rows."""
    arrays = _as_array(labels_true, "labels_true"), _as_array(labels_pred, "labels_pred", _dims(labels_true))
    shape = arrays[0].shape
    if arrays[1].shape != shape:
        raise InputError(f"labels_true has shape {shape}, but labels_pred has {arrays[1].shape}.")
    if 0 in shape:
        return None
    lazy = [array for array in arrays if is_dask_collection(array)]
    chunks = lazy[-1].chunksize if lazy else (*(1,) * (len(shape) - 1), min(shape[-1], 2**18))
    layout = Layout.over(shape, chunks, 0)
    blocks = Blocks.from_reader(partial(_featureless, layout), layout, 0, np.dtype(float), in_memory=not lazy)
    for name, array in zip(("labels_true", "labels_pred"), arrays, strict=True):
        blocks = blocks.then(partial(_attach, name), array)
    return blocks


def _dims(labels: Any) -> tuple[str, ...]:
    return tuple(getattr(labels, "dims", ()))


def _as_array(labels: Any, name: str, dims: tuple[str, ...] = ()) -> Any:
    """A NumPy or Dask array. An xarray array with these `dims` is put in their order."""
    if _dims(labels):
        labels = (labels.transpose(*dims) if set(labels.dims) == set(dims) else labels).data
    if is_dask_collection(labels) or hasattr(labels, "shards"):  # Arrow and HDF5 have `chunks` too
        import dask.array as da

        labels = da.asarray(labels) if is_dask_collection(labels) else _from_zarr(labels)
        return labels.copy().compute_chunk_sizes() if np.isnan(labels.shape).any() else labels
    require_array_like(labels, name)
    if np.ma.is_masked(labels):
        raise InputError(f"{name} has masked values; fill them with -2 to leave those rows out.")
    array = np.asarray(labels)
    if array.ndim == 0:
        raise InputError(f"{name} must be an array with a label for each row; got {labels!r:.80}.")
    return array


def _from_zarr(labels: Any) -> Any:
    """Return Zarr labels as a Dask array that is read as the rows are. Zarr's own pipeline is far slower."""
    import dask.array as da

    from dclust.data.table.opening import catalogue_of

    if not hasattr(labels.store, "root"):
        return da.from_zarr(labels)
    field = catalogue_of(labels).field("", "labels")
    meta = np.empty((0,) * labels.ndim, field.array.dtype)
    chunks = labels.shards or labels.chunks
    return da.from_array(_StoredLabels(field), chunks, name=False, meta=meta, fancy=False, inline_array=True)


class _StoredLabels:
    def __init__(self, field: "Field") -> None:
        self.field, self.shape, self.dtype = field, field.shape, field.array.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, cut: tuple[slice, ...]) -> np.ndarray:
        return self.field.raw(dict(zip(self.field.dims, cut, strict=True)))


def _featureless(layout: Layout, index: int) -> Block:
    return Block(layout, index, np.empty((np.prod(layout.region_shape(index)), 0)))


def _attach(name: str, block: Block, piece: np.ndarray) -> Block:
    labels = block.compact(np.asarray(piece))
    if labels.dtype.kind in "fO":
        from pandas import isna

        if isna(labels).any():
            raise InputError(f"{name} contains NaN or None; label such rows -2 to leave them out.")
    return block.with_column(name, labels)
