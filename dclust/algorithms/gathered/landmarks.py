"""K-means centres that stand in for the rows, so that a quadratic algorithm can label a large store.

Landmarks only have to cover the rows, which they do long before they stop moving. So there is none of the
local search of `KMeans`: Lloyd's iteration on a sample that holds small, distant clusters, then on all rows.
"""

from dataclasses import replace

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.centres.assignment import assign
from dclust.algorithms.centres.coreset import sample_size, weighted_sample
from dclust.algorithms.centres.lloyd import Stop, lloyd
from dclust.algorithms.centres.search import quick_seeds
from dclust.algorithms.kmeans.kmeans import KMeans
from dclust.algorithms.neighbours import pair_seconds
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import Fit
from dclust.kernels.centres.nearest import Centres

_ROWS_PER_LANDMARK = 100
_ON_SAMPLE, _ON_ALL = Stop(10, gain=5e-3), Stop(1)


def landmark_cost(n_landmarks: int, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
    # One pass counts the complete rows, and two draw the sample.
    return replace(KMeans(n_landmarks).cost(n_rows, n_features, dtype), passes=4 + _ON_ALL.max_iter)


def seeding_seconds(n_landmarks: int, n_features: int) -> float:
    """Estimate the time to seed the landmarks. Each is the best of several trials, on 8 rows per landmark."""
    return pair_seconds(8 * n_landmarks**2 * (2 + np.log(n_landmarks)), n_features)


def find_landmarks(blocks: Blocks, n_landmarks: int, seed: int) -> Fit[Blocks]:
    """The centres that attract a row, weighted by their sizes, as input for a task on a worker."""
    rng = np.random.default_rng(seed)
    size = sample_size(blocks, n_landmarks, _ROWS_PER_LANDMARK)
    sample, _ = yield from weighted_sample(blocks, size, n_landmarks, rng)
    seeds = Centres(quick_seeds(sample, n_landmarks, rng), blocks.dtype)
    rough = drive(lloyd(keep(Blocks.of(sample.rows, sample.weights)), seeds, _ON_SAMPLE, "euclidean"))
    centres = (yield from lloyd(blocks, rough.centres, _ON_ALL, "euclidean")).centres
    points = centres.points.astype(blocks.dtype)
    sizes = (yield from assign(blocks, centres.rounded(blocks.dtype))).weights
    return replace(Blocks.of(points[sizes > 0], sizes[sizes > 0]), in_memory=blocks.in_memory)
