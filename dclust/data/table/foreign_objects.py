"""Objects of other libraries that are not dense arrays, and what to pass in their place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dclust.errors import InputError

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def is_array_like(value: Any) -> bool:
    """Whether NumPy converts it at once. Other objects it walks item by item, which may never end."""
    if _is_sparse(value):
        return False
    is_plain = value is None or np.isscalar(value) or isinstance(value, Sequence)
    return is_plain or any(hasattr(type(value), protocol) for protocol in _ARRAY_PROTOCOLS)


def require_array_like(value: Any, name: str) -> None:
    if is_array_like(value):
        return
    kind = type(value).__name__
    if hasattr(value, "obsm"):
        remedy = (
            'Pass one of its dense arrays, such as adata.obsm["X_pca"]; or save it with '
            'adata.write_zarr(path) and pass dclust.open_table(path, array="X"), which may be sparse.'
        )
    elif _is_sparse(value):
        remedy = (
            "Make sparse data dense with .toarray(); or, if that is too large, save it with "
            'anndata.AnnData(matrix.tocsr()).write_zarr(path) and pass dclust.open_table(path, array="X").'
        )
    else:
        remedy = "Pass a NumPy, Dask, Zarr or xarray array, or a data frame."
    raise InputError(f"{name} is of type {kind}, which is not a dense array. {remedy}")


def _is_sparse(value: Any) -> bool:
    return hasattr(type(value), "nnz")
