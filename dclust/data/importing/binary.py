"""Parquet and .npy, whose types need no guessing."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from dclust.data.catalogue.cf_decoding import working_dtype
from dclust.data.importing.features import Serial, not_features
from dclust.data.importing.source import Options, Source, array_names
from dclust.data.output.new_stores import Batch
from dclust.engine.block import MISSING
from dclust.errors import InputError

_BATCH_VALUES = 2**21
_EXTRA_VALUES = 16  # that a string counts for


def npy_source(path: Path, options: Options) -> Source:
    options.refuse_all_but((), "a .npy file, which has no named columns")
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated, or not an array of plain numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, not rows of real numbers.")
    shape = array.shape if array.ndim > 1 else (len(array), 1)
    step, native = max(1, _BATCH_VALUES // prod(shape[1:])), array.dtype.newbyteorder("=")

    def batches() -> Iterator[Batch]:
        for start in range(0, shape[0], step):
            # A map for each batch, so that the pages already read are let go.
            piece = np.load(path, mmap_mode="r").reshape(shape)[start : start + step]
            yield {"data": np.array(piece, native, order="C")}

    return Source(shape, batches)


def parquet_source(path: Path, options: Options) -> Source:
    options.refuse_all_but(("truth", "ids", "drop", "take"), "Parquet")
    file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has two columns of the same name; rename one.")
    roles = options.roles(schema.names)
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    widths, dtypes, left = {}, {}, {}
    for column in schema:
        is_list = pa.types.is_nested(column.type) and hasattr(column.type, "value_type")
        kind, role = column.type.value_type if is_list else column.type, roles.get(column.name)
        if role == "drop":
            left[column.name] = "--drop"
        elif role in ("truth", "ids"):
            if is_list:
                raise InputError(f"--{role}: {column.name} holds lists, not one value a row.")
        elif column.name in index and role is None:
            left[column.name] = "the index of the data frame"
        elif not _is_numeric(kind):
            if role:
                raise InputError(f"--take: {column.name} holds {column.type}, not numbers.")
            left[column.name] = f"holds {column.type}"
        else:
            widths[column.name] = _list_length(file, column.name) if is_list else None
            dtypes[column.name] = np.dtype(
                np.float64 if pa.types.is_decimal(kind) else kind.to_pandas_dtype()
            )
    scalars = [name for name, width in widths.items() if width is None and dtypes[name].kind != "b"]
    left |= not_features(widths, _ids(file, scalars), options.take or ())
    widths = {name: width for name, width in widths.items() if name not in left}
    names: list[str] = []
    for name, width in widths.items():
        names += [name] if width is None else [f"{name}[{i}]" for i in range(width)]
    dtype = np.result_type(np.float32, *(working_dtype(dtypes[name]) for name in widths))
    readers = {name: _kept_reader(file, name) for name in left if name not in roles}
    kept = array_names(name for name, reader in readers.items() if reader)
    extras = {array: (name, readers[name]) for name, array in kept.items()}
    extras |= {
        role: (name, partial(_names, role=role)) for name, role in roles.items() if role in ("truth", "ids")
    }
    batches = partial(_parquet_batches, file, widths, dtype, extras)
    return Source((file.metadata.num_rows, len(names)), batches, names, list(widths), left, kept=kept)


def _is_numeric(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _ids(file: Any, names: list[str]) -> list[str]:
    serials = {name: Serial() for name in names}
    for batch in file.iter_batches(max(1, _BATCH_VALUES // max(1, len(names))), columns=names):
        for name, serial in serials.items():
            serial.watch(_floats(batch[name]))
        if all(serial.is_settled for serial in serials.values()):
            break
    return [name for name, serial in serials.items() if serial.is_id(name)]


def _kept_reader(file: Any, name: str) -> Callable[[Any], np.ndarray] | None:
    """What turns a column that is no feature into an array; None unless it has a plain value for each row."""
    kind = file.schema_arrow.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if _is_numeric(kind):
        is_exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        is_exact = is_exact and not any(batch[name].null_count for batch in file.iter_batches(columns=[name]))
        return partial(pa.Array.to_numpy, zero_copy_only=False) if is_exact else _floats
    return _texts if kind in (pa.string(), pa.large_string()) or pa.types.is_temporal(kind) else None


def _list_length(file: Any, name: str) -> int:
    firsts = (batch[name].drop_null() for batch in file.iter_batches(256, columns=[name]))
    return next((len(lists[0]) for lists in firsts if len(lists)), 0)


def _parquet_batches(file: Any, widths: dict[str, Any], dtype: np.dtype, extras: Any) -> Iterator[Batch]:
    step = max(
        1, _BATCH_VALUES // (sum(width or 1 for width in widths.values()) + _EXTRA_VALUES * len(extras))
    )
    for batch in file.iter_batches(step, columns=[*widths, *(name for name, _ in extras.values())]):
        data = np.hstack([_numbers(batch[name], name, width, dtype) for name, width in widths.items()])
        yield {"data": data} | {array: read(batch[name]) for array, (name, read) in extras.items()}


def _numbers(column: Any, name: str, width: int | None, dtype: np.dtype) -> np.ndarray:
    kind = pa.from_numpy_dtype(dtype)
    if width is None:
        return column.cast(kind, safe=False).to_numpy(zero_copy_only=False)[:, None]
    present = column.drop_null()
    if other := set(compute.list_value_length(present).unique().to_pylist()) - {width}:
        raise InputError(f"The column {name} holds lists of {width} and of {min(other)} numbers; use --drop.")
    values = np.full((len(column), width), np.nan, dtype)
    flat = present.flatten().cast(kind, safe=False).to_numpy(zero_copy_only=False)
    values[column.is_valid().to_numpy(zero_copy_only=False)] = flat.reshape(len(present), width)
    return values


def _names(column: Any, role: str) -> np.ndarray:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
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
