"""GeoTIFF and whatever else GDAL reads: one scene, or a file for each date, each band or both."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import working_dtype
from dclust.data.extras import import_extra
from dclust.data.importing.arrays.copying import LazyArray, Region, joined
from dclust.data.importing.arrays.dates_in_names import dates_in
from dclust.data.importing.arrays.grids import TIME, grid_source, time_coordinate, unpacking_note
from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source, array_names, reading
from dclust.errors import InputError, listed

_BAND, _MAPPING = "band", "spatial_ref"
# A word that may say what a file holds, unlike the codes of satellites, orbits and versions.
_SUBJECT = re.compile(r"(?i)b(and)?\d+a?|[a-z]{3,}")
_SHIFT_PIXELS = 1e-3  # by which grids may differ, as rounding in their headers makes them


@dataclass(frozen=True)
class _Raster:
    """One file's header, and its values along band, y and x."""

    path: Path
    crs: Any
    transform: Any
    stored: str
    band_names: tuple[str, ...] | None
    array: LazyArray


def raster_source(files: Files, options: Options) -> Source:
    """Check that the files lie on one grid, and arrange them by the dates and the bands in their names."""
    options.refuse_all_but(("date",), "rasters")
    import_extra("rioxarray", "raster", "Reading rasters")
    from rasterio.errors import NotGeoreferencedWarning

    # A plain image needs no place on the Earth. A filter cannot be scoped to the reading threads.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    rasters = [_raster(path) for path in files.paths]
    for raster in rasters[1:]:
        _check_grid(raster, rasters[0])
    names = [os.path.splitext(name)[0] for name in files.names]  # noqa: PTH122
    dated = dates_in(names, options.date)
    dates, by_band = _arranged(rasters, dated.dates if dated else None, dated.rests if dated else names)
    if dated and len(by_band) == 1 and options.date is None:
        _check_one_subject(files.paths, dated.rests)
    arrays, notes = _coordinates(rasters[0]), dated.notes if dated else []
    if dates:
        arrays[TIME] = time_coordinate(dates)
    for name, series in by_band.items():
        for raster in series[1:]:
            _check_bands(raster, series[0])
        parts = [raster.array for raster in series]
        if parts[0].shape[0] == 1 and (dates or len(by_band) > 1):
            parts = list(map(_only_band, parts))
        else:
            dim = _BAND if len(by_band) == 1 else f"{name}_{_BAND}"
            labels = series[0].band_names or np.arange(1, parts[0].shape[0] + 1)
            arrays[dim] = LazyArray.of([dim], labels, {})
            parts = [replace(part, dims=(dim, "y", "x")) for part in parts]
        arrays[name] = joined([part.with_first_axis(TIME) for part in parts], 0) if dates else parts[0]
        notes += unpacking_note(name, parts)
    return grid_source(arrays, notes, {})


def _raster(path: Path) -> _Raster:
    """Read a file's header. Bands that differ in their coding, or that have a mask, are read as floats."""
    import rasterio
    from rasterio.enums import ColorInterp, MaskFlags

    with reading(path), rasterio.open(path) as file:
        if not file.count:
            raise InputError(
                f"{path} holds several data sets: {listed(file.subdatasets, 3)}. "
                "Choose one with gdal_translate."
            )
        if any("complex" in dtype for dtype in file.dtypes):
            raise InputError(f"{path} holds complex numbers. Save their amplitude, or each part as a band.")
        is_masked = any(MaskFlags.per_dataset in flags for flags in file.mask_flag_enums)
        bands = [n for n in range(file.count) if not (is_masked and file.colorinterp[n] == ColorInterp.alpha)]
        codings = [
            _coding(file.nodatavals[n], file.scales[n], file.offsets[n], file.dtypes[n]) for n in bands
        ]
        labels = tuple(file.descriptions[n] for n in bands)
        attrs = {"grid_mapping": _MAPPING}
        for key, values in (("long_name", labels), ("units", file.units)):
            attrs |= {key: values[0]} if values[0] and len(set(values)) == 1 else {}
        dtype, shape = np.result_type(*file.dtypes), (len(bands), file.height, file.width)
        if is_masked or len(set(file.dtypes)) > 1 or len(set(map(repr, codings))) > 1:
            dtype = np.result_type(*(working_dtype(dtype, coding) for coding in codings))
            read = partial(_read_unpacked, path, bands, dtype)
        else:
            read, attrs = partial(_read, path), attrs | codings[0]
        grain = (
            len(bands) if file.interleaving == rasterio.enums.Interleaving.pixel else 1,
            *file.block_shapes[0],
        )
        array = LazyArray((_BAND, "y", "x"), shape, dtype, read, grain, attrs)
        are_names = all(labels) and len(set(labels)) == len(labels)
        return _Raster(path, file.crs, file.transform, file.dtypes[0], labels if are_names else None, array)


def _coding(nodata: float | None, scale: float, offset: float, dtype: str) -> dict[str, Any]:
    """A band's nodata, scale and offset as CF attributes. A nodata beyond its type marks nothing."""
    coding: dict[str, Any] = (
        {"scale_factor": scale, "add_offset": offset} if (scale, offset) != (1, 0) else {}
    )
    if nodata is None:
        return coding
    if np.dtype(dtype).kind == "f":
        return coding | {"_FillValue": nodata}
    can_be_stored = np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max and nodata == int(nodata)
    return coding | ({"_FillValue": int(nodata)} if can_be_stored else {})


def _read(path: Path, region: Region) -> np.ndarray:
    import rasterio

    bands, *window = ((cut.start, cut.stop) for cut in region)
    # The file is opened for each slab, since a handle serves one thread, and caches all that it reads.
    with reading(path), rasterio.open(path, sharing=False) as file:
        return file.read([band + 1 for band in range(*bands)], window=tuple(window))


def _read_unpacked(path: Path, bands: list[int], dtype: np.dtype, region: Region) -> np.ndarray:
    import rasterio

    window, planes = tuple((cut.start, cut.stop) for cut in region[1:]), []
    with reading(path), rasterio.open(path, sharing=False) as file:
        for band in bands[region[0]]:
            stored = file.read(band + 1, window=window, masked=True)
            values = stored.data * np.float64(file.scales[band]) + file.offsets[band]
            # Where a file has both a mask and nodata, GDAL heeds only the mask.
            values[np.ma.getmaskarray(stored) | (stored.data == file.nodatavals[band])] = np.nan
            planes.append(values.astype(dtype))
    return np.array(planes)


def _only_band(array: LazyArray) -> LazyArray:
    def read(region: Region) -> np.ndarray:
        return array.read((slice(0, 1), *region))[0]

    return replace(array, dims=array.dims[1:], shape=array.shape[1:], grain=array.grain[1:], read=read)


def _coordinates(raster: _Raster) -> dict[str, LazyArray]:
    """The grid mapping and, unless the grid is rotated, x and y, as rioxarray writes them."""
    import xarray
    from rioxarray.rioxarray import affine_to_coords

    _, height, width = raster.array.shape
    is_upright = not (raster.transform.b or raster.transform.d)
    grid = xarray.Dataset(coords=affine_to_coords(raster.transform, width, height) if is_upright else {})
    grid = grid.rio.write_transform(raster.transform, _MAPPING)
    if raster.crs:
        grid = grid.rio.write_crs(raster.crs, _MAPPING)
        grid = grid.rio.write_coordinate_system() if is_upright else grid
    return {str(name): LazyArray.of(each.dims, each.values, each.attrs) for name, each in grid.coords.items()}


def _check_grid(raster: _Raster, first: _Raster) -> None:
    if raster.crs != first.crs:
        own, wanted = (each.crs.to_string()[:60] if each.crs else "none" for each in (raster, first))
        raise InputError(
            f"{raster.path} has another CRS ({own}) than {first.path} ({wanted}). "
            "Reproject it, as with gdalwarp."
        )
    height, width = first.array.shape[1:]
    corners = np.array([[0, width, 0], [0, 0, height], [1, 1, 1]])
    own_matrix, first_matrix = (np.reshape(tuple(each.transform), (3, 3)) for each in (raster, first))
    shift = np.abs(np.linalg.solve(first_matrix, own_matrix @ corners) - corners).max()
    if raster.array.shape[1:] != (height, width) or shift > _SHIFT_PIXELS:
        own, wanted = (
            f"{each.array.shape[1]} x {each.array.shape[2]} pixels of {each.transform.a:g} "
            f"from ({each.transform.c:.10g}, {each.transform.f:.10g})"
            for each in (raster, first)
        )
        raise InputError(
            f"{raster.path} lies on another grid ({own}) than {first.path} ({wanted}). Resample it, as with "
            "gdalwarp, or if the files are tiles, import the mosaic that gdalbuildvrt makes of them."
        )


def _check_bands(raster: _Raster, first: _Raster) -> None:
    """Refuse a date whose bands are not those of the first."""

    def described(each: _Raster) -> str:
        count = each.array.shape[0]
        names = f" ({', '.join(each.band_names)})" if each.band_names and count > 1 else ""
        return f"{count} band{'s' * (count > 1)} of {each.stored}{names}"

    if described(raster) != described(first):
        raise InputError(f"{raster.path} has {described(raster)}, but {first.path} has {described(first)}.")


def _arranged(
    rasters: Sequence[_Raster], dates: Sequence[datetime] | None, names: Sequence[str]
) -> tuple[list[datetime], dict[str, list[_Raster]]]:
    """The dates in order, and for each array of the store its file of each date."""
    scenes = defaultdict(list)
    for number in range(len(rasters)):
        scenes[dates[number] if dates else datetime.min].append(number)
    fullest = max(scenes.values(), key=len)
    by_band: dict[str, list[_Raster]] = {band: [] for band in _distinctions([names[n] for n in fullest])}
    for date in sorted(scenes):
        bands = _distinctions([names[number] for number in scenes[date]])
        own = [rasters[number].path for number in scenes[date]]
        if len(own) > 1 and ("" in bands or len(set(bands)) < len(bands)):
            raise InputError(f"{listed(own, 3)} have the same date, and their names give no distinct bands.")
        if set(bands) != set(by_band):
            one, other = (rasters[number].path for number in fullest[:2])
            raise InputError(
                f"{one} and {other} have the same date. Remove one if it is a duplicate. If they are bands, "
                f"each date needs {listed(by_band)}, but {date:%Y-%m-%d} has only {listed(own, 4)}."
            )
        for band, number in zip(bands, scenes[date], strict=True):
            by_band[band].append(rasters[number])
    titles = {band: f"{_BAND}_{band}" if band[:1].isdigit() else band or "data" for band in by_band}
    stored = array_names(titles.values(), ("x", "y", TIME, _BAND, _MAPPING))
    return sorted(scenes) if dates else [], {stored[titles[band]]: series for band, series in by_band.items()}


def _check_one_subject(paths: Sequence[Path], names: Sequence[str]) -> None:
    """Refuse to make one series of files whose names suggest different bands, such as red and nir."""
    subjects = [set(filter(_SUBJECT.fullmatch, own.lower().split("_"))) for own in _distinctions(names)]
    for path, own in zip(paths, subjects, strict=True):
        if own != subjects[0]:
            raise InputError(
                f"{paths[0]} and {path} seem to hold different bands, but share no date. Choose one band "
                "with a glob or, if they are one series, spell their dates with --date, as in '%Y-%m-%d'."
            )


def _distinctions(names: Sequence[str]) -> list[str]:
    """Each name without the words that all of them have: B04 and B08, of scene_B04_10m and scene_B08_10m."""
    words = [re.findall(r"[^\W_]+", name) for name in names]
    shared = set.intersection(*map(set, words))
    return ["_".join(dict.fromkeys(word for word in own if word not in shared)) for own in words]
