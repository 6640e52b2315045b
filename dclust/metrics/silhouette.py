"""Rousseeuw's silhouette of every row, and its summary by cluster.

Mean squared Euclidean and cosine distances to a cluster follow from its mean and variance, so those two
take one more pass and time in proportion to the rows.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.errors import InputError
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.rows.norms import has_direction, unit_rows
from dclust.metrics.dispersion import Dispersion
from dclust.metrics.labels import codes_among, is_labelled, labelled_rows
from dclust.metrics.silhouette_pairs import mean_distances, own_mean

Distance = Literal["euclidean", "sqeuclidean", "cosine"]

_PROFILED_CLUSTERS = 50
_BINS = 400
_QUANTILES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Silhouette:
    score: float
    # The largest clusters in order of label, as plain data: `label`, `size`, `mean`, and 21 evenly spaced
    # `quantiles` from the least value to the greatest.
    profile: list[dict[str, Any]] = field(repr=False)
    per_row: Output = field(repr=False)  # a function of the blocks that were scored; NaN without a label
    sample_size: int | None = None  # None when the score is exact
    standard_error: float = 0.0


class SilhouetteSums(NamedTuple):
    sums: np.ndarray  # of the silhouettes in each cluster
    histograms: np.ndarray  # (profiled clusters, bins)


def check_distance(metric: Any) -> Distance:
    distance: Any = "euclidean" if metric == "l2" else metric
    if distance not in get_args(Distance):
        raise InputError(f"metric must be one of {', '.join(get_args(Distance))}; got {metric!r:.80}.")
    return distance


def exact_silhouette(
    blocks: Blocks, column: str, clusters: Dispersion, distance: Distance
) -> Fit[Silhouette]:
    """Find the silhouette of every row. For the cosine, `clusters` describes the rows' directions."""
    clusters.require_clusters("silhouette")
    if distance == "euclidean":
        found = yield from mean_distances(blocks, column, clusters)
        values = silhouettes(found.own, found.nearest)
        per_row = per_labelled_row(column, partial(_look_up, found.positions, values), blocks.dtype)
        summed = sum_silhouettes(clusters, found.codes, values)
    else:
        function = partial(_from_moments, column, clusters, distance)
        per_row = per_labelled_row(column, function, blocks.dtype)
        summed = yield from reduce(blocks, partial(_silhouette, column, clusters, function))
    means = summed.sums / clusters.sizes
    return Silhouette(float(summed.sums.sum() / clusters.n_rows), profile(clusters, means, summed), per_row)


def silhouettes(own: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Return silhouettes from mean distances: 0 for a row that is alone, or at no distance from either."""
    larger = np.maximum(own, nearest)
    return np.divide(nearest - own, larger, out=np.zeros(len(own)), where=larger > 0)


def per_labelled_row(column: str, function: Any, dtype: np.dtype) -> Output:
    return Output(partial(_where_labelled, column, function), dtype)


def sum_silhouettes(clusters: Dispersion, codes: np.ndarray, values: np.ndarray) -> SilhouetteSums:
    profiled = _profiled(clusters)
    places = np.full(len(clusters.labels), len(profiled))
    places[profiled] = np.arange(len(profiled))
    bins = np.minimum(((values + 1) * (_BINS / 2)).astype(np.int64), _BINS - 1)
    counts = np.bincount(places[codes] * _BINS + bins, minlength=(len(profiled) + 1) * _BINS)
    return SilhouetteSums(np.bincount(codes, values, len(clusters.labels)), counts.reshape(-1, _BINS)[:-1])


def profile(clusters: Dispersion, means: np.ndarray, summed: SilhouetteSums) -> list[dict[str, Any]]:
    found = []
    for code, counts in zip(_profiled(clusters), summed.histograms.cumsum(axis=1), strict=True):
        bins = np.searchsorted(counts, np.maximum(1, _QUANTILES * counts[-1]))
        quantiles = ((bins + 0.5) * (2 / _BINS) - 1).round(4).tolist()
        label, size, mean = clusters.labels.item(code), int(clusters.sizes[code]), float(means[code])
        found.append({"label": label, "size": size, "mean": mean, "quantiles": quantiles})
    return found


def _profiled(clusters: Dispersion) -> np.ndarray:
    return np.sort(np.argsort(-clusters.sizes, kind="stable")[:_PROFILED_CLUSTERS])


def _where_labelled(column: str, function: Any, block: Block) -> np.ndarray:
    labelled = is_labelled(block.columns[column])
    values = np.full(len(block), np.nan)
    if labelled.any():
        values[labelled] = function(block.where(labelled))
    return values


def _look_up(positions: np.ndarray, values: np.ndarray, block: Block) -> np.ndarray:
    return values[np.searchsorted(positions, block.positions())]


def _from_moments(column: str, clusters: Dispersion, distance: Distance, block: Block) -> np.ndarray:
    codes = codes_among(clusters.labels, block.columns[column])
    spreads = clusters.variances
    if distance == "cosine":
        # Twice the cosine distance is the squared distance of the directions, plus 1 for each that is zero.
        mean_squares = spreads + np.einsum("ij,ij->i", clusters.means, clusters.means)
        spreads = spreads + np.rint((1 - mean_squares) * clusters.sizes) / clusters.sizes
    values = np.empty(len(block))
    for some in clusters.slices(len(block), 8192):
        rows = block.rows[some]
        rows = unit_rows(rows, np.float64) if distance == "cosine" else rows
        is_zero = ~has_direction(rows) if distance == "cosine" else 0
        means = squared_distances(rows, clusters.means)
        means += spreads
        own, sizes = (np.arange(len(rows)), codes[some]), clusters.sizes[codes[some]]
        own_sums = (means[own] + is_zero) * sizes - 2 * is_zero
        means[own] = np.inf
        values[some] = silhouettes(own_mean(own_sums, sizes - 1), means.min(axis=1) + is_zero)
    return values


def _silhouette(column: str, clusters: Dispersion, function: Any, block: Block) -> SilhouetteSums:
    """Sum a block's silhouettes by cluster. Progress shows the pass under this function's name."""
    block = labelled_rows(block, column)
    return sum_silhouettes(clusters, codes_among(clusters.labels, block.columns[column]), function(block))
