"""Reading the number of clusters off a curve of inertia: the elbow, and the gap statistic."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from dclust.errors import OVERFLOW, InputError

# A drop below this share of J(1) is in the flat tail of the curve, where ratios of drops are noise.
_LEAST_DROP = 0.01
# The errors by which a gap must beat that of one cluster.
_STRUCTURE_ERRORS = 3
# Halving one large round cluster can raise the gap a little. After a leap, a rise counts only beyond
# this share of the leap, or beyond the limit.
_LEAP_SHARE, _LEAP_LIMIT = 0.05, 0.15
# Of the total inertia: what stands for zero, whose logarithm is not finite.
_LEAST_INERTIA = 1e-24


def with_neighbours(ks: Sequence[int], n_rows: int) -> list[int]:
    """The candidates and one step beyond either end, which the elbow compares them with."""
    before, after = (ks[1] - ks[0], ks[-1] - ks[-2]) if len(ks) > 1 else (1, 1)
    return sorted({max(1, ks[0] - before), *ks, min(n_rows, ks[-1] + after)})


def elbows(inertias: dict[int, float], total: float) -> dict[int, float]:
    """The slope of J, the root of the inertia, after each k over its slope before. Small is sharp."""
    ks = sorted(inertias)
    drops = -np.diff(np.sqrt([inertias[k] for k in ks]))
    slopes = np.abs(drops) / np.diff(ks)
    return {
        k: float(slopes[i + 1] / slopes[i])
        for i, k in enumerate(ks[1:-1])
        if drops[i] > _LEAST_DROP * sqrt(total)
    }


def uniform_references(rows: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows without clusters: uniform in a box with the same variances along the principal axes.

    The published bounding box is too large once its axes are slightly off, and then finds clusters in a
    slanting box that has none.
    """
    if not rows.var(axis=0, dtype=np.float64).sum() < np.inf:
        raise InputError(OVERFLOW)
    mean = rows.mean(axis=0, dtype=np.float64)
    _, lengths, axes = np.linalg.svd(rows - mean, full_matrices=False)
    edges = (axes * lengths[:, None] * sqrt(12 / len(rows))).astype(rows.dtype)
    draws = (rng.random((len(rows), len(edges)), rows.dtype) - 0.5 for _ in range(count))
    return [mean.astype(rows.dtype) + shares @ edges for shares in draws]


def gaps(observed: np.ndarray, references: np.ndarray, total: float) -> tuple[np.ndarray, np.ndarray]:
    """Tibshirani, Walther and Hastie's (2001) gaps and their errors, from inertias per row.

    `observed` is by k, `references` by reference and k, and `total` is that of a single cluster.
    """
    floor = max(_LEAST_INERTIA * total, np.finfo(float).tiny)
    logs = np.log(np.maximum(references, floor))
    errors = logs.std(axis=0, ddof=1) * sqrt(1 + 1 / len(logs))
    return logs.mean(axis=0) - np.log(np.maximum(observed, floor)), errors


def best_gap(ks: Sequence[int], gaps: np.ndarray, errors: np.ndarray) -> int:
    """The smallest k within one error of the largest gap, or 1 if that gap is not clearly better.

    The published rule stops at the first k that the next does not beat, which is 1 on a grid of blobs.
    """
    top = int(np.argmax(gaps))
    if ks[0] == 1 and gaps[top] - gaps[0] <= _STRUCTURE_ERRORS * max(errors[0], errors[top]):
        return 1
    slack = np.minimum(_LEAP_SHARE * np.diff(gaps, prepend=gaps[0]), _LEAP_LIMIT)
    return ks[int(np.argmax(gaps >= gaps[top] - np.maximum(errors[top], slack)))]
