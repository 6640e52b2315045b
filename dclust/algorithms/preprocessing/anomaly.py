"""Departures from the mean of a group, such as a month or a batch. It takes at most one pass."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from dclust.algorithms.base import Cost, Transformer
from dclust.algorithms.preprocessing.affine import scaling_output
from dclust.algorithms.preprocessing.moments import NO_WEIGHT
from dclust.data.table.groups import NO_GROUP, RowGroups, feature_groups
from dclust.data.table.origin import origin_of
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.errors import InputError, listed
from dclust.kernels.centres.cluster_sums import cluster_sums
from dclust.kernels.rows.affine import Scaling
from dclust.kernels.rows.group_means import subtract_feature_means, subtract_row_means

MAX_GROUPS = 100_000
# For the budget, where only a pass can count the groups.
_SUPPOSED_GROUPS = 366


@dataclass(repr=False, eq=False)
class Anomaly(OneToOneFeatureMixin, Transformer):
    """Subtract each feature's mean within each group of rows, such as a month or a batch.

    New rows lose the means of the fit, and a group that the fit did not see is an error. A row whose
    group is missing becomes missing.

    Where `by` lies along the features, as time does when each row is a series, a row loses its own mean
    over the features of each group, for each array and each place along the other feature dimensions.

    Parameters
    ----------
    by : str or None, default=None
        The name of an array or a coordinate of the table, or a part of a date, such as "time.month",
        "time.dayofyear" or "time.season". None makes one group of all the rows.

    Attributes
    ----------
    groups_ : ndarray of shape (n_groups,) or None
        The sorted values of `by`. None unless it lies along the rows.
    means_ : ndarray of shape (n_groups, n_features) or None
        The mean of each group of rows, under the rows' weights.
    mean_ : ndarray of shape (n_features,) or None
        The mean of all the rows.
    feature_groups_ : ndarray of shape (n_features,) or None
        Where `by` lies along the features, the group of each, or -1 for one that stays as it is.

    Examples
    --------
    >>> import dclust, xarray
    >>> heat = xarray.DataArray([[1.0], [3.0], [20.0], [30.0]], {"site": ("row", list("aabb"))}, ("row", "x"))
    >>> anomaly = dclust.Anomaly(by="site").fit(heat)
    >>> anomaly.means_.ravel()
    array([ 2., 25.])
    >>> anomaly.transform(heat).ravel()
    array([-1.,  1., -5.,  5.])
    """

    by: str | None = None

    reads_origin = True

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else ()

    @property
    def _setting(self) -> str:
        return f"Anomaly(by={self.by!r})"

    def _grouping(self, blocks: Blocks) -> RowGroups | np.ndarray | None:
        """Return the groups of the rows, or those of the features, or None for a single group."""
        if self.by is None:
            return None
        origin = origin_of(blocks, self._setting)
        named = origin.source.named(self.by, self._setting)
        return RowGroups.of(named, origin) if origin.lies_on_rows(named) else feature_groups(named, origin)

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        grouping = self._grouping(blocks)
        if (
            isinstance(grouping, np.ndarray)
            and np.bincount(grouping[grouping != NO_GROUP]).max(initial=0) < 2
        ):
            raise self._nothing_left("feature")

    def _nothing_left(self, member: str) -> InputError:
        return InputError(
            f"{self._setting}: no group has more than one {member}, so every anomaly would be zero. "
            "Choose larger groups, or a longer period."
        )

    def cost_on(self, blocks: Blocks) -> Cost:
        grouping = self._grouping(blocks)
        if isinstance(grouping, np.ndarray):
            return Cost(passes=0)
        n_groups = (
            1 if grouping is None else _SUPPOSED_GROUPS if grouping.names is None else len(grouping.names)
        )
        table_bytes = (
            8 * (1 + blocks.weighted) * min(n_groups, blocks.layout.n_rows) * (blocks.n_features + 2)
        )
        return Cost(1, task_bytes=4 * table_bytes, driver_bytes=3 * table_bytes)

    def _fit(self, blocks: Blocks) -> Fit[None]:
        grouping = self._grouping(blocks)
        self.mean_: Any = None
        self.means_: Any = None
        self.groups_ = self.feature_groups_ = None
        if isinstance(grouping, np.ndarray):
            self.feature_groups_ = grouping
            return
        (found,) = yield from reduce(blocks, partial(_group_sums, grouping))
        if found is None:
            raise InputError(f"{self._setting}: every complete row lacks a value of {self.by}.")
        if grouping is not None and found.n_rows == len(found.names):
            raise self._nothing_left("row")
        weighty = found.sums[:, 0]
        if not weighty[:, -1].any():
            raise InputError(NO_WEIGHT)
        self.mean_ = weighty[:, :-2].sum(axis=0) / weighty[:, -1].sum()
        if grouping is not None:
            # The rows of a group that has no weight are labelled too, so it takes their plain mean.
            sums = np.where(weighty[:, -1:] > 0, weighty, found.sums[:, -1])
            self.groups_, self.means_ = found.names, sums[:, :-2] / sums[:, -1:]

    @property
    def maps_rows_alike(self) -> bool:
        return self.groups_ is None

    def knowing_groups_of(self, later: Any) -> Self:
        if self.groups_ is None or later.groups_ is None:
            return self
        known = copy(self)
        known.groups_, first = np.unique(np.concatenate([self.groups_, later.groups_]), return_index=True)
        known.means_ = np.vstack([self.means_, later.means_])[first]
        return known

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        """Return the function of rows without a group, which lose the mean of all the rows."""
        if self.feature_groups_ is None:
            return {"embedding": scaling_output(Scaling(self.mean_), dtype, self.n_features_in_)}
        subtract = partial(_less_feature_means, *_runs(self.feature_groups_))
        return {"embedding": Output.written(subtract, dtype, self.n_features_in_)}

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        if self.groups_ is None:
            return super().transformed(blocks)
        grouping = self._grouping(blocks)
        if not isinstance(grouping, RowGroups):
            raise InputError(
                f"{self._setting} was fitted on groups of rows, but here it groups the features."
            )
        places = {name: place for place, name in enumerate(self.groups_.tolist())}
        return blocks.then(partial(_less_group_means, grouping, places, self.means_, blocks.origin.is_strict))


@dataclass(frozen=True)
class GroupSums:
    """The summary of a pass, which holds only the groups that it has met."""

    names: np.ndarray  # sorted
    # (groups, 1 or 2, features + 2), as `cluster_sums` gives them. The second is of the rows of weight zero.
    sums: np.ndarray
    n_rows: int

    def __post_init__(self) -> None:
        if len(self.names) > MAX_GROUPS:
            raise InputError(f"Anomaly: by has over {MAX_GROUPS:,} distinct values; choose larger groups.")

    def merge(self, other: Self) -> Self:
        n_rows = self.n_rows + other.n_rows
        if np.array_equal(self.names, other.names):
            return type(self)(self.names, self.sums + other.sums, n_rows)
        names = np.union1d(self.names, other.names)
        sums = np.zeros((len(names), *self.sums.shape[1:]))
        sums[np.searchsorted(names, self.names)] = self.sums
        sums[np.searchsorted(names, other.names)] += other.sums
        return type(self)(names, sums, n_rows)


def _group_sums(grouping: RowGroups | None, block: Block) -> tuple[GroupSums | None]:
    names, codes = grouping(block) if grouping else (np.zeros(1), np.zeros(len(block), np.int32))
    if codes.min() == NO_GROUP:
        block, codes = block.where(codes != NO_GROUP), codes[codes != NO_GROUP]
    if not len(block):
        return (None,)
    is_met = np.zeros(len(names), bool)
    is_met[codes] = True
    names, labels = names[is_met], (is_met.cumsum(dtype=np.int32) - 1)[codes]
    weights, n_kinds = block.weights, 1
    if weights is not None:
        labels, weights, n_kinds = 2 * labels + (weights == 0), np.where(weights > 0, weights, 1), 2
    sums = cluster_sums(block.rows, weights, labels, np.zeros((n_kinds * len(names), block.rows.shape[1])))
    return (GroupSums(names, sums.reshape(len(names), n_kinds, -1), len(block)),)


def _less_group_means(
    grouping: RowGroups, places: dict[object, int], means: np.ndarray, is_strict: bool, block: Block
) -> Block:
    if not len(block):
        return block
    names, codes = grouping(block)
    groups = np.array([*(places.get(name, NO_GROUP) for name in names.tolist()), NO_GROUP], np.int32)[codes]
    if groups.min() == NO_GROUP:
        unseen = names[np.unique(codes[(groups == NO_GROUP) & (codes != NO_GROUP)])]
        if is_strict and len(unseen):
            raise InputError(
                f"{grouping.named.setting} has no mean for {listed(unseen.tolist())}: it was fitted on "
                f"{listed(places)}. Select only those groups, or fit again on rows that include the new ones."
            )
        block, groups = block.where(groups != NO_GROUP), groups[groups != NO_GROUP]
    out = np.empty_like(block.rows)
    subtract_row_means(block.rows, groups, means, out)
    return replace(block, rows=out)


def _runs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the groups of the features as `subtract_feature_means` takes them."""
    groups = groups - NO_GROUP
    shares = np.r_[0, 1 / np.bincount(groups)[1:]]
    ends = np.r_[np.flatnonzero(np.diff(groups)) + 1, len(groups)]
    return ends.astype(np.uint64), groups[ends - 1].astype(np.uint64), shares


def _less_feature_means(
    ends: np.ndarray, groups: np.ndarray, shares: np.ndarray, block: Block, out: np.ndarray
) -> None:
    subtract_feature_means(block.rows, ends, groups, shares, out)
