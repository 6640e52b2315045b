"""Parquet and .npy, whose types need no guessing."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from dclust.data.conventions import working_dtype
from dclust.data.creating import Batch
from dclust.data.importing.source import Options, Source
from dclust.engine.block import MISSING
from dclust.errors import InputError

_BATCH_VALUES = 2**21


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
    options.refuse_all_but(("truth", "ids", "drop"), "Parquet")
    file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has two columns of the same name; rename one.")
    roles = options.roles(schema.names)
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    widths, dtypes, names, left = {}, [], [], {}
    for column in schema:
        is_list = pa.types.is_nested(column.type) and hasattr(column.type, "value_type")
        kind = column.type.value_type if is_list else column.type
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        if roles.get(column.name) == "drop":
            left[column.name] = "--drop"
        elif column.name in roles:
            if is_list:
                raise InputError(f"--{roles[column.name]}: {column.name} holds lists, not one value a row.")
        elif column.name in index:
            left[column.name] = "the index of the data frame"
        elif not any(test(kind) for test in tests):
            left[column.name] = f"holds {column.type}"
        else:
            widths[column.name] = _list_length(file, column.name) if is_list else None
            names += (
                [f"{column.name}[{i}]" for i in range(widths[column.name] or 0)] if is_list else [column.name]
            )
            dtypes.append(np.dtype(np.float64 if pa.types.is_decimal(kind) else kind.to_pandas_dtype()))
    dtype = np.result_type(np.float32, *map(working_dtype, dtypes))
    extras = {role: name for name, role in roles.items() if role != "drop"}
    batches = partial(_parquet_batches, file, widths, dtype, extras)
    return Source((file.metadata.num_rows, len(names)), batches, names, list(widths), left)


def _list_length(file: Any, name: str) -> int:
    firsts = (batch[name].drop_null() for batch in file.iter_batches(256, columns=[name]))
    return next((len(lists[0]) for lists in firsts if len(lists)), 0)


def _parquet_batches(file: Any, widths: dict[str, Any], dtype: np.dtype, extras: Any) -> Iterator[Batch]:
    step = max(1, _BATCH_VALUES // sum(width or 1 for width in widths.values()))
    for batch in file.iter_batches(step, columns=[*widths, *extras.values()]):
        data = np.hstack([_numbers(batch[name], name, width, dtype) for name, width in widths.items()])
        yield {"data": data} | {role: _names(batch[name], role) for role, name in extras.items()}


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
    return column.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False)
