"""The way in: finds the files, chooses their reader, and writes the store."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name

from dclust.data.importing.file_lists import find_files
from dclust.data.importing.source import Options, Source
from dclust.data.output.new_stores import check_target, new_store
from dclust.data.storage.locations import Location, resolve
from dclust.errors import InputError

# By name, so that only the libraries of the kind at hand are imported.
_READERS = {
    "AnnData": "arrays.anndata_files:anndata_source",
    "CSV": "tables.csv_files:csv_source",
    "NetCDF": "arrays.netcdf_files:netcdf_source",
    "NumPy": "tables.npy_files:npy_source",
    "Parquet": "tables.parquet_files:parquet_source",
    "raster": "arrays.raster_files:raster_source",
    "VRT": "arrays.raster_files:raster_source",
}


def import_file(
    sources: Location | Sequence[Location], location: Location, options: Options, force: bool = False
) -> Source:
    """Convert a file, a folder or a glob, or several of those, to one new Zarr store."""
    files = find_files([sources] if isinstance(sources, str | PathLike) else sources)
    target = Path(resolve(location)).resolve()
    for path in files.paths:
        if path.resolve().is_relative_to(target):
            raise InputError(f"The store {location} would replace {path} itself. Choose another place.")
    check_target(location, force)
    source: Source = resolve_name(f"{__package__}.{_READERS[files.kind]}")(files, _checked(options))
    with new_store(location, force) as group:
        source.write(group)
        if options.ids:  # for `dclust export`, which gives the ids their name back
            group["ids"].update_attributes({"column_name": options.ids})
    joined = [f"Joined {len(files.paths):,} files."] if files.paths[1:] else []
    return replace(source, notes=joined + files.notes + source.notes)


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
