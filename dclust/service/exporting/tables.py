"""A result as Parquet or CSV: a line for each row, with its ids and coordinates before its values."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet
from xarray import Variable

from dclust.service.exporting.row_arrays import pieces, row_arrays, row_sizes

_TEXT_BYTES = 64  # an allowance for each id
# A spreadsheet takes text that begins so for a formula, even between quotes.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_parquet(result: Any, path: Path) -> None:
    _write(_tables(result), lambda schema: parquet.ParquetWriter(path, schema))


def write_csv(result: Any, path: Path) -> None:
    _write(map(_for_spreadsheets, _tables(result)), lambda schema: csv.CSVWriter(str(path), schema))


def _write(tables: Iterator[pa.Table], open_writer: Callable[[pa.Schema], Any]) -> None:
    """Write each table while the next is being read."""
    first = next(tables)
    with open_writer(first.schema) as writer, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(int)
        for table in chain([first], tables):
            writing.result()
            writing = pool.submit(writer.write_table, table.cast(first.schema))
        writing.result()


def _tables(result: Any) -> Iterator[pa.Table]:
    sizes = row_sizes(result)
    columns = _places(result, sizes) | {name: result[name].variable for name in row_arrays(result)}
    row_bytes = sum(
        _TEXT_BYTES if values.dtype.kind in "OTU" else values.dtype.itemsize * _width(values, sizes)
        for values in columns.values()
    )
    for piece in pieces(sizes, row_bytes):
        shape = {dim: cut.stop - cut.start for dim, cut in piece.items()}
        found: dict[str, pa.Array] = {}
        for name, values in columns.items():
            wide = {dim: size for dim, size in values.sizes.items() if dim not in sizes}
            flat = (
                values.isel(piece, missing_dims="ignore")
                .set_dims(shape | wide)
                .values.reshape(-1, *wide.values())
            )
            if wide:  # a column for each component, or for each cluster by its id
                suffixes = result[next(iter(wide))].values.tolist()
                found |= {
                    f"{name}_{suffix}": _arrow(part) for suffix, part in zip(suffixes, flat.T, strict=True)
                }
            else:
                found[name] = _arrow(flat)
        yield pa.table(found)


def _places(result: Any, sizes: dict[str, int]) -> dict[str, Variable]:
    """Return the columns that tell rows apart: coordinates, and positions along dimensions that have none."""
    dims, places = list(sizes), {}
    for name, coord in result.coords.variables.items():
        if coord.dims and set(coord.dims) <= set(dims):
            own = coord.attrs.get("column_name", name)  # which `dclust import` keeps
            places[name if own in result.variables or own in places else own] = coord
    named = [coord.dims for coord in places.values()]
    places |= {dim: Variable(dim, np.arange(size)) for dim, size in sizes.items() if (dim,) not in named}
    return dict(sorted(places.items(), key=lambda item: (item[1].ndim, dims.index(item[1].dims[0]))))


def _width(values: Variable, sizes: dict[str, int]) -> int:
    return int(np.prod([size for dim, size in values.sizes.items() if dim not in sizes]))


def _arrow(values: np.ndarray) -> pa.Array:
    """Convert a column. NaN becomes null, and a date in a model's calendar becomes ISO text."""
    if values.dtype.kind not in "OTU":
        return pa.array(values, from_pandas=True)
    if hasattr(values[0], "calendar"):
        values = np.array([date.isoformat() for date in values], object)
    return pa.array(values.astype(object), pa.string())


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before each name or text that a spreadsheet would run, and shorten whole seconds."""

    def readable(column: Any) -> Any:
        if pa.types.is_timestamp(column.type):
            return compute.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
        return (
            compute.replace_substring_regex(column, _FORMULA, r"'\1")
            if column.type == pa.string()
            else column
        )

    return pa.table(list(map(readable, table.columns)), readable(pa.array(table.column_names)).to_pylist())
