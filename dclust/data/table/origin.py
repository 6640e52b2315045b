"""What a step may ask of the table that its rows come from: arrays along the rows, or along the features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dclust.data.catalogue.date_parts import date_part
from dclust.data.catalogue.fields import Field, arranged
from dclust.data.chunks.picks import Pick
from dclust.data.table.alignment import Frame
from dclust.data.table.derived.catalogue import DerivingCatalogue
from dclust.data.table.feature_arrays import common_sizes, on_rows
from dclust.engine.blocks import Blocks
from dclust.errors import InputError, listed


class Named(NamedTuple):
    """What a name such as "batch" or "time.month" stands for."""

    field: Field
    part: str  # of a date, or "" for the values themselves
    setting: str  # how errors name it

    def values(self, region: Mapping[str, slice] | None = None) -> np.ndarray:
        """Read the values, in the order of the field's dimensions."""
        values = self.field.values(region, times=True)
        return date_part(values, self.part, self.setting) if self.part else values


@dataclass(frozen=True, eq=False)
class Source:
    """Finds any array of a table's store, aligned and selected as the features are."""

    frame: Frame
    catalogue: DerivingCatalogue
    whole: tuple[Field, ...]  # the feature arrays, before the selection
    picks: Mapping[str, Pick]
    dropped: frozenset[str]
    growing: frozenset[str]
    coords: Mapping[str, Field]  # after the selection
    _found: dict[str, Field] = field(default_factory=dict, init=False)

    def has(self, name: str) -> bool:
        return name in self.coords or self.catalogue.find(name) is not None

    def named(self, name: str, setting: str) -> Named:
        """Find an array, a coordinate, or a part of the dates in one."""
        stem, _, part = name.rpartition(".")
        if self.has(name) or not stem:
            stem, part = name, ""
        if stem not in self.coords and stem not in self._found:
            array = self.frame.aligned(self.catalogue.field(stem, setting), setting)
            array = on_rows(array, setting, common_sizes(list(self.whole)), self.whole[0])
            array = array.picked(self.picks, self.dropped)
            self._found[stem] = self.catalogue.watched(array, self.growing, decides=True)
        return Named((self._found | dict(self.coords))[stem], part, setting)

    def given(self, array: Any, setting: str) -> Field:
        """Pick from a user's `DataArray` the values at the table's coordinates."""
        sizes = common_sizes([each.picked(self.picks, self.dropped) for each in self.whole])
        for dim in array.indexes.keys() & self.coords.keys():
            try:
                array = array.sel({dim: self.coords[dim].values(times=True)})
            except (KeyError, ValueError):
                raise InputError(f"{setting} lacks some of the table's coordinates along {dim}.") from None
        if not dict(array.sizes).items() <= sizes.items():
            raise InputError(f"{setting} has the dimensions {dict(array.sizes)}, but the table has {sizes}.")
        return Field("the array", array.dims, array.values)


@dataclass(frozen=True, eq=False)
class Origin:
    """The `origin` of a table's blocks. It stays on the driver, and reads no chunk of the features."""

    source: Source
    row_dims: tuple[str, ...]
    arrays: dict[str, dict[str, int]]  # the feature dimensions of each feature array, in their order
    names: tuple[str, ...] | None  # of all the features
    kept: np.ndarray | None = None  # the features in use, in their order; None for all
    mixed_by: str | None = None  # the step since which the columns are no longer the table's features
    is_strict: bool = True  # False leaves out the rows that a fitted step has no answer for

    @property
    def feature_dims(self) -> set[str]:
        return {dim for sizes in self.arrays.values() for dim in sizes}

    def lies_on_rows(self, named: Named) -> bool:
        """Tell an array along the rows from one along the features. One along both is refused."""
        dims = set(named.field.dims)
        if not (dims <= set(self.row_dims) or dims <= self.feature_dims):
            raise InputError(
                f"{named.setting}: {named.field.name} has the dimensions {listed(named.field.dims)}, but "
                f"must lie along the rows alone ({listed(self.row_dims)}) or along the features alone."
            )
        return dims <= set(self.row_dims)

    def in_use(self, values: np.ndarray, setting: str) -> np.ndarray:
        """From a value for each of the table's features, return one for each column of the blocks."""
        if self.mixed_by is not None:
            raise InputError(
                f"{setting} needs the input's own features, but {self.mixed_by} has replaced them. "
                "Put this step before that one."
            )
        return values if self.kept is None else values[self.kept]

    def spread(self, values: np.ndarray, dims: tuple[str, ...], absent: float) -> np.ndarray:
        """Give each feature its value from a grid on `dims`, or `absent` if its array lacks one of them."""
        parts = []
        for sizes in self.arrays.values():
            own = arranged(values, dims, tuple(sizes)) if set(dims) <= set(sizes) else absent
            parts.append(np.broadcast_to(own, tuple(sizes.values())).ravel())
        return np.concatenate(parts)

    def array_numbers(self) -> np.ndarray:
        """Return which of `arrays` each feature belongs to."""
        widths = [prod(sizes.values()) for sizes in self.arrays.values()]
        return np.repeat(np.arange(len(widths)), widths)


def origin_of(blocks: Blocks, setting: str) -> Origin:
    """Return the origin of blocks, and refuse those of a bare array, which has none."""
    if blocks.origin is None:
        raise InputError(
            f"{setting} needs named arrays and coordinates, which a plain array lacks. Open the input with "
            "dclust.open_table. Between the steps of a Pipeline, only lazy input keeps them: call .chunk() "
            "on an xarray object first."
        )
    return blocks.origin


def with_origin(blocks: Blocks, **changes: object) -> Blocks:
    """Return the blocks with some fields of their origin changed, if they have one."""
    return blocks if blocks.origin is None else replace(blocks, origin=replace(blocks.origin, **changes))
