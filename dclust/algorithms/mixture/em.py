"""Expectation-maximisation for Gaussian mixtures (Dempster, Laird and Rubin, 1977): one pass an iteration."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dclust.algorithms.mixture.components import (
    CovarianceType,
    Mixture,
    diagonals,
    evaluate,
    relative_log_density,
    whitening_factors,
)
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.errors import OVERFLOW, InputError
from dclust.kernels.rows.moments import sum_products, sum_squares
from dclust.kernels.simd.vectors import UNWEIGHTED
from dclust.kernels.single_use.gaussians import NEGLIGIBLE, Gaussians

# Wider rows add to only the few components that are responsible for them, a run of rows at a time.
_MAX_FUSED_FEATURES = 28
RUN_RESPONSIBILITIES = 2**21
# float32 sums keep three digits of a variance that is this many times smaller than they are.
_FLOAT32_CANCELLATION = 1e4
_FLOOR = 1e-6
_SPARSE_SHARE = 1e-3
_FLOAT64 = np.dtype(np.float64)


class Statistics(NamedTuple):
    """Sums over rows of x - centre, weighted by each component's responsibility."""

    counts: np.ndarray  # (components,)
    sums: np.ndarray  # (components, features)
    squares: np.ndarray  # shaped like the covariances; matrices need only their lower triangles
    log_likelihood: float = 0
    n_rows: int = 0


class Floor(NamedTuple):
    """What is added to every variance."""

    reg_covar: float | None  # None is a small share of the variance within components
    rounding: np.ndarray | float = 0.0  # see `Mixture`


class Estimate(NamedTuple):
    mixture: Mixture
    collapsed: np.ndarray  # (components,) whether a variance owes everything to the floor, in every feature


@dataclass(frozen=True)
class Run:
    estimate: Estimate
    lower_bounds: list[float]  # the mean log-likelihood before each iteration
    converged: bool

    @property
    def lower_bound(self) -> float:
        return self.lower_bounds[-1] if self.lower_bounds else -np.inf


def no_statistics(kind: CovarianceType, n_components: int, n_features: int) -> Statistics:
    square = (1 if kind == "tied" else n_components, n_features, n_features)
    shape = square if kind in ("full", "tied") else (n_components, n_features)
    return Statistics(np.zeros(n_components), np.zeros((n_components, n_features)), np.zeros(shape))


def add_members(
    statistics: Statistics, centres: np.ndarray, members: Iterable[tuple[np.ndarray, np.ndarray]]
) -> None:
    """Add each component's rows, given with their weights. The arithmetic has the centres' dtype."""
    for component, (rows, weights) in enumerate(members):
        if not (len(rows) and (top := weights.max())):
            continue
        centre, rows, weights = centres[component], rows.astype(centres.dtype, copy=False), weights / top
        if statistics.squares.ndim == 2:
            sums, squares = sum_squares(rows, weights, centre)
        else:
            sums, squares = sum_products(rows, weights, centre, centres.dtype)
        statistics.counts[component] += top * weights.sum()
        statistics.sums[component] += top * sums
        squares *= top
        statistics.squares[min(component, len(statistics.squares) - 1)] += squares


def expectation(kind: CovarianceType, model: Gaussians, centres: np.ndarray, block: Block) -> Statistics:
    """Sum a block's rows by each component's responsibility for them.

    The log-likelihood is relative, as the model's heights are. `centres` are in the dtype of the sums.
    """
    statistics = no_statistics(kind, *model.centres.shape)
    # Scaled weights stay within the range of float32.
    top = 1.0 if block.weights is None else block.weights.max() or 1.0
    weights = UNWEIGHTED if block.weights is None else block.weights / top
    counts, sums, squares, *_ = statistics
    with np.errstate(invalid="ignore", over="ignore"):
        if _is_wide(squares):
            logs = _add_wide_rows(statistics, model, centres, block.rows, weights)
        else:
            wanted = {"squares" if squares.ndim == 2 else "scatter": squares}
            logs = relative_log_density(
                evaluate(model, block.rows, weights, counts=counts, sums=sums, **wanted)
            )
        log_likelihood = (logs if block.weights is None else logs * weights).sum(dtype=np.float64)
    if block.weights is None:
        return Statistics(counts, sums, squares, float(log_likelihood), len(block))
    n_rows = int(np.count_nonzero(weights))
    return Statistics(counts * top, sums * top, squares * top, float(log_likelihood * top), n_rows)


def _is_wide(covariances: np.ndarray) -> bool:
    return covariances.ndim == 3 and covariances.shape[1] > _MAX_FUSED_FEATURES


def _add_wide_rows(
    statistics: Statistics, model: Gaussians, centres: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    n_components, dtype = len(model.centres), model.centres.dtype
    step = max(256, RUN_RESPONSIBILITIES // n_components)
    logs = []
    for start in range(0, len(rows), step):
        run = rows[start : start + step]
        results = evaluate(model, run, probabilities=np.empty((len(run), n_components), dtype))
        logs.append(relative_log_density(results))
        shares = np.ascontiguousarray(results.probabilities.T, np.float64)
        if len(weights):
            shares *= weights[start : start + step]
        # Far below the rounding of the sums that they would join.
        least = np.maximum(NEGLIGIBLE, np.finfo(centres.dtype).eps / 64 * shares.max(axis=1, keepdims=True))
        chosen = zip(map(np.flatnonzero, shares > least), shares, strict=True)
        add_members(statistics, centres, ((run.take(at, axis=0), share[at]) for at, share in chosen))
    return np.concatenate(logs)


@np.errstate(invalid="ignore", over="ignore")
def maximisation(
    kind: CovarianceType, statistics: Statistics, centres: np.ndarray, floor: Floor
) -> Estimate | None:
    """The most likely mixture, or None if it has no density or the centres' dtype had too few digits."""
    counts, sums, squares, *_ = statistics
    weights = counts / counts.sum()
    divisors = np.maximum(counts, 1e-300)[:, None]
    steps = sums / divisors
    means = centres + steps
    if squares.ndim == 2:
        about_centres = squares / divisors
        covariances = about_centres - steps * steps
    else:
        squares = np.where(np.tri(means.shape[1], dtype=bool), squares, squares.swapaxes(1, 2))
        squares /= counts.sum() if kind == "tied" else divisors[:, None]
        about_centres = diagonals(squares)
        if kind == "tied":
            covariances = squares - (scaled := steps * np.sqrt(weights)[:, None]).T @ scaled
        else:
            covariances = squares - steps[:, :, None] * steps[:, None, :]

    # A variance within the rounding of its squares is zero.
    noise = 64 * np.finfo(centres.dtype).eps * about_centres
    real = diagonals(covariances) > noise
    if not real.all():
        covariances *= real if squares.ndim == 2 else real[:, :, None] & real[:, None, :]
    variances = diagonals(covariances)
    least = _least_variances(weights, means, variances, noise)
    collapsed = (variances <= least).all(axis=1) | (counts == 0)

    added = (least if floor.reg_covar is None else floor.reg_covar) + floor.rounding
    if centres.dtype == np.float64 and not np.isfinite(added).all():
        raise InputError(OVERFLOW)
    if squares.ndim == 3:
        covariances.reshape(len(covariances), -1)[:, :: means.shape[1] + 1] += added
    else:
        covariances += added
    if kind == "spherical":
        covariances[:] = covariances.mean(axis=1, keepdims=True)
    factors = whitening_factors(covariances)
    if factors is None:
        return None
    cancellation = about_centres * diagonals(factors) ** 2
    if centres.dtype == np.float32 and cancellation.max() > _FLOAT32_CANCELLATION:
        return None
    return Estimate(Mixture(kind, weights, means, covariances, factors, floor.rounding), collapsed)


def _least_variances(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """A millionth of each feature's variance within components: the total would blur near ones beside far."""
    within = (weights[:, None] * variances).sum(axis=0)
    # No variance can be finer than the digits of its mean.
    resolution = (16 * np.finfo(float).eps * means) ** 2
    if len(variances) == 1:
        resolution = resolution.min(axis=0, keepdims=True)
    least = variances.min(axis=0)
    if (least > _SPARSE_SHARE * within).all():
        return _FLOOR * within + resolution
    # A sparse feature varies far less than its steps, and so low a floor would reward the components that
    # are flat in it above all else. It rises towards that of a typical feature, smoothly so that EM settles.
    flatness = np.maximum(0, 1 - least / np.maximum(_SPARSE_SHARE * within, 1e-300))
    within = np.maximum(within, np.minimum(np.median(within), flatness * within / _SPARSE_SHARE))
    between = weights @ (means - weights @ means) ** 2
    floor = np.where(within > 0, _FLOOR * within, _FLOOR**2 * between)
    varies = (within > 0) | (between > (resolution + noise).max(axis=0))
    # A constant feature tells no components apart, so any common variance will do.
    return np.where(varies, floor, floor[varies].mean() if varies.any() else _FLOOR) + resolution


def require(estimate: Estimate | None, statistics: Statistics, floor: Floor) -> Estimate:
    if estimate is not None:
        return estimate
    if not (np.isfinite(statistics.squares).all() and np.isfinite(statistics.log_likelihood)):
        raise InputError(OVERFLOW)
    raise InputError(
        f"GaussianMixture: with reg_covar={floor.reg_covar}, a component's covariance is singular. "
        "Raise reg_covar or leave it unset, ask for fewer components, or reduce the features with PCA."
    )


def em(
    blocks: Blocks,
    start: Estimate,
    floor: Floor,
    tol: float,
    max_iter: int,
    before: float = -np.inf,
) -> Fit[Run]:
    """Iterate until the mean log-likelihood, at first `before`, changes by less than `tol`."""
    estimate, bounds = start, []
    for _ in range(max_iter):
        estimate, bound = yield from iterate(blocks, estimate.mixture, floor)
        bounds.append(bound)
        if abs(bound - before) < tol:
            return Run(estimate, bounds, True)
        before = bound
    return Run(estimate, bounds, False)


def iterate(blocks: Blocks, mixture: Mixture, floor: Floor) -> Fit[tuple[Estimate, float]]:
    """Take one step of EM, and return the new estimate and the mean log-likelihood before it.

    It takes one pass, or more with finer arithmetic on the rare occasion that float32 proves too coarse.
    """
    dtype = mixture.arithmetic(blocks.dtype)
    attempts = [(dtype, dtype)] if mixture.redundancy < _FLOAT32_CANCELLATION else []
    attempts += [(dtype, _FLOAT64)] if _is_wide(mixture.covariances) else []
    for density_dtype, sums_dtype in dict.fromkeys([*attempts, (_FLOAT64, _FLOAT64)]):
        model = mixture.packed(density_dtype)
        centres = mixture.means.astype(sums_dtype)
        statistics = yield from reduce(blocks, partial(expectation, mixture.kind, model, centres))
        require_rows(statistics.n_rows, len(mixture.means))
        estimate = maximisation(mixture.kind, statistics, centres, floor)
        if estimate is not None:
            break
    bound = statistics.log_likelihood / statistics.counts.sum() + mixture.log_heights.max()
    return require(estimate, statistics, floor), float(bound)


def iteration_work(kind: CovarianceType, n_rows: int, k: int, d: int) -> int:
    """Return a figure that is roughly in proportion to the multiply-adds of one iteration."""
    return n_rows * k * (d + 4) * (1 + d // 8 if kind == "full" else 1)


def require_rows(n_rows: int, n_components: int) -> None:
    if n_rows < max(2, n_components):
        raise InputError(
            f"GaussianMixture needs at least 2 usable rows, and as many as n_components={n_components}; "
            f"got n_samples={n_rows}."
        )
