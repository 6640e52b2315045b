"""Parquet: which columns to take, and their values. The types need no guessing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from dclust.data.catalogue.cf_decoding import working_dtype
from dclust.data.importing.features import Serial, not_features
from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source, array_names, check_same_columns, reading
from dclust.data.importing.tables.rows import PARTITION, partitions, table_source
from dclust.data.output.new_stores import Batch, Stream
from dclust.engine.block import MISSING
from dclust.errors import InputError

_BATCH_VALUES = 2**21
_EXTRA_VALUES = 16  # that a string counts for
_STREAM_BYTES = 2**25  # smaller row groups are read together, since each stream opens its file


class _Dataset:
    """Parquet files as one table, with the columns of their partitions, in types that hold every file's."""

    def __init__(self, files: Files) -> None:
        self.runs: list[tuple[Path, list[int], int]] = []  # of row groups, each with its number of rows
        self.index: set[str] = set()  # the columns that pandas made of an index
        self._constants = dict(zip(files.paths, partitions(files), strict=True))
        schemas = {path: self._look_into(path) for path in files.paths}
        # A writer cannot tell the types of a part without rows.
        self.paths = list(dict.fromkeys(path for path, _, n_rows in self.runs if n_rows)) or files.paths[:1]
        schemas = {path: schemas[path] for path in self.paths}
        self.partition_names = set(self._constants[self.paths[0]])
        # pandas stores an unnamed index only in the files where it is not a plain range.
        unnamed = {name for name in self.index if name.startswith("__index_level_")}
        in_some = {name for name in unnamed if any(name not in each.names for each in schemas.values())}
        self.schema = pa.schema(field for field in schemas[self.paths[0]] if field.name not in in_some)
        for path, schema in schemas.items():
            check_same_columns(path, set(schema.names) - in_some, self.paths[0], self.schema.names)
            if not schema.equals(self.schema):
                self.schema = pa.schema(
                    _widened(field, schema.field(field.name), path) for field in self.schema
                )

    def _look_into(self, path: Path) -> Any:
        """Note a file's row groups and index, and return its schema."""
        with reading(path), parquet.ParquetFile(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{path} has two columns of the same name; rename one.")
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.index |= {name for name in index if isinstance(name, str)}
        groups, n_rows, n_bytes = [], 0, 0
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            groups.append(number)
            n_rows, n_bytes = n_rows + group.num_rows, n_bytes + group.total_byte_size
            if n_bytes >= _STREAM_BYTES or number == metadata.num_row_groups - 1:
                self.runs.append((path, groups, n_rows))
                groups, n_rows, n_bytes = [], 0, 0
        types = {name: value.type for name, value in self._constants[path].items()}
        stored = {f.name: f.type.value_type if pa.types.is_dictionary(f.type) else f.type for f in schema}
        self._constants[path] = {name: self._constants[path][name] for name in types if name not in stored}
        return pa.schema(stored | {name: types[name] for name in self._constants[path]})

    def read(
        self, path: Path, names: Sequence[str], step: int, groups: Any = None
    ) -> Iterator[dict[str, Any]]:
        """Some columns of one file, `step` rows at a time."""
        constants = self._constants[path]
        stored = [name for name in names if name not in constants]
        with reading(path), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(max(1, step), groups, stored):
                yield {
                    name: pa.repeat(constants[name], len(batch))
                    if name in constants
                    else batch[name].cast(self.schema.field(name).type)
                    for name in names
                }

    def scan(self, names: Sequence[str], step: int = 2**16) -> Iterator[dict[str, Any]]:
        """Some columns of all the files."""
        for path in self.paths:
            yield from self.read(path, names, step)


def _widened(known: Any, field: Any, path: Path) -> Any:
    """The field whose type holds both, such as floats for a column that has gaps in only some files."""
    try:
        return pa.unify_schemas([pa.schema([known]), pa.schema([field])], promote_options="permissive")[0]
    except pa.ArrowException:
        raise InputError(
            f"The column {field.name!r} holds {field.type} in {path}, but {known.type} in earlier files."
        ) from None


def parquet_source(files: Files, options: Options) -> Source:
    """Sort the columns into features, arrays kept beside them, and those left out."""
    options.refuse_all_but(("truth", "ids", "drop", "take"), "Parquet")
    dataset = _Dataset(files)
    schema = dataset.schema
    roles = options.roles(schema.names)
    widths, dtypes, left = {}, {}, {}
    for column in schema:
        is_list = pa.types.is_nested(column.type) and hasattr(column.type, "value_type")
        kind, role = column.type.value_type if is_list else column.type, roles.get(column.name)
        if role == "drop":
            left[column.name] = "--drop"
        elif role in ("truth", "ids"):
            if is_list:
                raise InputError(f"--{role}: {column.name} holds lists, not one value a row.")
        elif column.name in dataset.index and role is None:
            left[column.name] = "the index of the data frame"
        elif column.name in dataset.partition_names and role is None:
            left[column.name] = PARTITION
        elif not _is_numeric(kind):
            if role:
                raise InputError(f"--take: {column.name} holds {column.type}, not numbers.")
            left[column.name] = f"holds {column.type}"
        else:
            widths[column.name] = _list_length(dataset, column.name) if is_list else None
            dtypes[column.name] = np.dtype(
                np.float64 if pa.types.is_decimal(kind) else kind.to_pandas_dtype()
            )
    scalars = [name for name, width in widths.items() if width is None and dtypes[name].kind != "b"]
    left |= not_features(widths, _ids(dataset, scalars), options.take or ())
    widths = {name: width for name, width in widths.items() if name not in left}
    names: list[str] = []
    for name, width in widths.items():
        names += [name] if width is None else [f"{name}[{i}]" for i in range(width)]
    dtype = np.result_type(np.float32, *(working_dtype(dtypes[name]) for name in widths))
    readers = {name: _kept_reader(dataset, name) for name in left if name not in roles}
    kept = array_names(name for name, reader in readers.items() if reader)
    extras = {array: (name, readers[name]) for name, array in kept.items()}
    extras |= {
        role: (name, partial(_names, role=role)) for name, role in roles.items() if role in ("truth", "ids")
    }
    streams = [
        Stream(n_rows, partial(_batches, dataset, path, groups, widths, dtype, extras))
        for path, groups, n_rows in dataset.runs
        if n_rows
    ]
    return table_source(files, streams, names, list(widths), left, kept)


def _is_numeric(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _ids(dataset: _Dataset, names: list[str]) -> list[str]:
    """Those of the columns that number the rows."""
    serials = {name: Serial() for name in names}
    for batch in dataset.scan(names, _BATCH_VALUES // max(1, len(names))):
        for name, serial in serials.items():
            serial.watch(_floats(batch[name]))
        if all(serial.is_settled for serial in serials.values()):
            break
    return [name for name, serial in serials.items() if serial.is_id(name)]


def _kept_reader(dataset: _Dataset, name: str) -> Callable[[Any], np.ndarray] | None:
    """What turns a column that is no feature into an array; None unless it has a plain value for each row."""
    kind = dataset.schema.field(name).type
    if _is_numeric(kind):
        is_exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        is_exact = is_exact and not any(batch[name].null_count for batch in dataset.scan([name]))
        return partial(pa.Array.to_numpy, zero_copy_only=False) if is_exact else _floats
    return _texts if kind in (pa.string(), pa.large_string()) or pa.types.is_temporal(kind) else None


def _list_length(dataset: _Dataset, name: str) -> int:
    firsts = (batch[name].drop_null() for batch in dataset.scan([name], 256))
    return next((len(lists[0]) for lists in firsts if len(lists)), 0)


def _batches(
    dataset: _Dataset, path: Path, groups: list[int], widths: dict[str, Any], dtype: np.dtype, extras: Any
) -> Iterator[Batch]:
    step = _BATCH_VALUES // (sum(width or 1 for width in widths.values()) + _EXTRA_VALUES * len(extras))
    for batch in dataset.read(path, [*widths, *(name for name, _ in extras.values())], step, groups):
        parts = [_numbers(batch[name], f"{name} of {path}", width, dtype) for name, width in widths.items()]
        data = np.hstack(parts) if parts[1:] else parts[0]
        yield {"data": data} | {array: read(batch[name]) for array, (name, read) in extras.items()}


def _numbers(column: Any, name: str, width: int | None, dtype: np.dtype) -> np.ndarray:
    """A column of numbers, or of lists of `width` numbers, as a matrix with NaN for nulls."""
    kind = pa.from_numpy_dtype(dtype)
    if width is None:
        return column.cast(kind, safe=False).to_numpy(zero_copy_only=False)[:, None]
    present = column.drop_null()
    if other := set(compute.list_value_length(present).unique().to_pylist()) - {width}:
        raise InputError(f"The column {name} holds lists of {width} and of {min(other)} numbers; use --drop.")
    flat = present.flatten().cast(kind, safe=False).to_numpy(zero_copy_only=False)
    if not column.null_count:
        return flat.reshape(len(column), width)
    values = np.full((len(column), width), np.nan, dtype)
    values[column.is_valid().to_numpy(zero_copy_only=False)] = flat.reshape(len(present), width)
    return values


def _names(column: Any, role: str) -> np.ndarray:
    """A column as the array `truth` or `ids`."""
    if pa.types.is_integer(column.type):
        unsigned = column.type == pa.uint64() and role == "ids"
        return (column.fill_null(0) if unsigned else column.cast(pa.int64()).fill_null(MISSING)).to_numpy()
    if pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    return _texts(column)


def _floats(column: Any) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _texts(column: Any) -> np.ndarray:
    return column.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False)
