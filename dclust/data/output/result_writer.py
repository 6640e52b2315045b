"""Results on the input's grid, as a Zarr store that plain xarray opens.

writer = ResultWriter.create(put, table, {"labels": output}, cluster_ids)
...in a pass with `include_empty=True`:  writer.write(block, {"labels": output(block)})
writer.finish(size=..., centres=...)
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dclust.data.catalogue.cf_decoding import encode_times
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.grid import Grid, own_attributes, readable_attributes
from dclust.data.output.new_stores import consolidate, create_array, put_array
from dclust.data.output.staged_group import Put, StagedGroup
from dclust.data.table.table import Table
from dclust.engine.block import MISSING, Block, Output
from dclust.engine.threads import strips

FORMAT_VERSION = 1
NO_EXEMPLAR = -1

# A value for each cluster is stored a few clusters at a time: compressing takes copies, and at most 2 GB.
_STRIP_BYTES = 2**26
_BLANKS = {"f": np.nan, "i": NO_EXEMPLAR, "m": "NaT", "M": "NaT", "O": "", "U": ""}
# rioxarray exports `nodata`. With `_FillValue` in its place, xarray would turn the labels into floats.
_LABELS = {
    "long_name": "Cluster id; -1 is noise or an outlier, -2 a row with missing values",
    "nodata": MISSING,
}
_RESERVED = {"cluster", "component", "rank", "size", "centres", "exemplars", "filled"}
_RESERVED |= {"labels", "distance", "distances", "probabilities", "log_density", "silhouette", "embedding"}


@dataclass(frozen=True)
class ResultWriter:
    """Writes a result through `put`. It can travel to workers, and no two blocks share a chunk."""

    put: Put
    metadata: dict[str, bytes]
    fills: dict[str, float]

    @classmethod
    def create(cls, put: Put, table: Table, outputs: Mapping[str, Output], cluster_ids: Any = None) -> Self:
        """Lay out the per-row arrays, and store their coordinates.

        Only the `dtype` and `width` of each output are used. `embedding` gains the dimension `component`,
        and any other wide output the dimension `cluster`, in the order of `cluster_ids`.
        """
        grid, layout, staged = table.grid, table.blocks.layout, StagedGroup(put)
        group = staged.group.update_attributes({"format_version": FORMAT_VERSION})
        for name, coord in grid.coords_on(grid.rows).items():
            _copy(staged, name, coord)
        if cluster_ids is not None:
            put_array(group, "cluster", ["cluster"], cluster_ids)
        for name, output in outputs.items():
            wide = ["component" if name == "embedding" else "cluster"] * len(output.row_shape)
            about = _references(grid, grid.rows) | (_LABELS if name == "labels" else {})
            dims = [*map(_own, grid.rows), *wide]
            shape, chunks = layout.shape + output.row_shape, layout.block_shape + output.row_shape
            if wide == ["cluster"]:
                column_bytes = layout.block_rows * np.dtype(output.dtype).itemsize
                chunks = (*layout.block_shape, min(chunks[-1], _STRIP_BYTES // column_bytes))
            create_array(
                group, name, dims, shape, output.dtype, chunks, fill_value=output.fill, attributes=about
            )
        return cls(put, staged.metadata(), {name: output.fill for name, output in outputs.items()})

    def write(self, block: Block, values: Mapping[str, np.ndarray]) -> None:
        """Store one value, or one row of values, for each complete row of a block."""
        staged = StagedGroup(self.put, self.metadata)
        for name, present in values.items():
            array: Any = staged.group[name]
            array = array.with_config({"write_empty_chunks": True})
            cuts = zip(strips(array.shape[-1], array.chunks[-1])) if present.ndim > 1 else [()]
            for cut in cuts:
                array[*block.region, *cut] = block.expand(present[:, *cut], self.fills[name])
                staged.flush()

    def finish(
        self,
        table: Table,
        size: np.ndarray | None = None,
        centres: np.ndarray | None = None,
        exemplars: np.ndarray | None = None,
    ) -> None:
        """Add the per-cluster arrays, in the order of `cluster_ids`, and make the store ready to open.

        `centres` is (clusters, the table's features). `exemplars` is (clusters, rank), of the rows'
        `Block.positions`, nearest first and padded with `NO_EXEMPLAR`.
        """
        grid, staged = table.grid, StagedGroup(self.put, self.metadata)
        group = staged.group
        if size is not None:
            put_array(group, "size", ["cluster"], size)
        if centres is not None:
            for name, coord in grid.coords_on(grid.features).items():
                if coord.dims:
                    _copy(staged, name, coord)
            dims = ["cluster", *map(_own, grid.features)]
            put_array(
                group, "centres", dims, table.on_feature_grid(centres), **_references(grid, grid.features)
            )
        if exemplars is not None:
            _put_exemplars(group, grid, np.asarray(exemplars, np.int64))
        consolidate(group)
        staged.close()


def _own(name: str) -> str:
    """An input's name, kept apart from those that a result has itself."""
    return f"input_{name}" if name in _RESERVED else name


def _references(grid: Grid, dims: Mapping[str, int]) -> dict[str, Any]:
    others = " ".join(_own(name) for name in grid.coords_on(dims) if name not in dims)
    return ({"coordinates": others} if others else {}) | grid.placement(dims)


def _copy(staged: StagedGroup, name: str, coord: Field) -> None:
    """Store a coordinate decoded, apart from times, and so with none of the input's encoding."""
    group, dims = staged.group, list(map(_own, coord.dims))
    if not coord.is_stored or not dims:
        _put_values(group, _own(name), dims, coord.values(), coord)
        return
    layout = coord.pieces(coord.shape)
    array = None
    for region in map(layout.region, range(layout.n_blocks)):
        values, attributes = _storable(coord.values(dict(zip(coord.dims, region, strict=True))), coord)
        if array is None:
            array = create_array(
                group, _own(name), dims, coord.shape, values.dtype, layout.block_shape, attributes=attributes
            )
        array[region] = values
        staged.flush()


def _put_values(group: Any, name: str, dims: Sequence[str], values: np.ndarray, coord: Field) -> None:
    values, attributes = _storable(values, coord)
    create_array(group, name, dims, values.shape, values.dtype, attributes=attributes)[...] = values


def _storable(values: np.ndarray, coord: Field) -> tuple[np.ndarray, dict[str, Any]]:
    values, coding = encode_times(values)
    readable = readable_attributes(values, own_attributes(coord) | coding)
    attributes = json.dumps(readable, default=lambda value: np.asarray(value).tolist())
    return values.astype("T") if values.dtype == object else values, json.loads(attributes)


def _put_exemplars(group: Any, grid: Grid, positions: np.ndarray) -> None:
    """By position, along each row dimension too if there are several, and by coordinate or id."""
    dims, absent = ["cluster", "rank"], positions == NO_EXEMPLAR
    put_array(
        group, "exemplars", dims, positions, long_name="Position among the rows, in C order; -1 for none"
    )
    along = dict(
        zip(grid.rows, np.unravel_index(np.maximum(positions, 0), tuple(grid.rows.values())), strict=True)
    )
    if len(along) > 1:
        for dim, places in along.items():
            put_array(group, f"exemplar_{dim}_index", dims, np.where(absent, NO_EXEMPLAR, places))
    named = {dim: dim for dim in grid.rows if dim in grid.coords and dim != grid.ids}
    for name, source in (named | ({"ids": grid.ids} if grid.ids else {})).items():
        values = grid.coords[source].at(along)
        blank = _BLANKS.get(values.dtype.kind)
        if blank is not None and not hasattr(values.flat[0], "calendar"):
            values[absent] = blank
        _put_values(group, f"exemplar_{name}", dims, values, grid.coords[source])
