"""The mean and spread of rows: a summary that merges without cancellation (Chan, Golub and LeVeque)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.errors import InputError
from dclust.kernels.rows.affine import Scaling
from dclust.kernels.rows.moments import extremes, joined_scatter, sum_products, sum_squares

# A block's provisional mean comes from about this many of its rows.
_SHIFT_ROWS = 256
# Up to these sizes, products in float64 cost little more than reading the rows.
_CHEAP_FEATURES = 32
_CHEAP_PRODUCTS = 2**26
# Squares beyond this, or below its inverse, come too near the limits of float32.
FLOAT32_SQUARES = 1e24
# scikit-learn allows a constant feature one rounding for each row. Without an upper limit, a billion rows
# would make a constant of timestamps that span minutes.
_ROUNDINGS = (2**7, 2**16)

NO_WEIGHT = "Every complete row has weight zero; at least one weight must be non-zero."


class Wanted(NamedTuple):
    """What to measure besides means and variances."""

    covariance: bool = False
    extremes: bool = False


@dataclass(frozen=True)
class Moments:
    """The mean and spread of the rows of positive weight, in float64. A constant feature's are exact."""

    count: int
    weight: float
    mean: np.ndarray
    scatter: np.ndarray  # summed products of deviations: (features, features), or only the diagonal
    epsilon: float  # of the arithmetic that formed the products
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    @property
    def variance(self) -> np.ndarray:
        """Of each feature, without Bessel's correction."""
        squares = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        return np.maximum(squares, 0) / self.weight

    @property
    def rounding(self) -> np.ndarray:
        """The standard deviation up to which each feature counts as constant."""
        return np.clip(self.count, *_ROUNDINGS) * np.finfo(float).eps * np.abs(self.mean)

    def as_divisor(self, spreads: np.ndarray, deviations: float = 1) -> np.ndarray:
        """Each feature's spread, which spans so many standard deviations, or 1 if the feature is constant."""
        return np.where(spreads > deviations * self.rounding, spreads, 1.0)

    def merge(self, other: Self) -> Self:
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        if self.scatter.ndim == 1:
            scatter = self.scatter + other.scatter + self.weight * share * step**2
        else:
            scatter = joined_scatter(self.scatter, other.scatter, step * np.sqrt(self.weight * share))
        return type(self)(
            self.count + other.count,
            weight,
            self.mean + share * step,
            scatter,
            max(self.epsilon, other.epsilon),
            None if self.low is None or other.low is None else np.minimum(self.low, other.low),
            None if self.high is None or other.high is None else np.maximum(self.high, other.high),
        )

    def scaled(self, scaling: Scaling) -> Self:
        """The moments that the rows would have after a scaling with positive factors that clips none.

        A constant feature loses its rounding, which a later step could not tell from data once it is centred.
        """
        is_rounding = (self.variance > 0) & (np.sqrt(self.variance) <= self.rounding)
        factor = np.where(is_rounding, 0, scaling.factor)

        def moved(point: np.ndarray) -> np.ndarray:
            return (
                np.where(is_rounding, self.mean, point) - scaling.centre
            ) * scaling.factor + scaling.offset

        return replace(
            self,
            mean=moved(self.mean),
            scatter=(self.scatter * factor).T * factor,
            low=None if self.low is None else moved(self.low),
            high=None if self.high is None else moved(self.high),
        )


def measure(blocks: Blocks, wanted: Wanted) -> Fit[Moments]:
    """Find the moments of all rows in one pass."""
    return checked(*(yield from reduce(blocks, partial(_summary, wanted))))


def checked(moments: Moments | None) -> Moments:
    if moments is None:
        raise InputError(NO_WEIGHT)
    if not np.isfinite(moments.variance).all():
        feature = np.argmin(np.isfinite(moments.variance))
        raise InputError(f"The variance of feature {feature} overflows float64; divide it by a constant.")
    return moments


def _summary(wanted: Wanted, block: Block) -> tuple[Moments | None]:
    return (block_moments(block.weighty(), wanted),)


@np.errstate(over="ignore", invalid="ignore")
def block_moments(block: Block, wanted: Wanted) -> Moments | None:
    """Return the moments of a block that has no weight of zero, or None if it has no rows."""
    if not len(block):
        return None
    rows, weights = block.rows, block.weights
    n_rows, n_features = rows.shape
    # Weights can put the mean anywhere, so that only all the rows can find it.
    few = np.ascontiguousarray(rows[:: max(1, n_rows // _SHIFT_ROWS)]) if weights is None else rows
    rough = _about(few, weights, rows[0 if weights is None else weights.argmax()])
    shift = rough.mean.astype(rows.dtype)

    if not wanted.covariance:
        moments = _about(rows, weights, shift)
    else:
        squares = rough.variance[rough.variance > 0]
        in_range = ((squares < FLOAT32_SQUARES) & (squares > 1 / FLOAT32_SQUARES)).all()
        costly = n_features > _CHEAP_FEATURES and block.layout.n_rows * n_features**2 > _CHEAP_PRODUCTS
        moments = _about(
            rows, weights, shift, rows.dtype if costly and in_range and weights is None else float
        )
        if not np.isfinite(moments.variance).all():
            moments = _about(rows, weights, shift, float)
    low, high = extremes(rows) if wanted.extremes else (None, None)
    return replace(moments, low=low, high=high)


def _about(
    rows: np.ndarray,
    weights: np.ndarray | None,
    shift: np.ndarray,
    products_in: np.dtype | type | None = None,
) -> Moments:
    weight = float(len(rows) if weights is None else weights.sum())
    if products_in is None:
        sums, squares = sum_squares(rows, weights, shift)
        scatter = squares - sums * (sums / weight)
    else:
        sums, scatter = sum_products(rows, weights, shift, products_in, about_mean_of=weight)
    epsilon = float(np.finfo(float if products_in is None else products_in).eps)
    return Moments(len(rows), weight, shift + sums / weight, scatter, epsilon)
