"""NetCDF: one file, or a file for each period, each variable or both. Values stay packed as they are."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from dclust.data.extras import import_extra
from dclust.data.importing.arrays.copying import CODING, LazyArray, Region, is_same, joined
from dclust.data.importing.arrays.dates_in_names import dates_in
from dclust.data.importing.arrays.grids import TIME, grid_source, referenced, time_coordinate, unpacking_note
from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source, reading
from dclust.errors import InputError

_EPOCH = "seconds since 1970-01-01"
_CALENDARS = {"gregorian": "standard", "proleptic_gregorian": "standard", "365_day": "noleap"}
_OUTDATED = ("actual_range", "time_coverage_start", "time_coverage_end")  # by joining
_LIBRARY = Lock()  # netCDF's is not safe for threads


@dataclass
class _File:
    path: Path
    arrays: dict[str, LazyArray]
    groups: dict[str, dict[str, Any]]  # the attributes of each


def netcdf_source(files: Files, options: Options) -> Source:
    """Check that the files fit together, and join each variable's along time."""
    options.refuse_all_but(("date",), "NetCDF")
    import_extra("netCDF4", "netcdf", "Reading NetCDF")
    opened = [_open(path) for path in files.paths]
    if len(opened) == 1 and options.date is None:
        return grid_source(opened[0].arrays, [], opened[0].groups, maps_may_be_rows=True)
    time, notes = _give_times(opened, files.names, options.date)
    holders = defaultdict(list)
    for file in opened:
        for name in file.arrays:
            holders[name].append(file)
    arrays: dict[str, LazyArray] = {}
    series: dict[str, list[_File]] = {}
    for name, own in holders.items():
        if time is None or not _is_timed(own[0], name, time):
            arrays[name] = _constant(name, own)
        else:
            series[name] = sorted(own, key=lambda file: file.arrays[time].values().min())
    if time is not None:
        periods = _periods(series, time)
        for name, own in series.items():
            # Where each variable has files of its own, all of them hold the times and their bounds.
            own = list({file.arrays[time].values().min(): file for file in own}.values())
            own = [file for file in periods if name in file.arrays] if _is_about(name, time, own[0]) else own
            parts = _checked_parts(name, own, own[0].arrays[time].dims[0])
            whole = joined(parts, parts[0].dims.index(own[0].arrays[time].dims[0]))
            arrays[name] = replace(whole, attrs={k: v for k, v in whole.attrs.items() if k not in _OUTDATED})
            notes += unpacking_note(name, parts)
    groups = {
        path: {key: value for key, value in attrs.items() if key not in _OUTDATED}
        for file in reversed(opened)
        for path, attrs in file.groups.items()
    }
    return grid_source(arrays, notes, groups, maps_may_be_rows=True)


def _open(path: Path) -> _File:
    """Describe the variables of all of a file's groups. Text, and what has one axis or none, is read."""
    import xarray

    file = _File(path, {}, {})
    undecoded: dict[str, Any] = dict.fromkeys(
        ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
    )
    with reading(path):
        groups = xarray.open_groups(path, engine="netcdf4", create_default_indexes=False, **undecoded)
        for folder, dataset in groups.items():
            file.groups[folder.strip("/")] = dataset.attrs
            for key, variable in dataset.variables.items():
                name = posixpath.join(folder, str(key)).strip("/")
                file.arrays[name] = _array(path, name, variable)
        # The library reads zeros beyond the end of a classic file, which is never compressed.
        with path.open("rb") as stream:
            if stream.read(3) == b"CDF" and groups["/"].nbytes > path.stat().st_size:
                raise InputError(f"{path} is truncated: it is smaller than its variables.")
        for dataset in groups.values():
            dataset.close()
    if not file.arrays:
        raise InputError(f"{path} holds no variables.")
    return file


def _array(path: Path, name: str, variable: Any) -> LazyArray:
    if variable.dtype.kind == "V":
        raise InputError(f"{name} in {path} has a compound type. Save its fields as variables.")
    if variable.dtype.kind not in "iuf":
        values = variable.values
        text = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return LazyArray.of(variable.dims, text, variable.attrs)
    dtype = np.dtype(variable.dtype.name)
    if variable.dims in ((), (posixpath.basename(name),)):
        return LazyArray.of(variable.dims, variable.values.astype(dtype), variable.attrs)
    grain = variable.encoding.get("chunksizes") or (1,) * variable.ndim
    is_compressed = any(variable.encoding.get(key) for key in ("zlib", "zstd", "szip", "bzip2", "blosc"))
    read = partial(_read, path, name)
    return LazyArray(variable.dims, variable.shape, dtype, read, grain, variable.attrs, is_compressed)


def _read(path: Path, name: str, region: Region) -> np.ndarray:
    import netCDF4

    # The file is opened for each slab, since every open variable keeps a cache of many megabytes.
    with _LIBRARY, reading(path), netCDF4.Dataset(path) as file:
        variable = file[name]
        variable.set_auto_maskandscale(False)
        return variable[region]


def _is_time(array: LazyArray) -> bool:
    return " since " in str(array.attrs.get("units"))


def _time_of(file: _File) -> str | None:
    """The name of a file's time coordinate, which may be a single value."""
    times = [name for name, array in file.arrays.items() if _is_time(array) and len(array.dims) < 2]
    axes = [name for name in times if file.arrays[name].dims == (name,)]
    named = [n for n in times if n.lower() == TIME or file.arrays[n].attrs.get("standard_name") == TIME]
    return next(iter([name for name in axes if name in named] + axes + named), None)


def _is_about(name: str, time: str, file: _File) -> bool:
    """Whether an array is the time coordinate or its bounds."""
    return name in (time, *referenced(file.arrays[time]))


def _give_times(
    files: list[_File], names: Sequence[str], spelling: str | None
) -> tuple[str | None, list[str]]:
    """Give the files a time axis in common units, from their names if they have none. Returns its name."""
    times = [_time_of(file) for file in files]
    time, notes = next(filter(None, times), None), []
    if time is not None and spelling is not None:
        raise InputError(
            f"--date does not apply, since {files[times.index(time)].path} has dates of its own."
        )
    if time is None:
        if (dated := dates_in(names, spelling)) is None:
            return None, []
        coordinate, time, notes = time_coordinate(dated.dates), TIME, dated.notes
        for file, value in zip(files, coordinate.values(), strict=True):
            if lengths := {array.sizes[TIME] for array in file.arrays.values() if TIME in array.dims} - {1}:
                raise InputError(f"{file.path} has {max(lengths)} times, but no dates for them.")
            has_axis = any(TIME in array.dims for array in file.arrays.values())
            file.arrays[TIME] = LazyArray.of(
                [TIME] * has_axis, [value] if has_axis else value, coordinate.attrs
            )
    dated_files = [file for file in files if time in file.arrays]
    for file in dated_files:
        if not file.arrays[time].dims:
            _add_time_axis(file, time)
        if not file.arrays[time].shape[0]:
            raise InputError(f"{file.path} holds no times. Leave it out with a glob.")
    _share_units(dated_files, time)
    # A file without times may hold only what the others do not, such as a land mask.
    timed = {name for file in dated_files for name in file.arrays if _is_timed(file, name, time)}
    for file in files:
        if odd := [name for name in file.arrays if name in timed and not _is_timed(file, name, time)]:
            raise InputError(f"{odd[0]} has no dates in {file.path}, though it has in other files.")
    return time, notes


def _is_timed(file: _File, name: str, time: str) -> bool:
    return time in file.arrays and file.arrays[time].dims[0] in file.arrays[name].dims


def _add_time_axis(file: _File, time: str) -> None:
    """Put the data of a file that has one date on an axis of that one date."""
    serving = {name for array in file.arrays.values() for name in (*array.dims, *referenced(array))}
    for name, array in file.arrays.items():
        if _is_about(name, time, file) or (array.dims and posixpath.basename(name) not in serving):
            file.arrays[name] = array.with_first_axis(time)


def _share_units(files: list[_File], time: str) -> None:
    """Count every variable of dates from one origin, where the files count from several."""
    import cftime

    def calendar(file: _File) -> str:
        name = str(file.arrays[time].attrs.get("calendar", "standard")).lower()
        return _CALENDARS.get(name, name)

    def units(file: _File, name: str) -> str:
        """Bounds may leave their units to their coordinate."""
        attrs = file.arrays[time].attrs if _is_about(name, time, file) else {}
        return str((attrs | file.arrays[name].attrs).get("units"))

    found = [(file, name, units(file, name)) for file in files for name in file.arrays]
    origins: dict[str, set[Any]] = defaultdict(set)
    for file, name, own in found:
        origins[name] |= {(own, file.arrays[name].dtype)} if " since " in own else set()
    for file in files:
        if calendar(file) != calendar(files[0]):
            raise InputError(f"{file.path} has the calendar {calendar(file)}, unlike {files[0].path}.")
    for file, name, own in found:
        if len(origins[time if _is_about(name, time, file) else name]) > 1:
            array, kind = file.arrays[name], file.arrays[time].attrs.get("calendar", "standard")
            with reading(file.path):
                values = np.ma.masked_invalid(array.unpacked(np.dtype(float)).values())
                seconds = cftime.date2num(cftime.num2date(values, own, kind), _EPOCH, kind)
            attrs = {key: value for key, value in array.attrs.items() if key not in CODING}
            seconds = np.ma.filled(np.ma.asarray(seconds, float), np.nan)
            file.arrays[name] = LazyArray.of(array.dims, seconds, attrs | {"units": _EPOCH})


def _constant(name: str, files: list[_File]) -> LazyArray:
    """An array without dates, which must be the same in all the files that hold it."""
    first = files[0].arrays[name]
    values = first.values() if files[1:] else None
    is_mapping = not first.dims and any(key in first.attrs for key in ("grid_mapping_name", "crs_wkt"))
    for file in files[1:]:
        array = file.arrays[name]
        if is_mapping and not all(is_same(array.attrs.get(key), value) for key, value in first.attrs.items()):
            raise InputError(f"{file.path} has another CRS than {files[0].path}: their {name} differs.")
        if array.dims != first.dims or not (is_mapping or is_same(array.values(), values)):
            raise InputError(
                f"{name} differs between {files[0].path} and {file.path}. The files must lie on one grid, "
                "and can be joined only along dates, which they hold or have in their names."
            )
    return first


def _periods(series: dict[str, list[_File]], time: str) -> list[_File]:
    """Files that cover all dates once, in order. Every variable must have each of those dates, once."""
    covers = {}
    for name, files in series.items():
        if not _is_about(name, time, files[0]):
            for before, after in pairwise(files):
                if after.arrays[time].values().min() <= before.arrays[time].values().max():
                    raise InputError(f"{before.path} and {after.path} hold {name} for the same dates.")
            covers[name] = np.concatenate([file.arrays[time].values() for file in files])
    if not covers:
        raise InputError(f"{series[time][0].path} holds dates, but no variable along them.")
    longest = max(covers, key=lambda name: len(covers[name]))
    for name, dates in covers.items():
        if not is_same(dates, covers[longest]):
            others = (f for f in series[longest] if not np.isin(f.arrays[time].values(), dates).all())
            odd = next(others, series[name][0])
            raise InputError(
                f"{name} does not have the dates that {longest} has, such as those of {odd.path}."
            )
    return series[longest]


def _checked_parts(name: str, files: list[_File], dim: str) -> list[LazyArray]:
    """A variable's part in each file, all alike but for their lengths along `dim`."""

    def described(array: LazyArray) -> str:
        sizes = ", ".join(key if key == dim else f"{key}: {size}" for key, size in array.sizes.items())
        units = f" in {array.attrs['units']}" if "units" in array.attrs else ""
        return f"{'text' if array.dtype.kind in 'OU' else array.dtype} ({sizes}){units}"

    parts = [file.arrays[name] for file in files]
    for file, part in zip(files, parts, strict=True):
        if described(part) != described(parts[0]):
            raise InputError(
                f"{name} is {described(part)} in {file.path}, but {described(parts[0])} in {files[0].path}."
            )
    return parts
