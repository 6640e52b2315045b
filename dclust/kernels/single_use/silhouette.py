"""Sums of Euclidean distances from rows to whole clusters.

The tile works about each cluster's own mean. A row's mean distance to a cluster is at least its distance
from that origin, so rounding stays small beside the answer however far apart the clusters lie.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.direct import squared_distance
from dclust.kernels.distance.panels import Frame, new_panels, pack_rows
from dclust.kernels.distance.tile import Points, fill_points, tile
from dclust.kernels.simd.operations import (
    Vector,
    bits,
    lanes,
    load,
    lowest_bit,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from dclust.kernels.simd.vectors import GROUP

# Panels take turns at a slab of groups while it is in cache. A slab is also all that float32 adds up.
_PANELS = 8
_SLAB = 16
# The root magnifies the error of a squared distance that is this small beside the row's squared norm.
_CLOSE = 2.0**-10


class Band(NamedTuple):
    """Some or all of the members of consecutive clusters."""

    first: int  # the first cluster's code
    members: np.ndarray  # (n, features), in order of cluster
    starts: np.ndarray  # (clusters + 1,) into `members`
    group_starts: np.ndarray  # (clusters + 1,) into `packed`
    packed: np.ndarray  # as in `Points`, with each cluster about its own origin
    origins: np.ndarray  # (clusters, features) in the members' dtype
    scale: float
    shapes: np.ndarray  # (clusters, 2), as `dclust.kernels.single_use.silhouette_bounds.shapes_of` gives them


def pack_band(
    first: int,
    members: np.ndarray,
    sizes: np.ndarray,
    means: np.ndarray,
    scale: float,
    shapes: np.ndarray,
    dtype: DTypeLike,
) -> Band:
    """Lay clusters' members out for a tile whose arithmetic has `dtype`. `scale` is as in a `Frame`."""
    starts, group_starts = (np.concatenate([[0], np.cumsum(n)]) for n in (sizes, -(-sizes // GROUP)))
    packed = np.zeros((group_starts[-1], members.shape[1] + 1, GROUP), dtype)
    band = Band(first, members, starts, group_starts, packed, means.astype(members.dtype), scale, shapes)
    _pack_clusters(band)
    return band


@kernel
def _pack_clusters(band: Band) -> None:
    for cluster in range(len(band.origins)):
        fill_points(
            band.members[band.starts[cluster] : band.starts[cluster + 1]],
            Frame(band.origins[cluster], band.scale),
            band.packed[band.group_starts[cluster] : band.group_starts[cluster + 1]],
        )


class Sums(NamedTuple):
    """What a band tells of each row."""

    own: np.ndarray  # the sum of its distances to the band's members of its own cluster
    nearest: np.ndarray  # the least such sum over another cluster, divided by that cluster's whole size
    neighbours: np.ndarray  # the code of that cluster


def distance_sums(
    rows: np.ndarray, codes: np.ndarray, wanted: np.ndarray, band: Band, sizes: np.ndarray
) -> Sums:
    """Sum the rows' distances to a band's clusters, as far as `wanted`, (clusters, rows), asks for them."""
    sums = Sums(np.zeros(len(rows)), np.full(len(rows), np.inf), np.zeros(len(rows), np.int32))
    panels = new_panels(_PANELS, rows.shape[1], band.packed.dtype)
    _sum_clusters(rows, codes, wanted, band, sizes, panels, sums)
    return sums


@kernel
def _sum_clusters(
    rows: np.ndarray,
    codes: np.ndarray,
    wanted: np.ndarray,
    band: Band,
    sizes: np.ndarray,
    panels: np.ndarray,
    sums: Sums,
) -> None:
    width = lanes(panels)
    which = np.empty(len(rows) + 1, np.int64)
    totals = np.empty(_PANELS * width)
    norms = np.empty((_PANELS, width), panels.dtype)
    scratch = np.empty((GROUP, width), panels.dtype)
    for cluster in range(len(band.origins)):
        n_wanted = 0
        for row in range(len(rows)):
            which[n_wanted] = row
            n_wanted += wanted[cluster, row]
        members = band.members[band.starts[cluster] : band.starts[cluster + 1]]
        packed = band.packed[band.group_starts[cluster] : band.group_starts[cluster + 1]]
        points = Points(packed, Frame(band.origins[cluster], band.scale), 0.0, 0.0)
        code = band.first + cluster
        for start in range(0, n_wanted, _PANELS * width):
            batch = which[start : min(start + _PANELS * width, n_wanted)]
            _sum_cluster(rows, batch, members, points, panels, norms, scratch, totals)
            for place in range(len(batch)):
                row = batch[place]
                if codes[row] == code:
                    sums.own[row] = totals[place]
                elif totals[place] / sizes[code] < sums.nearest[row]:
                    sums.nearest[row] = totals[place] / sizes[code]
                    sums.neighbours[row] = code


@inlined
def _sum_cluster(
    rows: np.ndarray,
    batch: np.ndarray,
    members: np.ndarray,
    points: Points,
    panels: np.ndarray,
    all_norms: np.ndarray,
    scratch: np.ndarray,
    totals: np.ndarray,
) -> None:
    width, unscale = lanes(panels), 1 / points.frame.scale
    n_panels = -(-len(batch) // width)
    for panel in range(n_panels):
        count = min(width, len(batch) - panel * width)
        pack_rows(rows, batch, panel * width, count, points.frame, panels, panel)
        # A norm's error is the same in all of a row's distances, so it would not average out.
        for lane in range(width):
            totals[lane] = 0.0
        for feature in range(rows.shape[1]):
            for lane in range(width):
                totals[lane] += np.float64(panels[panel, feature, lane]) ** 2
        for lane in range(width):
            all_norms[panel, lane] = totals[lane]
    for place in range(n_panels * width):
        totals[place] = 0.0

    for slab in range(0, len(points.packed), _SLAB):
        for panel in range(n_panels):
            first, count = panel * width, min(width, len(batch) - panel * width)
            norms = load(all_norms, first)
            close = norms * _CLOSE + 1e-30
            slab_sum = splat(panels, 0)
            for group in range(slab, min(slab + _SLAB, len(points.packed))):
                partials = tile(panels, panel, points, group)
                least, group_sum = partials[0] + norms, sqrt(partials[0] + norms)
                for member in range(1, GROUP):
                    least = minimum(least, partials[member] + norms)
                    group_sum += sqrt(partials[member] + norms)
                if _doubtful((least > close) & (group_sum < np.inf), count):
                    for member in range(GROUP):
                        store(scratch, member * width, partials[member] + norms)
                    group_sum = splat(panels, 0)
                    for member in range(min(GROUP, len(members) - group * GROUP)):
                        squared = load(scratch, member * width)
                        trusted = (squared > close) & (squared < np.inf)
                        group_sum += sqrt(where(trusted, squared, 0))
                        doubtful = _doubtful(trusted, count)
                        while doubtful:
                            place = first + lowest_bit(doubtful)
                            doubtful &= doubtful - 1
                            exact = squared_distance(rows, batch[place], members, group * GROUP + member)
                            totals[place] += np.sqrt(exact)
                slab_sum += group_sum
            store(scratch, 0, slab_sum)
            for lane in range(width):
                totals[first + lane] += scratch[0, lane] * unscale


@inlined
def _doubtful(trusted: Vector, count: int) -> int:
    return ~bits(trusted) & ((1 << count) - 1)
