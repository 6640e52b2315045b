"""What to say when DBSCAN's radius does not suit the data, and a radius that does."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from dclust.engine.block import NOISE

MOST_TRIALS = 12
_GROWTH = 1.25
# The share of the rows that are core rows at the first radius tried, and at the radius given untried.
_FIRST_CORES, _USUAL_CORES = 0.6, 0.95
# Clusters below this share of the largest are the crumbs at its edge.
_CRUMB = 0.05


def uselessness(labels: np.ndarray, weights: np.ndarray | None, share: float) -> str | None:
    """Say what is wrong if this share of the rows is noise, or is in the only cluster."""
    sizes = np.bincount(labels - NOISE, weights)
    noise, *clusters = sizes / sizes.sum()
    if not clusters:
        return "all rows are noise"
    if noise >= share:
        return f"{np.floor(100 * noise):.0f}% of the rows are noise"
    if len(clusters) == 1 and clusters[0] >= share:
        return f"{'nearly all' if noise else 'all'} rows are in one cluster"
    return None


def usual_radius(reaches: np.ndarray) -> float:
    """A radius at which most rows are core rows. `reaches` holds the least such radius for some rows."""
    return _rounded(np.quantile(reaches, _USUAL_CORES))


def steady_radius(
    reaches: np.ndarray, weights: np.ndarray | None, labels_at: Callable[[float], np.ndarray]
) -> float | None:
    """The middle of the longest run of growing radii that give the same number of clusters, above one."""
    trials = []
    for radius in map(_rounded, np.quantile(reaches, _FIRST_CORES) * _GROWTH ** np.arange(MOST_TRIALS)):
        noise, *sizes = np.bincount(labels_at(radius) - NOISE, weights)
        trials.append((radius, sum(size >= _CRUMB * max(sizes) for size in sizes)))
        if len(sizes) == 1 and noise < sizes[0]:
            break
    runs = [list(run) for count, run in groupby(trials, lambda trial: trial[1]) if count > 1]
    longest = max(runs, key=len, default=None)
    return longest[len(longest) // 2][0] if longest else None


def _rounded(radius: float) -> float:
    """To the digits that are printed, and upward, since on a lattice the neighbours lie at the radius."""
    return float(f"{radius * 1.005:.3g}")
