"""ISODATA's default limits on width and spacing, read from k-means clusters of a sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dclust.algorithms.kmeans.isodata_rules import Clusters
from dclust.algorithms.neighbours import nearest_neighbours
from dclust.kernels.distance.pairwise import squared_distances

# In standard deviations, a Gaussian's halves are 2.7 apart and a uniform box's 3.5.
_SEPARATED = 4.0
_WIDTH_MARGIN = 1.25
_SPACING_MARGIN = 0.75
_FEWEST_SHARE = 1 / 3
_TYPICAL_FACTOR = 2
# Joining clusters takes cubic time.
_MOST_JOINED = 2000


class Limits(NamedTuple):
    max_std: float
    min_distance: float


def limits_between_groups(fine: Clusters, n_expected: int) -> Limits | None:
    """Limits that keep separated groups whole and apart, if joining fine clusters reveals such groups.

    The further their count falls below the expected one, the clearer the separation has to be.
    """
    if len(fine.centres) > _MOST_JOINED:
        return None
    for count, width, spacing in _joinings(fine):
        if count < _FEWEST_SHARE * n_expected:
            break
        if spacing > _SEPARATED * width * max(1, n_expected / count) ** 0.5:
            width = max(width, spacing / 100)
            return Limits(_WIDTH_MARGIN * width, min(_SPACING_MARGIN * spacing, _SEPARATED * width))
    return None


def typical_limits(clusters: Clusters) -> Limits:
    """Return limits for rows without separate groups: twice the median width, and half the median spacing."""
    widths = clusters.deviations.max(axis=1)
    if len(widths) == 1:
        return Limits(_TYPICAL_FACTOR * widths[0], 0)
    spacings = nearest_neighbours(clusters.centres, 1).distances
    return Limits(_TYPICAL_FACTOR * np.median(widths), np.median(spacings) / _TYPICAL_FACTOR)


def _joinings(clusters: Clusters) -> Iterator[tuple[int, float, float]]:
    """The count, the largest deviation and the least spacing, as the closest pair is joined over and over."""
    used = clusters.sizes > 0
    centres, sizes, variances = clusters.centres[used], clusters.sizes[used], clusters.deviations[used] ** 2
    squared, widest = squared_distances(centres, centres), variances.max(axis=1)
    np.fill_diagonal(squared, np.inf)
    for count in range(len(centres), 1, -1):
        kept, gone = divmod(int(squared.argmin()), len(centres))
        yield count, widest.max() ** 0.5, squared[kept, gone] ** 0.5

        share, step = sizes[gone] / (sizes[kept] + sizes[gone]), centres[gone] - centres[kept]
        variances[kept] = (1 - share) * (variances[kept] + share * step**2) + share * variances[gone]
        centres[kept] += share * step
        sizes[kept] += sizes[gone]
        widest[kept], widest[gone] = variances[kept].max(), 0
        joined = (1 - share) * (squared[kept] - share * squared[kept, gone]) + share * squared[gone]
        squared[kept] = squared[:, kept] = np.maximum(joined, 0)
        squared[gone] = squared[:, gone] = np.inf
