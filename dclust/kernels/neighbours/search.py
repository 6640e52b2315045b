"""The k nearest points to each row. The tile rules points out, and direct differences rank the rest."""

from math import gcd
from typing import NamedTuple

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.distance.panels import new_panels, pack_rows
from dclust.kernels.distance.tile import Points, tile
from dclust.kernels.simd.operations import (
    Vector,
    bits,
    fma,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from dclust.kernels.simd.vectors import GROUP

# Several panels meet each group while it is in cache, so that the points stream from memory less often.
_PANELS = 8
# Among few points, a first sweep of the tile costs less than the direct differences that it saves.
_FEW_NEIGHBOURS, _SWEEP_WORK_EACH = 8, 12_000
_NORM, _BOUND, _SLOPE, _TAG = range(4)
_LEAST_NORMAL_BITS = 0x00800000


class Rules(NamedTuple):
    """Which pairs a search may return, and what they cost, in agglomeration: the rows are among the points.

    Pairs with the same tag are barred, and the others cost their squared distance over the sum of
    their shares. Both arrays are padded to whole groups.
    """

    tags: np.ndarray  # float32, so that they compare in the tile's lanes
    shares: np.ndarray

    @classmethod
    def of(cls, tags: np.ndarray, shares: np.ndarray) -> "Rules":
        padding = (0, -len(tags) % GROUP)
        distinct_floats = (tags + _LEAST_NORMAL_BITS).astype(np.int32).view(np.float32)
        return cls(np.pad(distinct_floats, padding), np.pad(shares, padding))


def search(
    rows: np.ndarray,
    points: np.ndarray,
    packed: Points,
    k: int,
    which: np.ndarray | None = None,
    rules: Rules | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and squared distances, (rows, k), of each row's nearest points, nearest first.

    `which` numbers the rows, if not all are wanted.

    Ties go to the lowest number, except among more than `k` copies of the row itself.
    """
    which = np.arange(len(rows)) if which is None else which
    panels = new_panels(_PANELS, rows.shape[1], np.float32)
    state = np.empty((_PANELS, 4, panels.shape[2]), np.float32)
    spilled = np.empty((GROUP, panels.shape[2]), np.float32)
    is_few = (
        rules is None and k <= _FEW_NEIGHBOURS and len(points) * (rows.shape[1] + 8) <= _SWEEP_WORK_EACH * k
    )
    lowest = np.empty((k if is_few else 0, panels.shape[2]), np.float32)
    indices, squared = np.zeros((len(which), k), np.int64), np.full((len(which), k), np.inf)
    _search(
        rows,
        which,
        points,
        packed,
        _stride(len(packed.packed)),
        rules,
        panels,
        state,
        spilled,
        lowest,
        indices,
        squared,
    )
    return indices, squared


def _stride(n_groups: int) -> int:
    """Return the step at which groups are taken. In order, each group of sorted data would beat the last."""
    return next(step for step in range(int(0.618 * n_groups), n_groups + 1) if gcd(step, n_groups) == 1)


@inlined
def _precedes(key: float, index: int, other_key: float, other_index: int) -> bool:
    return key < other_key or (key == other_key and index < other_index)


@inlined
def _insert(indices: np.ndarray, keys: np.ndarray, row: int, index: int, key: float) -> None:
    """Put an entry into a row's ascending list, and drop the last."""
    place = keys.shape[1] - 1
    while place > 0 and _precedes(key, index, keys[row, place - 1], indices[row, place - 1]):
        keys[row, place], indices[row, place] = keys[row, place - 1], indices[row, place - 1]
        place -= 1
    keys[row, place], indices[row, place] = key, index


@inlined
def _tighten(state: np.ndarray, panel: int, lane: int, cost: float, share: float, packed: Points) -> None:
    """Set a lane's bound and slope, by which the tile rules out the points that cost more than `cost`.

    A point certainly does if its partial plus slope x its share is above the bound.
    """
    scaled = cost * packed.frame.scale * packed.frame.scale * (1 + 2 * packed.tolerance)
    bound = scaled * share - state[panel, _NORM, lane] * (1 - 5 * packed.tolerance) + 1e-30
    state[panel, _BOUND, lane], state[panel, _SLOPE, lane] = bound if cost > 0 else -np.inf, -scaled


@inlined
def _fill_ceilings(panels: np.ndarray, panel: int, norms: Vector, packed: Points, lowest: np.ndarray) -> None:
    """Leave in the last of `lowest`, (k, lanes), a bound from above on the k-th squared distance."""
    width, last = lanes(panels), len(lowest) - 1
    for rank in range(len(lowest)):
        store(lowest, rank * width, splat(panels, np.inf))
    for group in range(len(packed.packed)):
        partials = tile(panels, panel, packed, group)
        for member in range(GROUP):
            value = minimum(partials[member], np.inf)
            for rank in range(len(lowest)):
                held = load(lowest, rank * width)
                store(lowest, rank * width, minimum(value, held))
                value = maximum(value, held)
    ceilings = (fma(norms, 1 + 5 * packed.tolerance, load(lowest, last * width)) + 1e-30) * (
        1 + 2 * packed.tolerance
    )
    store(lowest, last * width, where(ceilings > 0, ceilings, np.inf))


@kernel
def _search(
    rows: np.ndarray,
    which: np.ndarray,
    points: np.ndarray,
    packed: Points,
    stride: int,
    rules: Rules | None,
    panels: np.ndarray,
    state: np.ndarray,
    spilled: np.ndarray,
    lowest: np.ndarray,
    indices: np.ndarray,
    costs: np.ndarray,
) -> None:
    width, last, n_groups = lanes(panels), costs.shape[1] - 1, len(packed.packed)
    for start in range(0, len(which), _PANELS * width):
        n_panels = min(_PANELS, (len(which) - start + width - 1) // width)
        for panel in range(n_panels):
            first = start + panel * width
            count = min(width, len(which) - first)
            norms = pack_rows(rows, which, first, count, packed.frame, panels, panel)
            store(state, (4 * panel + _NORM) * width, norms)
            if len(lowest):
                _fill_ceilings(panels, panel, norms, packed, lowest)
            for lane in range(width):
                ceiling = lowest[last, lane] if len(lowest) else np.inf
                ceiling = max(ceiling / packed.frame.scale / packed.frame.scale, 1e-290)
                _tighten(state, panel, lane, ceiling if lane < count else 0.0, 1.0, packed)
                if rules is not None:
                    state[panel, _TAG, lane] = rules.tags[which[first + min(lane, count - 1)]]
        for turn in range(n_groups):
            group = turn * stride % n_groups
            for panel in range(n_panels):
                partials = tile(panels, panel, packed, group)
                least = bounds = load(state, (4 * panel + _BOUND) * width)
                slopes, tags = (
                    load(state, (4 * panel + _SLOPE) * width),
                    load(state, (4 * panel + _TAG) * width),
                )
                for member in range(GROUP):
                    value, point = partials[member], group * GROUP + member
                    if rules is not None:
                        value = where(
                            tags == rules.tags[point], np.inf, fma(slopes, rules.shares[point], value)
                        )
                    store(spilled, member * width, value)
                    least = minimum(value, least) if member else value
                # Written so that a NaN, from a row too far out for the tile, is a candidate.
                open_lanes = ~bits(least > bounds) & (
                    (1 << min(width, len(which) - start - panel * width)) - 1
                )
                while open_lanes:
                    lane = lowest_bit(open_lanes)
                    open_lanes &= open_lanes - 1
                    place, bound = start + panel * width + lane, state[panel, _BOUND, lane]
                    row, share = which[place], 1.0
                    for point in range(group * GROUP, min((group + 1) * GROUP, len(points))):
                        if spilled[point - group * GROUP, lane] > bound:
                            continue
                        cost = squared_distance(rows, row, points, point)
                        if rules is not None:
                            if rules.tags[row] == rules.tags[point]:
                                continue
                            share = rules.shares[row]
                            cost /= share + rules.shares[point]
                        if _precedes(cost, point, costs[place, last], indices[place, last]):
                            _insert(indices, costs, place, point, cost)
                            if costs[place, last] < np.inf:
                                _tighten(state, panel, lane, costs[place, last], share, packed)
