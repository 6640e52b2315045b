"""Means and covariances of rows with gaps, each from the rows that have the values which it needs."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dclust.algorithms.preprocessing.moments import NO_WEIGHT
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.threads import blas_threads_for, strips
from dclust.errors import InputError
from dclust.kernels.rows.gaps import beside_presence, first_values, sum_present
from dclust.kernels.rows.moments import sum_products
from dclust.kernels.simd.vectors import UNWEIGHTED

# Of a standardised feature's variance. It bounds the condition of the systems that fill a row.
LEAST_VARIANCE = 1e-6
_STRIP_ROWS = 2048
# A pair's covariance is unknown if it has less than this share of the rows of its rarer feature.
_LEAST_OVERLAP = 0.01
_COMPLETING_ROUNDS = 30


@dataclass(frozen=True)
class PairMoments:
    """Float64 moments in which entry (i, j) is over the rows that have both feature i and feature j.

    Each array is (features, features), or else only the diagonal of that.
    """

    weight: np.ndarray
    mean: np.ndarray  # of feature i
    scatter: np.ndarray  # summed products of deviations

    @classmethod
    def of_sums(cls, shift: np.ndarray, weight: np.ndarray, sums: np.ndarray, products: np.ndarray) -> Self:
        """Return the moments, given the sums of x - shift and of its products."""
        step = _ratio(sums, weight)
        return cls(weight, np.where(weight > 0, (step.T + shift).T, 0), products - step * sums.T)

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: Self) -> Self:
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = _ratio(other.weight, weight)
        between = self.weight * share * step * step.T
        return type(self)(weight, self.mean + share * step, self.scatter + other.scatter + between)

    def diagonal(self) -> Self:
        """Return the moments of single features."""
        parts = self.weight, self.mean, self.scatter
        return type(self)(*(part.diagonal().copy() if part.ndim == 2 else part for part in parts))

    @property
    def scale(self) -> np.ndarray:
        """Each feature's standard deviation, or 1 if it is constant."""
        own = self.diagonal()
        return np.sqrt(np.where(own.scatter > 0, _ratio(own.scatter, own.weight), 1))


def measure_pairs(blocks: Blocks, every_pair: bool) -> Fit[PairMoments]:
    """Measure every pair of features, or only single features, in one pass."""
    (moments,) = yield from reduce(blocks, partial(_pair_moments, every_pair))
    if moments is None:
        raise InputError(NO_WEIGHT)
    if not (is_finite := np.isfinite(moments.diagonal().scatter)).all():
        raise InputError(
            f"The variance of feature {is_finite.argmin()} overflows float64; divide it by a constant."
        )
    return moments


def floored_covariance(moments: PairMoments) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance and its inverse, with the correlation's eigenvalues raised to its own error.

    Each entry comes from other rows, so the entries disagree: small eigenvalues are noise, and some are
    negative. How far a feature's mean moves from one pair's rows to another's shows the size of that noise.
    """
    scale, mean = moments.scale, moments.diagonal().mean
    own_weight = moments.weight.diagonal()
    is_known = moments.weight >= _LEAST_OVERLAP * np.minimum.outer(own_weight, own_weight)
    shifts = np.where(is_known, moments.mean - mean[:, None], 0) / scale[:, None]
    scales = np.outer(scale, scale)
    with blas_threads_for(scales):
        variances, axes = np.linalg.eigh(
            _completed(_ratio(moments.scatter, moments.weight) / scales, is_known)
        )
        floor = max(np.sqrt(np.square(shifts).sum() / len(mean)), -variances[0], LEAST_VARIANCE)
        variances = np.maximum(variances, floor)
        return (axes * variances) @ axes.T * scales, (axes / variances) @ axes.T / scales


def _completed(correlation: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return the matrix with unknown entries that agree with the others, by alternating projections."""
    completed = np.where(is_known, correlation, 0)
    for _ in range(0 if is_known.all() else _COMPLETING_ROUNDS):
        variances, axes = np.linalg.eigh(completed)
        completed = np.where(is_known, correlation, (axes * np.maximum(variances, 0)) @ axes.T)
    return completed


@np.errstate(over="ignore", invalid="ignore")
def _pair_moments(every_pair: bool, block: Block) -> tuple[PairMoments | None]:
    if not len(block := block.weighty()):
        return (None,)
    rows, weights, shift = block.rows, block.weights, first_values(block.rows)
    if not every_pair:
        return (
            PairMoments.of_sums(shift, *sum_present(rows, UNWEIGHTED if weights is None else weights, shift)),
        )
    # The products of values and of marks of presence hold all three sums.
    n_features = len(shift)
    room, zeros = np.empty((min(len(rows), _STRIP_ROWS), 2 * n_features)), np.zeros(2 * n_features)
    total = np.zeros((2 * n_features, 2 * n_features))
    for cut in strips(len(rows), _STRIP_ROWS):
        beside_presence(rows[cut], shift, strip := room[: cut.stop - cut.start])
        total += sum_products(strip, None if weights is None else weights[cut], zeros, np.float64)[1]
    values, marks = slice(n_features), slice(n_features, None)
    weight = total[marks, marks].copy()
    return (PairMoments.of_sums(shift, weight, total[values, marks], total[values, values]),)


def _ratio(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(totals, weights, np.zeros_like(totals), where=weights > 0)
