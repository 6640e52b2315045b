"""K-means centres that stand in for the rows, so that a quadratic algorithm can label a large store."""

from dataclasses import replace
from functools import partial

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.kmeans import KMeans
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce

# Landmarks only have to cover the rows, which they do long before they stop moving.
_ITERATIONS = 3


def landmark_cost(n_landmarks: int, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
    cost = _kmeans(n_landmarks, 0).cost(n_rows, n_features, dtype)
    return replace(cost, passes=cost.passes + 2)


def find_landmarks(blocks: Blocks, n_landmarks: int, seed: int) -> Fit[Blocks]:
    """The centres that attract a row, weighted by their sizes, as input for a task on a worker."""
    model = yield from _kmeans(n_landmarks, seed).fitting(blocks)
    sizes = yield from reduce(
        blocks, partial(_sizes, model.outputs(blocks.dtype)["labels"], model.n_clusters_)
    )
    centres = model.cluster_centers_[sizes > 0].astype(blocks.dtype)
    return replace(Blocks.of(centres, sizes[sizes > 0].astype(np.float64)), in_memory=blocks.in_memory)


def _kmeans(n_landmarks: int, seed: int) -> KMeans:
    return KMeans(n_clusters=n_landmarks, max_iter=_ITERATIONS, random_state=seed)


def _sizes(labels: Output, n_landmarks: int, block: Block) -> np.ndarray:
    return np.bincount(labels(block), minlength=n_landmarks)
