"""The mean Euclidean distances behind Rousseeuw's silhouette, exactly.

The members of a few clusters at a time form a band, which every block is compared with. So a cluster's
sums are finished before the next begins, and a row needs three numbers however many clusters there are.
Bounds from the means spare most pairs of a row and a cluster; at worst the cost is rows**2 * features.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, pairs
from dclust.engine.threads import on_threads
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.rows.random import uniform_at
from dclust.kernels.single_use.silhouette import Band, Sums, distance_sums, pack_band
from dclust.kernels.single_use.silhouette_bounds import possible_neighbours, shapes_of
from dclust.metrics.dispersion import Dispersion
from dclust.metrics.labels import codes_among, labelled_rows

BAND_BYTES = 32 * 2**20
# This bounds the time of one task, and so the wait for progress or cancellation.
_BAND_ROWS = 2**18
_ROWS_AT_ONCE = 4096
_BOUND_ACCURACY = 1e-6
# Above this float64 rows get float32 arithmetic too, whose error is within 1e-6 and averages out.
_FLOAT64_ROWS = 5000
# Multiply-adds: what two cores do in about a minute if the bounds spare nothing. A root costs about ten.
MINUTE_OF_WORK = 1e13
_ROOT_COST = 10


def exact_work(n_rows: int, n_features: int) -> float:
    return float(n_rows) ** 2 * (n_features + _ROOT_COST)


def rows_in_a_minute(n_features: int) -> int:
    return int((MINUTE_OF_WORK / exact_work(1, n_features)) ** 0.5)


class MeanDistances(NamedTuple):
    """The mean distances of each labelled row, in order of position."""

    positions: np.ndarray
    codes: np.ndarray
    own: np.ndarray  # to the other rows of its cluster; NaN if there are none
    nearest: np.ndarray  # to the rows of the nearest other cluster
    neighbours: np.ndarray  # that cluster's code


@dataclass(frozen=True)
class Cut:
    """The clusters from `first` to `stop`, or one of the random parts of a cluster too large for a band."""

    first: int
    stop: int
    part: int = 0
    n_parts: int = 1


def mean_distances(blocks: Blocks, column: str, clusters: Dispersion) -> Fit[MeanDistances]:
    band_rows = min(_BAND_ROWS, max(64, BAND_BYTES // (blocks.n_features * blocks.dtype.itemsize)))
    own, nearest = np.zeros(clusters.n_rows), np.full(clusters.n_rows, np.inf)
    neighbours, running = np.zeros(clusters.n_rows, np.int32), np.zeros(clusters.n_rows)
    for cut in _cuts(clusters.sizes, band_rows):
        pick, assemble = partial(_pick, column, clusters.labels, cut), partial(assemble_band, clusters, cut)
        parts = yield from pairs(blocks, pick, assemble, partial(_silhouette, column, clusters))
        positions, codes, own_sums, means, closest = map(np.concatenate, zip(*parts, strict=True))
        own += own_sums
        running = running + means if cut.part else means
        if cut.part == cut.n_parts - 1:
            neighbours = np.where(running < nearest, closest, neighbours)
            nearest = np.minimum(running, nearest)
    own = own_mean(own, clusters.sizes[codes] - 1)
    order = np.argsort(positions, kind="stable")
    return MeanDistances(*(values[order] for values in (positions, codes, own, nearest, neighbours)))


def own_mean(sums: np.ndarray, n_others: np.ndarray) -> np.ndarray:
    return sums / np.where(n_others > 0, n_others, np.nan)


def _cuts(sizes: np.ndarray, band_rows: int) -> Iterator[Cut]:
    ends, first = np.cumsum(sizes), 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] - sizes[first] + band_rows, "right")))
        n_parts = -(-int(sizes[first]) // band_rows)
        yield from (Cut(first, stop, part, n_parts) for part in range(n_parts))
        first = stop


def _pick(column: str, labels: np.ndarray, cut: Cut, block: Block) -> tuple[np.ndarray, np.ndarray]:
    block = labelled_rows(block, column)
    codes = codes_among(labels, block.columns[column])
    inside = (cut.first <= codes) & (codes < cut.stop)
    if cut.n_parts > 1:
        inside &= (uniform_at(block.positions(), 0) * cut.n_parts).astype(int) == cut.part
    return block.rows.compress(inside, axis=0), codes[inside]


def assemble_band(clusters: Dispersion, cut: Cut, picked: list[tuple[np.ndarray, np.ndarray]]) -> Band:
    rows, codes = map(np.concatenate, zip(*picked, strict=True))
    rows = rows.take(np.argsort(codes, kind="stable"), axis=0)
    sizes = np.bincount(codes - cut.first, minlength=cut.stop - cut.first)
    variances = clusters.variances[clusters.variances > 0]
    typical = np.median(variances) if len(variances) else clusters.between() / clusters.n_rows
    # A power of two that brings a typical distance near 1, so that its square neither overflows nor vanishes.
    most_exponent = 126 * rows.itemsize // 4
    scale = 2.0 ** -int(np.clip(np.frexp(typical)[1] // 2, -most_exponent, most_exponent))
    dtype = rows.dtype if clusters.n_rows <= _FLOAT64_ROWS else np.dtype(np.float32)
    means = clusters.means[cut.first : cut.stop]
    # The parts of a cluster must all want the same rows, so none may use bounds of its own.
    shapes = shapes_of(rows, sizes, means) if cut.n_parts == 1 else np.full((1, 2), np.inf)
    return pack_band(cut.first, rows, sizes, means, scale, shapes, dtype)


def _silhouette(column: str, clusters: Dispersion, band: Band, block: Block) -> list[tuple[Any, ...]]:
    block = labelled_rows(block, column)
    codes = codes_among(clusters.labels, block.columns[column])
    return [(block.positions(), codes, *sums_over_band(clusters, band, block, codes))]


def sums_over_band(clusters: Dispersion, band: Band, block: Block, codes: np.ndarray) -> Sums:
    sums = Sums(np.empty(len(block)), np.empty(len(block)), np.empty(len(block), np.int32))
    # Rows of one cluster have much the same neighbours, so together they fill the tile's lanes.
    order = np.argsort(codes, kind="stable")
    variances = clusters.variances

    def measure(some: slice) -> None:
        which = order[some]
        rows, own = block.rows.take(which, axis=0), codes[which]
        to_means = squared_distances(rows.astype(np.float64), clusters.means, accuracy=_BOUND_ACCURACY)
        wanted = possible_neighbours(to_means, own, variances, band.first, band.shapes, 10 * _BOUND_ACCURACY)
        for whole, part in zip(sums, distance_sums(rows, own, wanted, band, clusters.sizes), strict=True):
            whole[which] = part

    slices = clusters.slices(len(block), _ROWS_AT_ONCE)
    if block.layout.n_blocks == 1:
        on_threads(measure, slices)
    else:
        for some in slices:
            measure(some)
    return sums
