"""Greedy k-means++ (Arthur and Vassilvitskii, 2007): each seed is the best of a few draws."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.distance.pairwise import panel_distances
from dclust.kernels.distance.panels import frame_for, new_panels, pack_rows
from dclust.kernels.distance.tile import Points, fill_points, pack_points
from dclust.kernels.simd.operations import fma, lanes, load, minimum, splat, store, total
from dclust.kernels.simd.vectors import GROUP, n_lanes

_ACCURACY = 0.05
# Keeps sums of squared distances finite in float32.
_FAR = 1e28


def plus_plus(rows: np.ndarray, weights: np.ndarray, n_seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Return the row numbers of the seeds. They repeat only when there are too few distinct rows."""
    n_trials = 2 + int(np.log(n_seeds))
    draws = rng.random((n_seeds, n_trials))
    trial_points = np.zeros((n_trials, rows.shape[1]), rows.dtype)
    packed = pack_points(trial_points, frame_for(rows), np.float32)
    width = n_lanes(np.float32)
    panels = new_panels(-(-len(rows) // width), rows.shape[1], np.float32)
    shares = np.zeros(len(panels) * width, np.float32)
    shares[: len(rows)] = weights / weights.max()
    return _plus_plus(rows, shares, draws, trial_points, packed, panels)


@inlined
def _pick(shares: np.ndarray, closest: np.ndarray, running: np.ndarray, n_rows: int, draw: float) -> int:
    """Return the row at a point of the cumulative weighted distance. `running` has each panel's end."""
    target = draw * running[-1]
    low, high = 0, len(running) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if running[middle] <= target else (low, middle)
    reached = running[low - 1] if low else 0.0
    picked = int(draw * n_rows)
    for row in range(low * lanes(shares), (low + 1) * lanes(shares)):
        if shares[row] * closest[row] > 0 and reached <= target:
            picked = row
        reached += shares[row] * closest[row]
    return picked


@kernel
def _plus_plus(
    rows: np.ndarray,
    shares: np.ndarray,
    draws: np.ndarray,
    trial_points: np.ndarray,
    packed: Points,
    panels: np.ndarray,
) -> np.ndarray:
    n_seeds, n_trials = draws.shape
    width = lanes(panels)
    norms, closest = np.empty(len(shares), np.float32), np.empty(len(shares), np.float32)
    running, costs = np.empty(len(panels)), np.empty(n_trials * width, np.float32)
    tried = np.empty((len(panels), len(packed.packed) * GROUP, width), np.float32)
    seeds, trials = np.empty(n_seeds, np.int64), np.empty(n_trials, np.int64)
    for panel in range(len(panels)):
        start = panel * width
        store(
            norms,
            start,
            pack_rows(rows, None, start, min(width, len(rows) - start), packed.frame, panels, panel),
        )
        store(closest, start, splat(panels, _FAR))

    for seed in range(n_seeds):
        reached = 0.0
        for panel in range(len(panels)):
            reached += total(load(shares, panel * width) * load(closest, panel * width))
            running[panel] = reached
        for trial in range(n_trials):
            # The first seed is one plain draw: the best of several would always lie mid-data.
            trials[trial] = _pick(shares, closest, running, len(rows), draws[seed, trial if seed else 0])
            for feature in range(rows.shape[1]):
                trial_points[trial, feature] = rows[trials[trial], feature]
            store(costs, trial * width, splat(panels, 0))
        fill_points(trial_points, packed.frame, packed.packed)

        for panel in range(len(panels)):
            start, out = panel * width, tried[panel]
            panel_distances(
                rows, start, panels, panel, load(norms, start), trial_points, packed, _ACCURACY, out
            )
            for trial in range(n_trials):
                nearer = minimum(load(out, trial * width), load(closest, start))
                store(costs, trial * width, fma(nearer, load(shares, start), load(costs, trial * width)))

        best = 0
        for trial in range(n_trials):
            if total(load(costs, trial * width)) < total(load(costs, best * width)):
                best = trial
        seeds[seed] = trials[best]
        for panel in range(len(panels)):
            nearer = load(tried, (panel * tried.shape[1] + best) * width)
            store(closest, panel * width, minimum(nearer, load(closest, panel * width)))
    return seeds
