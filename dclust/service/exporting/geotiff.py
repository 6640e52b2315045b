"""One array of a result as a cloud-optimised GeoTIFF, with north up and the report's colours."""

import warnings
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dclust.data.catalogue.georeference import axis_of, matrix_through, raster_dims_of
from dclust.data.extras import import_extra
from dclust.engine.block import MISSING, NOISE
from dclust.errors import InputError, listed, warn
from dclust.report.colours import colours
from dclust.service.exporting.row_arrays import row_arrays, row_sizes

_TILE = 512
_WINDOW = 4 * _TILE
_MOST_BANDS = 65_535
_CACHE_BYTES = 2**27


def write_geotiff(result: Any, path: Path) -> None:
    """Write the first per-row array. Its dimensions other than y and x become bands."""
    import_extra("rioxarray", "raster", "Writing GeoTIFF")
    import rasterio
    from rasterio.shutil import copy

    array, rows = result[row_arrays(result)[0]], tuple(row_sizes(result))
    dims = _map_dims(array, rows)
    bands = {dim: size for dim, size in array.sizes.items() if dim not in dims}
    if (n_bands := int(np.prod(list(bands.values())))) > _MOST_BANDS:
        raise InputError(f"A GeoTIFF holds {_MOST_BANDS:,} bands, and this needs {n_bands:,}. Export NetCDF.")
    array, placement = _north_up(
        array.transpose(*bands, *dims), result, dims == raster_dims_of(rows, array.attrs)
    )
    coding = (
        _label_coding(result["cluster"].values) if array.name == "labels" else _Coding(array.dtype, np.nan)
    )
    height, width = array.shape[-2:]
    profile = {
        "height": height,
        "width": width,
        "count": n_bands,
        "dtype": coding.dtype,
        "nodata": coding.nodata,
    }
    layout = {
        "tiled": True,
        "blockxsize": _TILE,
        "blockysize": _TILE,
        "interleave": "band",
        "bigtiff": "if_safer",
    }

    # GDAL would put what the format cannot hold in a second file, which is not kept.
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        # GDAL makes a cloud-optimised file only as a copy.
        with rasterio.open(
            draft := path.with_suffix(".draft"), "w", "GTiff", **profile, **layout, **placement
        ) as file:
            if coding.palette and n_bands == 1:  # the format has no palette for several bands
                file.write_colormap(1, coding.palette)
            file.update_tags(**coding.tags)
            for number, place in enumerate(np.ndindex(*bands.values()), 1):
                band = array[place]
                about = ", ".join(
                    f"{dim} {band[dim].values if dim in band.coords else at}"
                    for dim, at in zip(bands, place, strict=True)
                )
                file.set_band_description(number, about or str(array.name))
                for top, left in product(range(0, height, _WINDOW), range(0, width, _WINDOW)):
                    values = band.variable[top : top + _WINDOW, left : left + _WINDOW].values
                    window = (top, top + values.shape[0]), (left, left + values.shape[1])
                    file.write(coding.coded(values), number, window=window)
        copy(
            draft,
            path,
            "COG",
            compress="deflate",
            level=1,
            resampling="nearest",
            bigtiff="if_safer",
            num_threads="all_cpus",
        )
        with rasterio.open(path) as file:
            if placement and not file.crs:
                cause = "The format cannot hold the input's" if placement["crs"] else "The input states no"
                warn(f"{cause} reference system, so the GeoTIFF has no place on a map.")


def _map_dims(array: Any, rows: tuple[str, ...]) -> tuple[str, str]:
    """Return the dimensions of y and x. Rows along only one of them, as in a section, are no map."""
    axes = {axis_of(dim, array[dim].attrs if dim in array.coords else {}): dim for dim in rows}
    if "Y" in axes and "X" in axes and "spatial:dimensions" not in array.attrs:
        return axes["Y"], axes["X"]
    if ("Y" in axes) != ("X" in axes) or (dims := raster_dims_of(rows, array.attrs)) is None:
        raise InputError(
            f"A GeoTIFF needs rows on a grid of y and x, but these lie along {listed(rows)}. "
            "Export NetCDF or a table."
        )
    return dims


class _Coding(NamedTuple):
    """How values are stored. A palette needs unsigned ones, so missing rows and noise take the top two."""

    dtype: np.dtype
    nodata: float
    palette: dict[int, tuple[int, ...]] | None = None

    @property
    def tags(self) -> dict[str, int]:
        return {"noise": int(self.nodata) - 1} if self.palette else {}

    def coded(self, values: np.ndarray) -> np.ndarray:
        if self.palette is None:
            return values
        stored = values.astype(self.dtype)
        stored[values == MISSING], stored[values == NOISE] = self.nodata, self.nodata - 1
        return stored


def _label_coding(ids: np.ndarray) -> _Coding:
    dtype = np.min_scalar_type(int(ids.max(initial=0)) + 2)
    if dtype.itemsize > 2:
        return _Coding(np.dtype(np.int32), MISSING)
    highest = int(np.iinfo(dtype).max)
    shades = (255 * colours([*ids, NOISE, MISSING])).round().astype(int).tolist()
    return _Coding(
        dtype, highest, dict(zip([*ids.tolist(), highest - 1, highest], map(tuple, shades), strict=True))
    )


def _north_up(array: Any, result: Any, has_stored_axes: bool) -> tuple[Any, dict[str, Any]]:
    """Return the array, flipped if its first line is the southernmost, and its `crs` and `transform`.

    `has_stored_axes` says whether its y and x are those for which the result's transform was made.
    """
    from affine import Affine

    y, x = array.dims[-2:]
    mapping = result.variables.get(array.attrs.get("grid_mapping"))
    is_geographic = x in array.coords and str(array[x].attrs.get("units")).startswith("degree")
    is_geographic |= (y, x) in (("lat", "lon"), ("latitude", "longitude"))
    crs = array.assign_coords({array.attrs["grid_mapping"]: mapping} if mapping is not None else {}).rio.crs
    has_moved_pole = x == "rlon" or array[x].attrs.get("standard_name") == "grid_longitude"
    crs = crs or ("EPSG:4326" if is_geographic and mapping is None and not has_moved_pole else None)
    if has_stored_axes and mapping is not None and "GeoTransform" in mapping.attrs:
        transform = Affine.from_gdal(*map(float, mapping.attrs["GeoTransform"].split()))
    elif y in array.coords and x in array.coords:
        transform = _transform_through(array[y].values, array[x].values, is_geographic)
    else:
        warn(f"The rows have no coordinates along {y} and {x}, so the GeoTIFF has no place on a map.")
        return array, {}
    if transform.is_rectilinear and transform.e > 0 and crs:
        array = array.isel({y: slice(None, None, -1)})
        transform *= Affine.translation(0, array.sizes[y]) * Affine.scale(1, -1)
    return array, {"crs": crs, "transform": transform}


def _transform_through(ys: np.ndarray, xs: np.ndarray, is_geographic: bool) -> Any:
    from affine import Affine

    are_numbers = ys.dtype.kind in "iuf" and xs.dtype.kind in "iuf"
    if are_numbers and is_geographic:  # a range across Greenwich starts again from 0
        xs = np.unwrap(xs.astype(float), period=360)
        xs -= 360 if xs[0] >= 180 else 0
    if not are_numbers or (matrix := matrix_through([ys, xs], centre=0, step=np.nan)) is None:
        raise InputError(
            "A GeoTIFF needs evenly spaced coordinates, and these are not. Export NetCDF or a table."
        )
    return Affine(*matrix[:2].ravel())
