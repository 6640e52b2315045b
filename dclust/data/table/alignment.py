"""Arrays from several groups, paired by their coordinates and not by their positions."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from dclust.data.catalogue.fields import Field
from dclust.data.catalogue.georeference import coordinates_of
from dclust.data.catalogue.longitudes import TURN, is_longitude
from dclust.data.catalogue.stores import Catalogue
from dclust.data.chunks.picks import UNMATCHED
from dclust.data.table.selection import span
from dclust.errors import InputError, warn

# Coordinates match within this share of their spacing, which allows for float32 and for printed digits.
_SHARE_OF_STEP = 0.01
_FLOAT32_ROUNDING = 2e-7


@dataclass
class Frame:
    """The coordinates of a table. Each is that of the first array which has one of its name."""

    catalogue: Catalogue
    coords: dict[str, Field] = field(default_factory=dict)

    def aligned(self, array: Field, key: str) -> Field:
        """Return the array in the order of the frame. It is `UNMATCHED` where it lacks a coordinate."""
        return self._matched(array, self._fitting(array, warns=False), key)

    def added(self, array: Field, key: str = "array") -> Field:
        """Return the array aligned, and add to the frame those of its coordinates that are new."""
        own = self._fitting(array, warns=True)
        array = self._matched(array, own, key)
        for name, coord in own.items():
            picks = {dim: pick for dim, pick in array.picks.items() if dim in coord.axes}
            if not any(UNMATCHED in pick for pick in picks.values()):
                self.coords.setdefault(name, replace(coord, picks=picks))
        return array

    def _fitting(self, array: Field, warns: bool) -> dict[str, Field]:
        coords = {}
        for name, coord in coordinates_of(self.catalogue, array).items():
            if coord.sizes.items() <= array.sizes.items():
                can_have_gaps = name not in array.sizes and coord.array.dtype.itemsize < 8
                coords[name] = coord if can_have_gaps else coord.exact()
            elif warns:
                warn(f"Left out the coordinate {coord.name} {coord.sizes}, which does not fit {array.sizes}.")
        return coords

    def _matched(self, array: Field, own: dict[str, Field], key: str) -> Field:
        picks = {}
        shared = [name for name in own if name in self.coords]
        for name in shared:
            ours, theirs = self.coords[name], own[name]
            # Other coordinates tell where a row is only along dimensions that have none of their own.
            decides = name in theirs.dims or (_locates(name, theirs) and not {*theirs.dims} & {*shared})
            if not decides or not theirs.dims or ours.name == theirs.name:
                continue
            wanted, found = ours.values(times=True), theirs.values(times=True)
            if ours.dims == theirs.dims and _are_equal(wanted, found):
                continue
            is_axis = len(theirs.dims) == 1 and ours.dims == theirs.dims
            places = _places(wanted, found, is_longitude(ours)) if is_axis else None
            if places is None or (places == UNMATCHED).all():
                raise InputError(
                    f"{key}: {array.name} lies on {theirs.name} ({span(theirs)}), which cannot be matched "
                    f"with {ours.name} ({span(ours)}). Put the arrays on one grid first."
                )
            picks[theirs.dims[0]] = places
        return replace(array, picks=picks)


def _locates(name: str, coord: Field) -> bool:
    is_place = re.fullmatch(r"(?i)(.*_)?(lat|lon|latitude|longitude|x|y|time|id)", name)
    return bool(is_place or "cf_role" in coord.attrs)


def _are_equal(wanted: np.ndarray, found: np.ndarray) -> bool:
    if wanted.shape != found.shape:
        return False
    if wanted.dtype.kind == found.dtype.kind == "f":
        narrow = np.result_type(np.float32 if wanted.dtype != found.dtype else wanted.dtype)
        return np.array_equal(wanted.astype(narrow), found.astype(narrow), equal_nan=True)
    return wanted.dtype.kind == found.dtype.kind and np.array_equal(wanted, found)


def _places(wanted: np.ndarray, found: np.ndarray, turns: bool) -> np.ndarray | None:
    """Return where each wanted value is among those found, or None if values repeat."""
    from pandas import Index

    if not (Index(wanted).is_unique and Index(found).is_unique):
        return None
    kinds = {wanted.dtype.kind, found.dtype.kind}
    if not (kinds <= set("iuf") and ("f" in kinds or turns)):
        return Index(found).get_indexer(Index(wanted))
    steps = np.concatenate([np.diff(np.sort(values.astype(np.float64))) for values in (wanted, found)])
    step = steps.min(initial=np.inf)
    rounding = _FLOAT32_ROUNDING * float(np.abs(wanted).max())
    tolerance = min(max(_SHARE_OF_STEP * step, rounding), step / 4) if len(steps) else rounding
    order = np.argsort(found)
    index, places = Index(found[order].astype(np.float64)), np.full(len(wanted), UNMATCHED)
    for shift in (TURN, -TURN, 0) if turns else (0,):
        near = index.get_indexer(Index(wanted.astype(np.float64) + shift), "nearest", tolerance=tolerance)
        places = np.where(near >= 0, order[near], places)
    return places
