"""What a store holds, and a job to start from."""

import json
import posixpath
import re
import textwrap
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.flags import flag_names
from dclust.data.catalogue.stores import StoreCatalogue
from dclust.data.importing.features import ID_NAME
from dclust.data.inspecting.proposed_grids import regime_dims, seasonal_steps, uneven_latitude
from dclust.data.inspecting.proposed_masks import conditions, is_ancillary, is_ancillary_name, unlabelled_in
from dclust.data.inspecting.proposed_nodata import undeclared_nodata
from dclust.data.inspecting.proposed_steps import (
    logarithms,
    needs_filling,
    proposed_steps,
    regime_steps,
    sample,
)
from dclust.data.storage.locations import Location, resolve
from dclust.data.table.derived.parsing import spelled
from dclust.data.table.feature_arrays import is_imported
from dclust.data.table.opening import open_table
from dclust.errors import InputError, listed

_BANDS = re.compile(r"(?i)c|bands?|channels?|wavelengths?|features?|variables?|components?|dims?|embedding.*")
_SPACE = re.compile(r"(?i)[xyz]|r?lat(itude)?|r?lon(gitude)?|easting|northing")
_ROLES = {
    "truth": ("truth", "labels", "label", "classes", "class", "target", "ground_truth"),
    "ids": ("ids", "id"),
}
_INSPECTED_SHARDS = 256
_LINE_WIDTH = 108


@dataclass
class Inspection:
    """The arrays of a store, remarks on them, and a job."""

    location: str
    arrays: list[dict[str, Any]]
    notes: list[str]
    job: dict[str, Any] | None = None

    def text(self) -> str:
        """Return the job as TOML, with the listing and the notes as its opening comment."""
        table = [["array", "dimensions", "type", "chunks", ""], *map(_listing_row, self.arrays)]
        table = [[_one_line(cell) for cell in row] for row in table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        listing = ["  ".join(map(str.ljust, row, widths)) for row in table]
        for array in (array for array in self.arrays if array.get("flags")):
            flags = f"The flags of {array['name']}: {', '.join(array['flags'])}."
            listing += [
                "",
                *textwrap.wrap(flags, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False),
            ]
        lines = [f"# {_one_line(line)}".rstrip() for line in (self.location, "", *listing, "", *self.notes)]
        for section, content in (self.job or {}).items():
            for keys in content if isinstance(content, list) else [content]:
                lines += ["", f"[[{section}]]" if isinstance(content, list) else f"[{section}]"]
                lines += [f"{key} = {_toml(value)}" for key, value in keys.items()]
        return "\n".join(lines)


def inspect_store(location: Location) -> Inspection:
    """List a store and propose a job. If nothing can be clustered there is none, and a note says why."""
    catalogue = StoreCatalogue(resolve(location))
    found, arrays = {}, []
    for name in catalogue.names:
        try:
            found[name] = catalogue.field(name, "array")
            arrays.append(_facts(found[name]))
        except InputError as error:
            arrays.append({"name": name or "data", "unreadable": str(error)})
    inspection = Inspection(catalogue.title, arrays, [])
    if catalogue.snapshot:
        inspection.notes.append(
            f"This Icechunk repository's main branch is at the snapshot {catalogue.snapshot}. "
            "The job follows the branch, unless you set branch, tag or snapshot."
        )
    data = [found[name] for name in catalogue.data_names() if name in found]
    try:
        usable = [field for field in data if field.is_numeric and field.shape and all(field.shape)]
        if not usable:
            reasons = [array["unreadable"] for array in arrays if "unreadable" in array]
            kinds = listed([f"{array['name']} ({array['dtype']})" for array in arrays if "dtype" in array])
            only = [f"It holds no array of numbers, only {kinds}."] * bool(data)
            raise InputError([*only, *reasons, "It holds no array."][0])
        inspection.job = _job(catalogue, usable, data, inspection.notes)
    except InputError as error:
        inspection.notes.append(f"Nothing in {catalogue.title} can be clustered. {error}")
    return inspection


def _facts(field: Field) -> dict[str, Any]:
    encoding = getattr(field.array, "encoding", None)
    return {
        "name": field.name,
        "dimensions": field.sizes,
        "dtype": field.kind,
        "chunks": list(encoding.chunk_shape) if encoding else None,
        "shards": list(encoding.object_shape) if encoding and encoding.index_codec else None,
        "missing": np.ravel(field.attrs.get("missing_value", ())).tolist(),
        "about": ", ".join(str(field.attrs[key]) for key in ("long_name", "units") if key in field.attrs),
        "flags": flag_names(field),
    }


def _listing_row(array: dict[str, Any]) -> list[str]:
    if "unreadable" in array:
        return [array["name"], "", "", "", array["unreadable"][:120]]
    chunks = " in ".join(" x ".join(map(str, shape)) for shape in (array["chunks"], array["shards"]) if shape)
    dims = ", ".join(f"{dim}: {size}" for dim, size in array["dimensions"].items())
    remarks = [array["about"][:60], *(f"missing: {value:g}" for value in array["missing"])]
    return [
        array["name"],
        dims,
        array["dtype"],
        "sparse" if array["chunks"] is None else chunks,
        "; ".join(filter(None, remarks)),
    ]


def _job(
    catalogue: StoreCatalogue, usable: list[Field], data: list[Field], notes: list[str]
) -> dict[str, Any]:
    by_name = {field.name: field for field in usable}
    if catalogue.is_anndata:
        chosen = [by_name.get("obsm/X_pca") or by_name.get("X") or max(usable, key=_size)]
        features = list(chosen[0].dims[1:])
        if classes := [f.name for f in data if f.categories is not None and f.dims == ("obs",)]:
            notes.append(
                f"To compare the clusters with known labels, set truth to one of: {listed(classes)}."
            )
    elif "data" in by_name and is_imported(catalogue, [field.name for field in data]):
        chosen = [by_name["data"]]
        features = _feature_dims(chosen)
    else:
        chosen = _measurements(catalogue, usable, notes)
        features = regime_dims(chosen, catalogue.coordinates(chosen[0])) or _feature_dims(chosen)
    names = [field.name for field in chosen]
    keys: dict[str, Any] = {"array": names if len(names) > 1 else names[0], "features": features}
    if catalogue.names == [""]:
        del keys["array"]
    feature_dims = [chosen[0].dims[dim] if isinstance(dim, int) else dim for dim in features]
    rows = {dim: size for dim, size in chosen[0].sizes.items() if dim not in feature_dims}
    for role, usual in _ROLES.items():
        for other in data:
            fits = other.sizes == rows or (other.shape == tuple(rows.values()) and not other.named)
            if other.name in usual and other.name not in names and fits:
                keys.setdefault(role, other.name)
    if ids := [
        f.name
        for f in data
        if f.sizes == rows and f not in chosen and f.dims == ("row",) and ID_NAME.fullmatch(f.name)
    ]:
        keys.setdefault("ids", ids[0])
    truth = next((field for field in data if field.name == keys.get("truth")), None)
    if truth is not None and (unlabelled := unlabelled_in(truth, notes)):
        keys["unlabelled"] = unlabelled
    if select := _measured_bands(catalogue, chosen[0], feature_dims):
        keys["select"] = select
    masks = [field for field in usable if field not in chosen and len(rows) > 1 and is_ancillary(field)]
    if where := conditions(masks, rows, chosen[0].sizes, notes):
        keys["where"] = where
    if nodata := undeclared_nodata(chosen, notes):
        keys["nodata"] = nodata
    keys |= _about_fill([*chosen, *(by_name[name] for name in where)], notes)
    fills = any(by_name[name].sizes != rows for name in where) or needs_filling(chosen, feature_dims)
    logs = logarithms(chosen, feature_dims, fills, notes)
    coords = catalogue.coordinates(chosen[0])
    keys |= _derived_keys(catalogue, names, logs, uneven_latitude(coords, rows), notes)
    table = open_table(catalogue.title, **keys)
    n_rows, n_features = table.shape
    steps: list[dict[str, Any]] = []
    if fills:
        notes.append("Rows lack some of their values, so the job fills those from the others.")
        steps.append({"use": "fill"})
    are_maps = bool(feature_dims) and feature_dims == regime_dims(chosen, coords)
    steps += seasonal_steps(coords, rows, are_maps, notes)
    if are_maps:
        notes.append("These look like maps of pressure, so each is a row, and the clusters are regimes.")
        steps += [{"use": "standardize"}] if len(chosen) > 1 else []
        steps += [{"use": "weigh", "by": "area"}] if uneven_latitude(coords, feature_dims) else []
        steps += regime_steps(table.shape)
    else:
        about = table.feature_names or (), table.shape, catalogue.is_anndata
        steps += proposed_steps(chosen, feature_dims, *about, not (fills or logs), notes)
    name = re.sub(r"(\.ome|\.zarr|\.zip)+$", "", posixpath.basename(catalogue.title))
    job = {
        "input": {"store": catalogue.title, **keys},
        "step": steps,
    }
    notes.append(
        f"This job clusters {n_rows:,} rows of {n_features:,} features. Its n_clusters is only a start."
    )
    evaluate = {"evaluate": {"metrics": ["silhouette", "adjusted_rand"]}} if "truth" in keys else {}
    return job | evaluate | {"output": {"store": f"out/{name}"}}


def _derived_keys(
    catalogue: StoreCatalogue, names: list[str], logs: dict[str, str], latitude: str | None, notes: list[str]
) -> dict[str, Any]:
    """Return the keys that put logarithms in the place of some arrays, and weight the rows by area."""
    derive: dict[str, str] = {}

    def derived(name: str, expression: str) -> str:
        while name in derive or catalogue.find(name) is not None:
            name += "_"
        derive[name] = expression
        return name

    keys: dict[str, Any] = {}
    if logs:
        names = [derived(f"log_{posixpath.basename(n)}", logs[n]) if n in logs else n for n in names]
        keys["array"] = names if len(names) > 1 else names[0]
    if latitude is not None:
        notes.append("Cells shrink towards the poles, so the job weights each by its area.")
        keys["weights"] = derived("cell_area", f"abs(cos(radians({spelled(latitude)})))")
    return {"derive": derive} | keys if derive else {}


def _size(field: Field) -> int:
    return prod(field.shape)


def _measurements(catalogue: StoreCatalogue, usable: list[Field], notes: list[str]) -> list[Field]:
    """Return the largest array, with those on the same dimensions if they make up a data set."""
    images = catalogue.ome("").get("multiscales", [])[:1]
    levels = [level.get("path") for image in images for level in image.get("datasets", ())]

    def is_measured(field: Field) -> bool:
        is_role = any(field.name in usual for usual in _ROLES.values())
        return not (is_role or is_ancillary(field))

    candidates = [f for f in usable if f.name in levels] or list(filter(is_measured, usable)) or usable
    largest = max(candidates, key=_size)
    folder = posixpath.dirname(largest.name)
    alike = [f for f in candidates if f.sizes == largest.sizes and posixpath.dirname(f.name) == folder]
    if not largest.named or len(alike) == 1:
        return [largest]
    present = [np.isfinite(values).sum() / max(1, values.size) for values in map(sample, alike)]
    chosen = [field for field, share in zip(alike, present, strict=True) if 2 * share >= np.median(present)]
    if gappy := [field.name for field in alike if field not in chosen]:
        notes.append(f"Left out for their gaps, since a row needs every feature: {listed(gappy)}.")
    return chosen


def _measured_bands(catalogue: StoreCatalogue, field: Field, dims: list[str]) -> dict[str, list[str]]:
    """Return the `select` that leaves out the masks among an image's bands."""
    select = {}
    for dim, coordinate in catalogue.coordinates(field).items():
        if dim in dims and coordinate.kind == "text" and len(field.dims) > 2:
            bands = coordinate.values().tolist()
            if 0 < len(measured := [band for band in bands if not is_ancillary_name(band)]) < len(bands):
                select[dim] = measured
    return select


def _feature_dims(chosen: list[Field]) -> list[Any]:
    sizes = chosen[0].sizes
    if len(sizes) == 1:
        return []
    if not chosen[0].named:
        return [len(sizes) - 1 - (int(np.argmin(chosen[0].shape[::-1])) if len(sizes) > 2 else 0)]
    if bands := [dim for dim in sizes if _BANDS.fullmatch(dim)]:
        return bands[-1:]
    others = [dim for dim, size in sizes.items() if not _SPACE.fullmatch(dim) and size > 1]
    if len(chosen) > 1 or not others:
        return []
    return [others[-1] if len(sizes) == 2 else min(others, key=sizes.__getitem__)]


def _about_fill(chosen: list[Field], notes: list[str]) -> dict[str, Any]:
    keys = {}
    for field in chosen:
        for part in field.array.parts:
            fill = part.encoding.fill
            if field.means_missing(fill):
                continue
            if part.has_absent_chunks(_INSPECTED_SHARDS):
                keys["absent_chunks"] = "fill"
                notes.append(
                    f"Some chunks of {field.name} are absent, and the job reads them as {fill}. "
                    'If they were never written, set absent_chunks = "missing".'
                )
            is_v2 = part.encoding.metadata.zarr_format == 2 and part.encoding.metadata.fill_value is not None
            if fill != 0 or (is_v2 and field.named and part is field.array):
                notes.append(
                    f"{field.name} has the fill value {fill}. If that marks gaps, set nodata = {fill}."
                )
    return keys


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _toml(value: Any) -> str:
    """Write a value as TOML. JSON's forms serve, once what cannot be printed is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
