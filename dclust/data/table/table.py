"""Rows of features, wherever they are kept."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dclust.engine.block import MISSING, Block, Output
from dclust.engine.blocks import Blocks, RowKind
from dclust.errors import InputError

if TYPE_CHECKING:
    from dclust.data.catalogue.fields import Field
    from dclust.data.catalogue.grid import Grid
    from dclust.data.chunks.stored_array import StoredArray
    from dclust.data.table.reader import Reader


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Rows of features, wherever they are kept. Make one with `dclust.open_table`.

    Rows with missing values are left out of a fit, and labelled -2.

    Attributes
    ----------
    feature_names : tuple of str, or None
        The features' names, if the arrays or their coordinates give any.
    description : tuple of str
        What was selected, a line for each part.
    snapshot : str or None
        The id of the snapshot that is read, if the store is an Icechunk repository.

    Examples
    --------
    >>> import numpy as np, xarray as xr, dclust
    >>> scene = xr.DataArray(np.ones((2, 4, 5)), {"band": ["red", "nir"]}, ("band", "y", "x"))
    >>> table = dclust.open_table(scene, features=["band"])
    >>> table.shape, table.row_shape, table.feature_names
    ((20, 2), (4, 5), ('red', 'nir'))
    """

    blocks: Blocks
    feature_names: tuple[str, ...] | None = None
    located: "Grid | None" = None  # None for a bare array, which has only axes
    reader: "Reader | None" = None
    description: tuple[str, ...] = ()  # what was selected, a line for each part
    dropped_features: tuple[str, ...] = ()  # because they are missing in every row
    identity: str | None = None  # all that decides the rows, other than the chunks; None outside a store
    by_position: bool = False  # whether a model pairs its features with these by position, not by name
    needed: "tuple[Field, ...]" = ()  # the further arrays that steps read
    snapshot: str | None = None  # of an Icechunk repository
    source_bytes: int = 0  # that a task holds of the arrays from which a block's values are derived
    known: dict[str, Any] = field(default_factory=dict, init=False)  # what reading it has shown

    def __repr__(self) -> str:
        summary = f"<dclust.Table: {self.blocks.layout.n_rows:,} rows of {self.blocks.n_features:,} features>"
        return "\n  ".join([summary, *self.description])

    @property
    def grid(self) -> "Grid":
        from dclust.data.catalogue.grid import Grid

        return self.located or Grid({"row": self.blocks.layout.n_rows}, {"feature": self.blocks.n_features})

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, missing ones included, and the number of features."""
        return self.blocks.layout.n_rows, self.blocks.n_features

    @property
    def row_dims(self) -> tuple[str, ...]:
        """The names of the dimensions that index the rows."""
        return tuple(self.grid.rows)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The sizes of `row_dims`, which is the shape of the labels."""
        return self.blocks.layout.shape

    @property
    def feature_dims(self) -> tuple[str, ...]:
        """The names of the dimensions that make up one row."""
        return tuple(self.grid.features)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """The sizes of `feature_dims`. Dropped features keep their places."""
        return tuple(self.grid.features.values())

    @property
    def has_truth(self) -> bool:
        return self.reader is not None and "truth" in self.reader.columns

    @property
    def stored_arrays(self) -> list["StoredArray"]:
        fields = [*(self.reader.fields if self.reader else ()), *self.grid.coords.values(), *self.needed]
        return list(dict.fromkeys(part for field in fields if field.is_stored for part in field.array.parts))

    @property
    def chunk_bytes(self) -> int:
        """The size of the largest chunk, decoded. A task holds one of these beside its block."""
        sizes = [array.chunk_bytes for array in self.stored_arrays]
        lazy = [source.array for source in self.blocks.stages[0].inputs if source.is_lazy]
        return max([*sizes, *(prod(array.chunksize) * array.dtype.itemsize for array in lazy)], default=0)

    def to_xarray(self, values: Any, name: str | None = None) -> Any:
        """Give per-row values the dimensions and coordinates of the rows.

        Parameters
        ----------
        values : array of shape row_shape or (*row_shape, n_components)
            Such as `labels_`, or the result of `transform`. A lazy array stays lazy.
        name : str, optional
            The name of the result.

        Returns
        -------
        xarray.DataArray
            The values on `row_dims`, followed by `component` if they have a further axis.

        Examples
        --------
        >>> import numpy as np, xarray as xr, dclust
        >>> scene = xr.DataArray(np.arange(40.0).reshape(2, 4, 5), dims=("band", "y", "x"))
        >>> table = dclust.open_table(scene, features=["band"])
        >>> model = dclust.KMeans(n_clusters=3, random_state=0).fit(table)
        >>> dict(table.to_xarray(model.labels_, "cover").sizes)
        {'y': 4, 'x': 5}
        """
        import xarray

        values = values if hasattr(values, "shape") else np.asarray(values)
        if values.shape[: len(self.row_shape)] != self.row_shape or values.ndim > len(self.row_shape) + 1:
            raise InputError(f"The values have shape {values.shape}, but the rows have {self.row_shape}.")
        dims = (*self.row_dims, "component")[: values.ndim]
        return self._labelled(xarray.DataArray(values, self.grid.xarray_coords(self.row_dims), dims), name)

    def features_to_xarray(self, values: Any, dim: str = "cluster") -> Any:
        """Give vectors of features the dimensions and coordinates of the features.

        Parameters
        ----------
        values : array of shape (n_vectors, n_features)
            Such as `cluster_centers_` or `components_`.
        dim : str, default="cluster"
            The name of the first dimension.

        Returns
        -------
        xarray.DataArray of shape (n_vectors, *feature_shape)
            The vectors, with NaN at features that were dropped. If each row is a map, so is each vector.

        Examples
        --------
        >>> import numpy as np, xarray as xr, dclust
        >>> days = xr.DataArray(np.arange(120.0).reshape(10, 3, 4), dims=("time", "lat", "lon"))
        >>> table = dclust.open_table(days, features=["lat", "lon"])
        >>> model = dclust.KMeans(n_clusters=2, random_state=0).fit(table)
        >>> dict(table.features_to_xarray(model.cluster_centers_).sizes)
        {'cluster': 2, 'lat': 3, 'lon': 4}
        """
        import xarray

        coords, dims = self.grid.xarray_coords(self.feature_dims), (dim, *self.feature_dims)
        return self._labelled(xarray.DataArray(self.on_feature_grid(values), coords, dims), None)

    def on_feature_grid(self, values: Any) -> np.ndarray:
        """Reshape (n, features) to (n, *feature_shape), with NaN at the features that were dropped."""
        values = np.asarray(values)
        n_features = prod(self.feature_shape)
        alike = (self, *(self.known[kind.value] for kind in RowKind if kind.value in self.known))
        reader = next(filter(None, (table.known.get("usable") for table in alike)), self).reader
        kept = reader.kept if reader else None
        if kept is not None and values.shape[1:] == kept.shape:
            placed = np.full((len(values), n_features), np.nan, np.result_type(values, np.float32))
            placed[:, kept] = values
            values = placed
        if values.shape[1:] != (n_features,):
            raise InputError(f"The values have shape {values.shape}, but there are {self.shape[1]} features.")
        return values.reshape(len(values), *self.feature_shape)

    def with_features(self, order: np.ndarray) -> Self:
        """Return the table of some of these features. A row is then complete if it has those."""
        names = tuple(np.array(self.names_or_numbers, object)[order])
        if self.reader is None:
            taken = Output(partial(_take_features, order), self.blocks.dtype, len(order))
            return replace(self, blocks=self.blocks.transformed(taken), feature_names=names)
        reader = replace(self.reader, kept=order if self.reader.kept is None else self.reader.kept[order])
        table = self.with_reader(reader)
        blocks = replace(
            table.blocks, n_features=len(order), origin=replace(self.blocks.origin, kept=reader.kept)
        )
        return replace(table, blocks=blocks, feature_names=names)

    @property
    def feature_mask(self) -> np.ndarray | None:
        """Which places of `feature_shape` are in use. None if all are, and they lie along one dimension."""
        kept = self.reader.kept if self.reader else None
        if kept is None and len(self.feature_shape) == 1:
            return None
        mask = np.zeros(self.feature_shape, bool)
        mask.flat[slice(None) if kept is None else kept] = True
        return mask

    def needing(self, names: Iterable[str]) -> Self:
        """Return the table with these arrays among its `stored_arrays`, as far as it has them."""
        needed = []
        for name in names if self.blocks.origin else ():
            with suppress(InputError):  # it is for the step to say what it lacks
                needed.append(self.blocks.origin.source.named(name, name).field)
        return replace(self, needed=tuple(needed)) if needed else self

    def giving(self, kind: RowKind) -> Self:
        """Return the table whose rows are of the kind that a step accepts."""
        if self.reader is None or self.reader.kind is kind:
            return self
        if kind.value not in self.known:
            table = self.with_reader(replace(self.reader, kind=kind, bare=False))
            self.known[kind.value] = replace(table, blocks=replace(table.blocks, kind=kind))
        return self.known[kind.value]

    def with_reader(self, reader: "Reader") -> Self:
        first, *later = self.blocks.stages
        blocks = replace(self.blocks, stages=(replace(first, function=reader), *later))
        return replace(self, blocks=blocks, reader=reader)

    @property
    def names_or_numbers(self) -> tuple[str, ...]:
        return self.feature_names or tuple(f"x{number}" for number in range(self.blocks.n_features))

    def fingerprint(self) -> str | None:
        """Return a digest of the selection, the metadata and the listing of the chunks, as at opening."""
        if self.identity is None:
            return None
        digest = hashlib.sha256(self.identity.encode())
        for array in self.stored_arrays:
            digest.update(b"" if array.versions is None else array.versions.stamps.tobytes())
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        """Raise `InputChangedError` if rows in use were rewritten since opening. Appended rows are fine."""
        for array in self.stored_arrays:
            if array.versions is not None:
                array.versions.check(array)

    def _labelled(self, array: Any, name: str | None) -> Any:
        array.name = name
        array.attrs |= self.grid.placement(array.dims)
        if array.attrs and array.dtype.kind == "i":
            array.attrs["nodata"] = MISSING
        stacked = {dim: levels for dim, levels in self.grid.stacked.items() if dim in array.dims}
        return array.set_index(stacked) if stacked else array


def _take_features(order: np.ndarray, block: Block) -> np.ndarray:
    return block.rows.take(order, axis=1)
