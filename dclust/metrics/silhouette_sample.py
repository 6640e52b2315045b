"""The Euclidean silhouette from a sample that is stratified by cluster, with its standard error.

The sample is drawn in the same pass that counts the clusters. Its rates only fall as counts grow, so a
merge can thin its two parts and the result is the same however the rows were cut.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.rows.random import uniform_at
from dclust.kernels.single_use.silhouette import Band
from dclust.metrics.dispersion import Dispersion
from dclust.metrics.labels import codes_among, encode, labelled_rows, rows_by_code, unite
from dclust.metrics.silhouette import Silhouette, per_labelled_row, profile, silhouettes, sum_silhouettes
from dclust.metrics.silhouette_pairs import (
    Cut,
    MeanDistances,
    assemble_band,
    mean_distances,
    own_mean,
    sums_over_band,
)

# A small cluster is topped up to a number of rows in this range, or taken whole.
_FEWEST, _PLENTY = 24, 256
# The rows of each cluster from which its share of the error is judged.
_PROBES = 64


@dataclass(frozen=True)
class Design:
    size: int  # rows drawn in proportion to the clusters' sizes
    spare: int  # further rows for topping up
    seed: int

    def most_rows(self, n_clusters: int) -> int:
        return self.size + min(_PLENTY * n_clusters, max(_FEWEST * n_clusters, self.spare))

    def rates(self, sizes: np.ndarray) -> np.ndarray:
        floor = min(_PLENTY, max(_FEWEST, self.spare / len(sizes)))
        return np.maximum(self.size / sizes.sum(), floor / sizes)


@dataclass(frozen=True)
class Strata:
    design: Design
    labels: np.ndarray  # distinct, in order
    sizes: np.ndarray  # of the whole clusters
    rows: np.ndarray
    codes: np.ndarray
    positions: np.ndarray

    def merge(self, other: Self) -> Self:
        labels, *places = unite(self.labels, other.labels)
        sizes = np.zeros(len(labels), np.int64)
        sizes[places[0]] += self.sizes
        sizes[places[1]] += other.sizes
        rates, parts = self.design.rates(sizes), []
        for side, new_codes in zip((self, other), places, strict=True):
            parts.append(_drawn(self.design, rates, side.rows, new_codes[side.codes], side.positions))
        return type(self)(self.design, labels, sizes, *map(np.concatenate, zip(*parts, strict=True)))


def strata_of(column: str, design: Design, block: Block) -> Strata | None:
    block = labelled_rows(block, column)
    if not len(block):
        return None
    labels, codes = encode(block.columns[column])
    sizes = np.bincount(codes)
    drawn = _drawn(design, design.rates(sizes), block.rows, codes, block.positions())
    return Strata(design, labels, sizes, *drawn)


def _drawn(
    design: Design, rates: np.ndarray, rows: np.ndarray, codes: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    which = np.flatnonzero(uniform_at(positions, design.seed) < rates[codes])
    return rows.take(which, axis=0), codes[which], positions[which]


def estimate_silhouette(strata: Strata, column: str, clusters: Dispersion) -> Silhouette:
    """Each cluster's mean silhouette within the sample, weighted by the cluster's whole size."""
    clusters.require_clusters("silhouette")
    order = np.argsort(strata.positions, kind="stable")
    rows, codes = strata.rows.take(order, axis=0), strata.codes[order]
    drawn = Dispersion.of(rows, codes)
    # In the rare case that a cluster has no row in the sample, the others stand for it.
    whole = Dispersion(*(values[drawn.labels] for values in vars(clusters).values()))
    rows, own_factors = _calibrated(rows, np.searchsorted(drawn.labels, codes), drawn, whole)
    drawn = Dispersion.of(rows, codes)
    found = drive(mean_distances(Blocks.of(rows).with_column(column, codes), column, drawn))
    found = found._replace(own=found.own * own_factors[found.codes])
    values = silhouettes(found.own, found.nearest)
    summed = sum_silhouettes(whole, found.codes, values)
    means = summed.sums / drawn.sizes
    members = replace(drawn, labels=whole.labels)
    band = assemble_band(members, Cut(0, len(means)), [(rows, found.codes)])
    function = partial(_against_sample, column, members, band, strata.positions[order])
    return Silhouette(
        float(means @ whole.sizes / whole.n_rows),
        profile(whole, means, summed),
        per_labelled_row(column, function, rows.dtype),
        len(rows),
        _standard_error(rows, found, values, drawn.sizes, whole.sizes),
    )


def _calibrated(
    rows: np.ndarray, codes: np.ndarray, drawn: Dispersion, whole: Dispersion
) -> tuple[np.ndarray, np.ndarray]:
    """Give each thin sample its cluster's true mean and variance. Also a factor for distances within it.

    The least of several noisy mean distances is too small, which lowers every silhouette.
    A sample whose variance is far off has missed or caught an outlier, and is truer as it is.
    """
    found, true = drawn.variances, whole.variances
    thin = (drawn.sizes < np.minimum(_PLENTY, whole.sizes)) & (found < 2 * true) & (true < 2 * found)
    moved = np.flatnonzero(thin[codes])
    rows, own = rows.copy(), codes[moved]
    stretches = np.sqrt(true[own] / found[own])
    rows[moved] = whole.means[own] + (rows[moved] - drawn.means[own]) * stretches[:, None]
    # At a given variance, the mean squared distance between distinct rows goes as n / (n - 1).
    factors = np.ones(len(thin))
    factors[thin] = np.sqrt((1 - 1 / drawn.sizes[thin]) / (1 - 1 / whole.sizes[thin]))
    return rows, factors


def _standard_error(
    rows: np.ndarray, found: MeanDistances, values: np.ndarray, drawn: np.ndarray, sizes: np.ndarray
) -> float:
    """Estimate the sampled score's error by linearisation.

    A row moves the score by its own value, and as an end of the others' distances.
    """
    shares = sizes / sizes.sum()
    larger = np.maximum(found.own, found.nearest)
    slope = np.divide((shares / drawn)[found.codes], larger**2, out=np.zeros(len(rows)), where=larger > 0)
    by_own, by_nearest = -slope * found.nearest, slope * np.nan_to_num(found.own)
    members, visitors = (rows_by_code(codes, len(sizes)) for codes in (found.codes, found.neighbours))
    variance = 0.0
    for code in np.flatnonzero((drawn > 1) & (drawn < sizes)):
        own, others = members[code], visitors[code]
        probes = own[np.linspace(0, len(own) - 1, min(len(own), _PROBES)).astype(int)]
        affected = rows.take(np.concatenate([own, others]), axis=0)
        distances = np.sqrt(squared_distances(affected, rows[probes], rows.dtype, accuracy=1e-2))
        direct = shares[code] * values[probes]
        indirect = np.concatenate([by_own[own], by_nearest[others]]) @ distances
        spread = np.var(direct + indirect, ddof=1)
        variance += spread * (1 - drawn[code] / sizes[code]) / drawn[code]
    return float(np.sqrt(variance))


def _against_sample(
    column: str, members: Dispersion, band: Band, sampled: np.ndarray, block: Block
) -> np.ndarray:
    codes = codes_among(members.labels, block.columns[column])
    own, nearest, _ = sums_over_band(members, band, block, codes)
    return silhouettes(own_mean(own, members.sizes[codes] - np.isin(block.positions(), sampled)), nearest)
