"""What tables share: the columns that their folders' names give, and their way into a store."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Source, check_same_columns, reading
from dclust.data.output.new_stores import Stream, write_rows
from dclust.errors import InputError

PARTITION = "names a partition"


def partitions(files: Files) -> list[dict[str, Any]]:
    """For each file, the columns that folders such as year=2024 give it, as Arrow scalars."""
    folders = [PurePosixPath(name).parent.parts for name in files.names]
    keys = [[part.partition("=")[0] for part in parts if "=" in part] for parts in folders]
    if not any(keys):
        return [{} for _ in keys]
    from pyarrow import dataset, fs

    for path, own in zip(files.paths, keys, strict=True):
        check_same_columns(path, own, files.paths[0], keys[0])
    with reading(files.title):
        options = dataset.FileSystemFactoryOptions(partitioning=dataset.partitioning(flavor="hive"))
        # Only the names are looked at, so the format does not matter.
        factory = dataset.FileSystemDatasetFactory(
            fs.LocalFileSystem(), files.names, dataset.ParquetFileFormat(), options
        )
        schema = factory.inspect(fragments=0)
        hive = dataset.HivePartitioning(schema)
        values = [dataset.get_partition_keys(hive.parse(name)) for name in files.names]
    return [{key.name: pa.scalar(own.get(key.name), key.type) for key in schema} for own in values]


def table_source(
    files: Files,
    streams: Sequence[Stream],
    feature_names: list[str],
    taken: list[str],
    left: dict[str, str],
    kept: Mapping[str, str],
    notes: Sequence[str] = (),
) -> Source:
    """The source of a table with named columns, unless it has no rows or no features."""
    if not (n_rows := sum(stream.n_rows for stream in streams)):
        raise InputError(f"{files.title} holds no rows.")
    if not feature_names:
        found = "; ".join(f"{name} ({reason})" for name, reason in list(left.items())[:5])
        hint = " Is --delimiter needed?" * (files.kind == "CSV")
        raise InputError(f"{files.title} has no column of numbers: {found}.{hint}")
    write = partial(write_rows, streams=streams, feature_names=feature_names)
    sizes = {"row": n_rows, "feature": len(feature_names)}
    return Source({"data": sizes}, write, taken, left, list(notes), dict(kept))
