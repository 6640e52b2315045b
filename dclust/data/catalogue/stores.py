"""The arrays of a store, by name, with their dimensions and coordinates."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from html import unescape
from types import MappingProxyType
from typing import Any

import numpy as np

from dclust.data.catalogue.cf_decoding import MASKS, with_masks
from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.valid_range import Limits, valid_limits
from dclust.data.chunks.codecs import Encoding
from dclust.data.chunks.csr import SparseRows
from dclust.data.chunks.nullable import NullableArray
from dclust.data.chunks.stored_array import StoredArray
from dclust.data.storage.icechunk import Snapshot, is_repository
from dclust.data.storage.objects import Objects, objects_at
from dclust.errors import InputError, listed

Node = dict[str, Any]  # Zarr 3 metadata, or Zarr 2's with the same `node_type` and `attributes`

# AnnData keeps each of these as a group, but they stand for one array.
_COMPOSITES = ("categorical", "csc_matrix", "csr_matrix", "nullable-boolean", "nullable-integer")
_TEXT = "nullable-string-array"
_WRITTEN_BY_GDAL = ("_CRS", "COLOR_INTERPRETATION", "AREA_OR_POINT")
# A fill value of this size, such as 255, -9999 or 1e20, was chosen to be unlike any measurement.
_UNLIKE_DATA = 99


def geo_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes with which GDAL and GeoZarr place a raster."""
    found = {key: value for key, value in attrs.items() if str(key).startswith(("_CRS", "proj:", "spatial:"))}
    entries = attrs.get("zarr_conventions", ()) if found else ()
    entries = [entry for entry in entries if re.search("proj|spatial", str(entry.get("name")))]
    return found | ({"zarr_conventions": entries} if entries else {})


def _folders(path: str) -> list[str]:
    """The groups that hold an array, the nearest first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in reversed(range(len(parts)))]


class Catalogue:
    """The arrays that `[input]` can name."""

    title: str
    names: list[str]
    is_anndata: bool = False
    snapshot: str | None = None  # of an Icechunk repository
    stacked: Mapping[str, list[str]] = MappingProxyType({})  # the levels of each MultiIndex

    def find(self, name: str) -> Field | None:
        raise NotImplementedError

    def coordinates(self, field: Field) -> dict[str, Field]:
        raise NotImplementedError

    def data_names(self) -> list[str]:
        """The arrays that are not coordinates of another."""
        raise NotImplementedError

    def georeference(self, field: Field) -> dict[str, Any]:
        """The `geo_attributes` of an array, with those that it inherits."""
        raise NotImplementedError

    def overview_source(self, field: Field) -> Field | None:
        """The finer array of which this is an overview."""
        return None

    def sources(self, field: Field) -> list[Field]:
        """Return the arrays from which an array is derived, or else the array itself."""
        return [field]

    def limits(self, field: Field) -> Limits | None:
        return valid_limits(field.name, field.attrs, field.array.dtype)

    def field(self, name: str, key: str) -> Field:
        """The array that a key of `[input]` names."""
        if (found := self.find(name)) is not None:
            return found
        close = get_close_matches(name, self.names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It holds: {listed(self.names)}."
        raise InputError(f"{key}: {self.title} has no array {name!r}. {hint}")


class StoreCatalogue(Catalogue):
    """The arrays of a Zarr store, or of one snapshot of an Icechunk repository.

    It reads each node's own metadata, since consolidated metadata goes stale after an append.
    """

    def __init__(self, location: str, **version: str) -> None:
        self.title = location
        self.objects: Objects = objects_at(location)
        self._nodes: dict[str, Node | None] = {}
        if self.node("") is None and is_repository(self.objects):
            self.objects = pinned = Snapshot.find(location, **version)
            self._nodes, self.snapshot = {}, pinned.snapshot
        elif version:
            raise InputError(f"{listed(version)}: {location} is not an Icechunk repository.")
        self.is_anndata = self.attributes("").get("encoding-type") == "anndata"
        if self.node("") is None and not self.names:
            if self.snapshot:
                raise InputError(
                    f"The snapshot {self.snapshot} of {location} is empty: nothing was committed."
                )
            raise InputError(f"{location} is not a Zarr store: it has no zarr.json, .zgroup or .zarray.")

    def node(self, path: str) -> Node | None:
        """Return the metadata of an array or a group, or None if there is none."""
        if path not in self._nodes:
            node = self._document(path, "zarr.json")
            for name, kind in () if self.snapshot else ((".zarray", "array"), (".zgroup", "group")):
                if node is None and (node := self._document(path, name)) is not None:
                    node |= {"node_type": kind, "attributes": self._document(path, ".zattrs")}
            self._nodes[path] = node
        return self._nodes[path]

    def attributes(self, path: str) -> dict[str, Any]:
        return (self.node(path) or {}).get("attributes") or {}

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self._walk(""))

    def data_names(self) -> list[str]:
        serving = set()
        for name in self.names:
            named = [*self._axes(name, 0), *self._referenced(name), str(self.attributes(name).get("bounds"))]
            serving |= {posixpath.join(folder, other) for other in named for folder in _folders(name)}
        return [name for name in self.names if name not in serving or not name]

    def find(self, name: str) -> Field | None:
        path = posixpath.normpath("/" + name).strip("/")
        path = "" if path == "data" and self._is_array("") else path  # the name of an array at the root
        if not self._is_array(path):
            return None
        attrs, categories = self.attributes(path), None
        array: StoredArray | SparseRows | NullableArray
        match attrs.get("encoding-type"):
            case "csc_matrix":
                raise InputError(f"{path} is stored by columns (CSC). Save it by rows: X.tocsr() in SciPy.")
            case "csr_matrix":
                parts = (self._stored(f"{path}/{part}") for part in ("data", "indices", "indptr"))
                array = SparseRows(tuple(attrs["shape"]), *parts)
            case "categorical":
                array = self._stored(f"{path}/codes")
                categories = self.field(f"{path}/categories", path).values()
            case "nullable-boolean" | "nullable-integer":
                array = NullableArray(self._stored(f"{path}/values"), self._stored(f"{path}/mask"))
                attrs = attrs | ({"dtype": "bool"} if array.values.dtype == bool else {})
            case kind:
                array = self._stored(f"{path}/values" if kind == _TEXT else path)
        axes = self._axes(path, len(array.shape))
        if isinstance(array, StoredArray) and self._fill_is_mask(path, array.encoding.fill):
            attrs = {"_FillValue": array.encoding.fill} | attrs
        attrs = {key: value for key, value in attrs.items() if not key.startswith(("_ARRAY_D", "encoding-"))}
        named = len(set(axes)) == len(axes) == len(array.shape)
        axes = axes if named else tuple(f"dim_{number}" for number in range(len(array.shape)))
        return Field(path or "data", axes, array, with_masks(attrs, array.dtype), named, categories)

    def coordinates(self, field: Field) -> dict[str, Field]:
        found = {}
        for name in [*field.axes, *self._referenced(field.name)] if field.named else []:
            coordinate = self._index_of(name) or self._channels(field, name)
            for path in (posixpath.join(folder, name) for folder in _folders(field.name)):
                coordinate = coordinate or (self.find(path) if path != field.name else None)
            if coordinate is not None and name in field.axes and len(coordinate.axes) == 1:
                coordinate = replace(coordinate, axes=(name,))
            if coordinate is not None and set(coordinate.axes) <= set(field.axes):
                found[posixpath.basename(name)] = coordinate
        return found

    def georeference(self, field: Field) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for attrs in [
            *map(self.attributes, reversed(_folders(field.name))),
            self._level(field.name)[1],
            field.attrs,
        ]:
            own = geo_attributes(attrs)
            if any(key.startswith("proj:") for key in own):  # one system replaces another as a whole
                found = {key: value for key, value in found.items() if not key.startswith("proj:")}
            found |= own
        if not found and "COLOR_INTERPRETATION" in field.attrs and "grid_mapping" not in field.attrs:
            # GDAL keeps the system of an array with several bands in a file of its own.
            text = bytes(self.objects.read("pam.aux.xml")[0] or b"").decode(errors="replace")
            name = rf'<Array name="[^"]*/{re.escape(field.name)}(?: [^"]*)?">'
            if system := re.search(rf"{name}(?:(?!</Array>).)*?<SRS[^>]*>(.*?)</SRS>", text, re.DOTALL):
                return {"_CRS": {"wkt": unescape(system[1])}}
        return found

    def overview_source(self, field: Field) -> Field | None:
        found = self.find(source) if (source := self._derived_from(field.name)) else None
        return found if found and sum(found.shape) > sum(field.shape) else None

    def _derived_from(self, path: str) -> str | None:
        folder, level = self._level(path)
        if "derived_from" not in level:
            return None
        source = posixpath.join(folder, level["derived_from"])
        return source if self._is_array(source) else posixpath.join(source, posixpath.basename(path))

    def _level(self, path: str) -> tuple[str, dict[str, Any]]:
        """The group of the GeoZarr pyramid that holds an array, and the array's entry in its layout."""
        for folder in _folders(path):
            pyramid = self.attributes(folder).get("multiscales")
            for level in pyramid.get("layout", ()) if isinstance(pyramid, dict) else ():
                if f"{path}/".startswith(posixpath.join(folder, str(level.get("asset")), "")):
                    return folder, level
        return "", {}

    def _document(self, path: str, name: str) -> Node | None:
        key = posixpath.join(path, name)
        try:
            data, _ = self.objects.read(key)
            return None if data is None else dict(json.loads(bytes(data)))
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(f"The metadata {key} of {self.title} is damaged: {error}.") from None

    def _is_array(self, path: str) -> bool:
        kind = self.attributes(path).get("encoding-type")
        return (self.node(path) or {}).get("node_type") == "array" or kind in (*_COMPOSITES, _TEXT)

    def _walk(self, path: str) -> Iterator[str]:
        if self._is_array(path):
            yield path
        elif (children := self.objects.folders(path)) is None:
            yield from filter(self._is_array, self._consolidated_names())
        else:
            paths = [posixpath.join(path, child) for child in children]
            for child, node in zip(paths, list(self.objects.map(self.node, paths)), strict=True):
                if node is not None and not (self.is_anndata and child == "uns"):
                    yield from self._walk(child)

    def _consolidated_names(self) -> list[str]:
        if (modern := (self.node("") or {}).get("consolidated_metadata")) is not None:
            return sorted(modern["metadata"])
        keys = (self._document("", ".zmetadata") or {}).get("metadata", ())
        return sorted({posixpath.dirname(key) for key in keys})

    def _stored(self, path: str) -> StoredArray:
        if (node := self.node(path)) is None:
            raise InputError(f"{self.title} is incomplete: it has no array {path}.")
        document = {key: value for key, value in node.items() if key != "attributes"}
        return StoredArray(self.objects, path, Encoding.of(document, path or self.title))

    def _axes(self, path: str, n_axes: int) -> tuple[str, ...]:
        """The names of the axes, by the conventions of Zarr 3, xarray, OME and AnnData; or none."""
        if self.is_anndata:
            raw, (group, _, member) = (
                "raw_" * path.startswith("raw/"),
                path.removeprefix("raw/").partition("/"),
            )
            own = [f"dim_{number}" for number in range(1, n_axes)]
            if group in ("X", "layers"):
                return "obs", f"{raw}var"
            if group.startswith(("obs", "var")) and not member.endswith("categories"):
                return (raw + group[:3], *own)[:n_axes]
        names = (self.node(path) or {}).get("dimension_names") or self.attributes(path).get(
            "_ARRAY_DIMENSIONS"
        )
        for image in self.ome(posixpath.dirname(path)).get("multiscales", [])[:1]:
            names = names or [
                axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", ())
            ]
        return tuple(str(name or f"dim_{n}") for n, name in enumerate(names)) if names and any(names) else ()

    def ome(self, folder: str) -> dict[str, Any]:
        """OME's attributes of a group. GeoZarr has `multiscales` too, but not as a list."""
        attrs = self.attributes(folder).get("ome", self.attributes(folder))
        return attrs if isinstance(attrs.get("multiscales", []), list) else {}

    def _referenced(self, path: str) -> list[str]:
        attrs, group = self.attributes(path), self.attributes(posixpath.dirname(path))
        named = (attrs.get("coordinates"), attrs.get("grid_mapping"), group.get("coordinates"))
        return [name.rstrip(":") for names in named if isinstance(names, str) for name in names.split()]

    def _index_of(self, dim: str) -> Field | None:
        """AnnData's names of rows or of columns."""
        frame = dim.replace("raw_", "raw/")
        index = self.attributes(frame).get("_index") if self.is_anndata else None
        return self.find(f"{frame}/{index}") if index else None

    def _channels(self, field: Field, dim: str) -> Field | None:
        """The labels of an OME image's channels."""
        channels = self.ome(posixpath.dirname(field.name)).get("omero", {}).get("channels", ())
        labels = [channel.get("label") for channel in channels]
        usable = dim == "c" and all(labels) and len(set(labels)) == len(labels) == field.sizes.get(dim)
        return Field(dim, (dim,), np.array(labels, object)) if usable else None

    def _fill_is_mask(self, path: str, fill: Any) -> bool:
        """Whether the fill value means missing. GDAL keeps nodata there, and in Zarr 2 so does xarray."""
        node, attrs = self.node(path) or {}, self.attributes(path)
        is_named = "_ARRAY_DIMENSIONS" in attrs or any(node.get("dimension_names") or ())
        if not (is_named and node.get("fill_value") is not None and isinstance(fill, np.number)):
            return False
        has_masks = any(key in attrs for key in MASKS)
        if "_ARRAY_DIMENSIONS" in attrs and (fill != 0 or has_masks):
            return bool(fill != 0)
        if fill != fill or "_FillValue" in attrs:
            return False
        if (source := self._derived_from(path)) and not attrs:  # GDAL's overviews have no attributes
            return self._fill_is_mask(source, fill)
        names = (*self._axes(path, 0), *self._referenced(path))
        others = list(filter(None, (self.node(posixpath.join(posixpath.dirname(path), n)) for n in names)))
        if "_ARRAY_DIMENSIONS" not in attrs:
            # GDAL gives a fill value only for nodata. xarray may copy its attributes, but adds its own.
            is_gdals = any(key in attrs for key in _WRITTEN_BY_GDAL) or "spatial:transform_type" in attrs
            is_gdals &= any(other.get("fill_value") == "NaN" for other in others)
            is_gdals &= not any("_FillValue" in (other.get("attributes") or {}) for other in others)
            return is_gdals or bool(np.isreal(fill) and not 0 <= fill < _UNLIKE_DATA)
        # Zero is also Zarr's default, but not that of a writer that gave the coordinates none, or NaN.
        fills = [other.get("fill_value") for other in others]
        is_packed = "scale_factor" in attrs or "add_offset" in attrs
        return is_packed or (0 not in fills and (None in fills or "NaN" in fills))
