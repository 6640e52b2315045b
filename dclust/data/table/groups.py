"""Groups of rows, or of features, that share the value of an array, such as a month or a batch."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dclust.data.catalogue.fields import Field, arranged
from dclust.data.table.origin import Named, Origin
from dclust.engine.block import Block

NO_GROUP = -1
# A larger stored array is read block by block.
_LOADED_VALUES = 2**16


def coded(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values, as sorted numbers or text, and each one's place. Missing is `NO_GROUP`."""
    from pandas import factorize

    codes, distinct = factorize(values.ravel().astype(object if values.dtype.kind in "UT" else values.dtype))
    if distinct.dtype.kind == "M":  # whatever unit they were decoded to
        distinct = np.datetime_as_string(distinct, unit="auto")
    elif distinct.dtype.kind == "m":
        distinct = distinct / np.timedelta64(1, "s")
    elif distinct.dtype.kind not in "biuf":
        distinct = np.array([str(value) for value in distinct], str)
    present = np.flatnonzero(distinct != "" if distinct.dtype.kind == "U" else np.ones(len(distinct), bool))
    places = np.full(len(distinct) + 1, NO_GROUP, np.int32)
    names, places[present] = np.unique(distinct[present], return_inverse=True)
    return names, places[codes].reshape(values.shape)


@dataclass(frozen=True, eq=False)
class RowGroups:
    """A function from a block to its rows' groups. It travels to the workers."""

    named: Named  # with `names`, its field holds places among them
    row_dims: tuple[str, ...]
    names: np.ndarray | None  # of all the groups, if they are known before a pass

    @classmethod
    def of(cls, named: Named, origin: Origin) -> Self:
        field = named.field
        if field.is_stored and prod(field.shape) > _LOADED_VALUES:
            return cls(named, origin.row_dims, None)
        names, codes = coded(named.values())
        return cls(Named(Field(field.name, field.dims, codes), "", named.setting), origin.row_dims, names)

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted names of some groups, and each row's place among them, or `NO_GROUP`."""
        assert block.index is not None
        field, region = (
            self.named.field,
            dict(zip(self.row_dims, block.layout.region(block.index), strict=True)),
        )
        if self.names is not None:
            names, codes = self.names, field.raw(region)
        elif field.categories is not None and not self.named.part:
            names, places = coded(field.categories)
            codes = np.append(places, np.int32(NO_GROUP))[field.raw(region)]
        else:
            names, codes = coded(self.named.values(region))
        codes = np.broadcast_to(arranged(codes, field.dims, self.row_dims), block.region_shape)
        return names, np.ascontiguousarray(block.compact(codes))


def feature_groups(named: Named, origin: Origin) -> np.ndarray:
    """Number the groups of the features in use. A feature whose array does not lie along them has none.

    The features of a group have the same value of `named`, and are alike in every other way: they belong to
    one array, and to one place along each of the other dimensions.
    """
    dims, (names, codes) = named.field.dims, coded(named.values())
    codes, places, n_places = origin.spread(codes, dims, NO_GROUP), [], 0
    for sizes in origin.arrays.values():
        others = [1 if dim in dims else size for dim, size in sizes.items()]
        numbers = np.arange(n_places, n_places := n_places + prod(others)).reshape(others)
        places.append(np.broadcast_to(numbers, tuple(sizes.values())).ravel())
    groups = np.where(codes == NO_GROUP, np.nan, np.concatenate(places) * len(names) + codes)
    return coded(origin.in_use(groups, named.setting))[1]
