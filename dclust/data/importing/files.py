"""The way in: chooses a reader by the suffix, and writes the store."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from dclust.data.importing.binary import npy_source, parquet_source
from dclust.data.importing.source import Options, Source
from dclust.data.importing.text import csv_source
from dclust.data.output.new_stores import check_target, write_store
from dclust.data.storage.locations import Location, is_url, resolve
from dclust.errors import InputError

_READERS = {".npy": npy_source, ".parquet": parquet_source, ".pq": parquet_source}
_OTHER_FORMATS = (".h5", ".h5ad", ".json", ".nc", ".npz", ".ods", ".tif", ".tiff", ".xls", ".xlsx", ".zip")


def import_file(path: Location, location: Location, options: Options, force: bool = False) -> Source:
    if is_url(path):
        raise InputError("The file to import must be on this machine. Download it first.")
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path} is not CSV, Parquet or .npy. Save it as one of those, or as Zarr.")
    if path.resolve().is_relative_to(Path(resolve(location)).resolve()):
        raise InputError(f"The store {location} would replace {path} itself. Choose another place.")
    check_target(location, force)
    try:
        source = _READERS.get(path.suffix.lower(), csv_source)(path, _checked(options))
        if not source.shape[0]:
            raise InputError(f"{path} holds no rows.")
        if not source.shape[1]:
            found = "; ".join(f"{name} ({reason})" for name, reason in list(source.left.items())[:5])
            raise InputError(f"{path} has no column of numbers: {found}. Is --delimiter needed?")
        write_store(location, source.batches(), source.shape[0], source.feature_names, force)
    except UnicodeError:
        raise InputError(
            f"{path} is not text in {options.encoding or 'UTF-8'}. Save it as CSV UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (pa.ArrowException, PermissionError) as error:
        raise InputError(f"Cannot import {path}: {str(error)[:300]}") from None
    except OSError as error:
        if error.errno is not None or "://" in str(error):
            raise
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    return source


def _checked(options: Options) -> Options:
    options = replace(options, delimiter="\t") if options.delimiter in ("tab", r"\t") else options
    for name in ("delimiter", "thousands"):
        if (mark := getattr(options, name)) is not None and (
            len(mark) != 1 or mark.isalnum() or mark in '"\r\n'
        ):
            raise InputError(f"--{name} is {mark!r}, but must be one mark, such as ',' or ';'.")
    if options.decimal not in (None, ".", ",") or (options.decimal and options.decimal == options.thousands):
        raise InputError(
            f"--decimal is {options.decimal!r}, but must be '.' or ',', and not --thousands too."
        )
    try:
        b"\0\0\0\0".decode(options.encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding is {options.encoding!r}, which Python does not know.") from None
    return options
