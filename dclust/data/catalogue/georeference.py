"""Where a raster lies on the Earth: its reference system and its affine transform.

CF's grid mapping, GDAL's `_CRS`, and GeoZarr's `proj:` and `spatial:` attributes each say so. A result
keeps what its input had, and gains a grid mapping, which is what rioxarray and older GDAL read.
"""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import Attributes
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.grid import Grid
from dclust.data.catalogue.stores import Catalogue
from dclust.data.chunks.picks import Pick

_MAPPING = "spatial_ref"
_TRANSFORM = "spatial:transform"
_AXES = {"Y": r"(?i)y|r?lat(itude)?|northing", "X": r"(?i)x|r?lon(gitude)?|easting"}
_CF_AXES = {
    "Y": r"Y|projection_y_coordinate|(grid_)?latitude|degrees?_?(north|N)",
    "X": r"X|projection_x_coordinate|(grid_)?longitude|degrees?_?(east|E)",
}
_GEOGRAPHIC = re.compile(r'GEOG(CS|CRS)\[|(EPSG:4326|OGC:CRS84)$|.*/EPSG/0/4326$|\{[^{]*"GeographicCRS"')
# A regular coordinate strays from its line by less than this share of a step.
_IRREGULARITY = 0.01


def coordinates_of(catalogue: Catalogue, field: Field) -> dict[str, Field]:
    """An array's coordinates, with those that its transform implies."""
    coords, stated = catalogue.coordinates(field), _stated(catalogue, field)
    if not stated or (dims := raster_dims_of(field.dims, stated)) is None:
        return coords
    matrix, is_geographic = _stated_matrix(stated, field, dims), _GEOGRAPHIC.match(_crs(stated) or "")
    for dim, axis, row, unit in zip(dims, "YX", (1, 0), ("degrees_north", "degrees_east"), strict=True):
        size = field.sizes[dim]
        if matrix is not None and _is_upright(matrix) and (dim not in coords or coords[dim].shape != (size,)):
            centres = matrix[row, 2] + matrix[row, row] * (np.arange(size) + 0.5)
            coords[dim] = Field(f"the {dim} of {field.name}", (dim,), centres)
        if dim in coords:
            about = {"axis": axis} | ({"units": unit} if is_geographic else {})
            coords[dim] = replace(coords[dim], attrs=about | coords[dim].attrs)
    return coords


def placed(
    grid: Grid, catalogue: Catalogue, field: Field, coords: Mapping[str, Field], picks: Mapping[str, Pick]
) -> Grid:
    """The grid, with the reference system of an array and the transform of the part that is picked.

    `field` and `coords` are as they were before the picks.
    """
    # CF allows a path to a grid mapping in another group, but a result has only one group.
    if (base := posixpath.basename(str(field.attrs.get("grid_mapping")))) in grid.coords:
        grid = replace(grid, grid_mapping=base)
    stated, name = _stated(catalogue, field), grid.grid_mapping or _MAPPING
    mapping = grid.coords.get(name)
    if grid.grid_mapping is None and (crs := _crs(stated)):
        mapping = Field(name, (), np.zeros((), np.int32), {"crs_wkt": crs, "spatial_ref": crs})
    elif grid.grid_mapping is None:
        mapping = None
    given = dict(mapping.attrs) if mapping else {}
    if not (stated or "GeoTransform" in given) or (dims := raster_dims_of(field.dims, stated)) is None:
        return grid
    matrix = _stated_matrix(stated, field, dims)
    if len(numbers := str(given.pop("GeoTransform", "")).split()) == 6 and matrix is None:
        matrix = np.vstack([np.array(numbers, float).reshape(2, 3)[:, [1, 2, 0]], [0, 0, 1]])
    if (matrix is None or _is_upright(matrix)) and all(field.sizes[d] > 1 and d in coords for d in dims):
        # A transform goes stale when xarray cuts its array. One that still holds has the exact digits.
        implied = _matrix_of(coords, dims)
        matrix = matrix if _agree(matrix, implied, *(field.sizes[dim] for dim in dims)) else implied
    along = [np.asarray(picks.get(dim, range(field.sizes[dim]))) for dim in dims]
    cut = matrix_through(along, centre=0.5, step=1)
    attributes = {key: value for key, value in stated.items() if not key.startswith("spatial:")}
    if matrix is not None and cut is not None:
        matrix = matrix @ cut
        given["GeoTransform"] = " ".join(map(str, matrix[:2, [2, 0, 1]].ravel().tolist()))
        if _TRANSFORM in stated:
            attributes |= _spatial_attributes(matrix, dims, *map(len, along))
    if mapping is not None:
        grid = replace(grid, coords=grid.coords | {name: replace(mapping, attrs=given)}, grid_mapping=name)
    return replace(grid, raster_dims=dims, raster_attributes=attributes)


def _stated(catalogue: Catalogue, field: Field) -> dict[str, Any]:
    """The attributes of GDAL and GeoZarr that hold for an array. An overview covers what its source does."""
    stated = catalogue.georeference(field)
    source = catalogue.overview_source(field)
    if source is None or _TRANSFORM in stated:
        return stated
    stated = catalogue.georeference(source) | stated
    if (dims := raster_dims_of(source.dims, stated)) is None or not set(dims) <= set(field.dims):
        return stated
    matrix = _matrix_of(coordinates_of(catalogue, source), dims)
    stated = {key: value for key, value in stated.items() if not key.startswith("spatial:")}
    if matrix is None:
        return stated
    scales = [source.sizes[dim] / field.sizes[dim] for dim in reversed(dims)]
    return stated | _spatial_attributes(matrix * [*scales, 1], dims, *(field.sizes[dim] for dim in dims))


def _crs(stated: Attributes) -> str | None:
    """In any form that PROJ reads."""
    gdal = stated["_CRS"] if isinstance(stated.get("_CRS"), dict) else {}
    forms = [stated.get("proj:wkt2"), gdal.get("wkt"), stated.get("proj:code"), gdal.get("url")]
    forms += [f"EPSG:{stated['proj:epsg']}"] if stated.get("proj:epsg") else []
    found = next(filter(None, [*forms, stated.get("proj:projjson"), gdal.get("projjson")]), None)
    return found if found is None or isinstance(found, str) else json.dumps(found)


def raster_dims_of(every: tuple[str, ...], stated: Attributes) -> tuple[str, str] | None:
    """The dimensions of y and x: as stated, or by their names, or else the last two."""
    named = [dim for pattern in _AXES.values() for dim in every if re.fullmatch(pattern, dim)]
    for dims in (list(stated.get("spatial:dimensions") or ())[-2:], named, every[-2:]):
        if len(dims) == 2 and set(dims) <= set(every):
            return dims[0], dims[1]
    return None


def axis_of(dim: str, attrs: Attributes) -> str | None:
    """Return "Y" or "X" for an axis of a map, by its coordinate's CF attributes or else by its name."""
    said = [str(attrs.get(key)) for key in ("axis", "standard_name", "units")]
    by_attrs = (axis for axis in _AXES for text in said if re.fullmatch(_CF_AXES[axis], text))
    return next(by_attrs, None) or next((axis for axis in _AXES if re.fullmatch(_AXES[axis], dim)), None)


def _stated_matrix(stated: Attributes, field: Field, dims: tuple[str, str]) -> np.ndarray | None:
    """GeoZarr's transform, as the matrix from (column, row, 1) at the cells' corners to (x, y, 1)."""
    shape = [field.sizes[dim] for dim in dims]
    is_affine = stated.get("spatial:transform_type", "affine") == "affine"
    if (
        not is_affine
        or len(stated.get(_TRANSFORM) or ()) < 6
        or list(stated.get("spatial:shape", shape)) != shape
    ):
        return None
    matrix = np.vstack([np.reshape(stated[_TRANSFORM][:6], (2, 3)), [0.0, 0.0, 1.0]])
    if stated.get("spatial:registration") == "node":
        matrix[:2, 2] -= matrix[:2, :2].sum(axis=1) / 2
    return matrix


def _agree(stated: np.ndarray | None, implied: np.ndarray | None, height: int, width: int) -> bool:
    """Return whether two transforms put the corners of a raster in the same place."""
    if stated is None or implied is None:
        return False
    in_cells = np.linalg.solve(implied, stated - implied) @ [[0, width], [0, height], [1, 1]]
    return bool(np.abs(in_cells).max() < _IRREGULARITY)


def _is_upright(matrix: np.ndarray) -> bool:
    return not (matrix[0, 1] or matrix[1, 0])


def _matrix_of(coords: Mapping[str, Field], dims: tuple[str, str]) -> np.ndarray | None:
    if not all(dim in coords and coords[dim].is_numeric for dim in dims):
        return None
    return matrix_through([coords[dim].values() for dim in dims], centre=0, step=np.nan)


def matrix_through(axes: list[np.ndarray], centre: float, step: float) -> np.ndarray | None:
    """The transform whose cells are centred on the values of y and x plus `centre`, if evenly spaced.

    `step` is the size of a cell that has no neighbour.
    """
    matrix = np.eye(3)
    for row, values in enumerate(axis.astype(np.float64) for axis in reversed(axes)):
        size = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else step
        if not np.abs(values - values[0] - size * np.arange(len(values))).max() < _IRREGULARITY * abs(size):
            return None
        matrix[row, [row, 2]] = size, values[0] + centre - size / 2
    return matrix


def _spatial_attributes(matrix: np.ndarray, dims: tuple[str, str], height: int, width: int) -> dict[str, Any]:
    corners = (matrix @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])[:2]
    return {
        "spatial:dimensions": list(dims),
        "spatial:registration": "pixel",
        "spatial:shape": [height, width],
        "spatial:bbox": [*corners.min(axis=1).tolist(), *corners.max(axis=1).tolist()],
        _TRANSFORM: matrix[:2].ravel().tolist(),
    }
