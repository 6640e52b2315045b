"""A mixture of Gaussians as a record, and its functions of rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy.linalg.lapack import dtrtri

from dclust.algorithms.preprocessing.moments import FLOAT32_SQUARES
from dclust.engine.block import Block, Output
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.simd.vectors import UNWEIGHTED
from dclust.kernels.single_use.gaussians import Gaussians, Results, new_results, pack_gaussians, sweep

CovarianceType = Literal["full", "tied", "diag", "spherical"]

# Whitening magnifies rounding by the root of the redundancy.
_FLOAT32_REDUNDANCY = 1e6
# A tied mixture whitens rows once, about one mean, which loses digits if others are this many deviations off.
_FLOAT32_SEPARATION = 100


@dataclass(frozen=True)
class Mixture:
    """A mixture's parts, in float64.

    Spherical components are held as diagonal ones, and a tied covariance as a stack of one.
    """

    kind: CovarianceType
    weights: np.ndarray  # (components,)
    means: np.ndarray  # (components, features)
    covariances: np.ndarray  # (components, features), or (components or 1, features, features)
    factors: np.ndarray  # shaped alike: upper triangles U for which U @ U.T is the precision
    # (features,) the variance of a row's true place about its rounded one. With it, a log-density is the mean
    # over those places, which a component cannot raise by closing in on a point of the grid.
    rounding: np.ndarray | float = 0.0

    @cached_property
    def log_heights(self) -> np.ndarray:
        """The weighted log-density of each component at its mean."""
        with np.errstate(divide="ignore"):
            logs = np.log(self.weights) + np.log(diagonals(self.factors)).sum(axis=1)
        if np.count_nonzero(self.rounding):
            precisions = self.factors**2 if self.factors.ndim == 2 else np.vecdot(self.factors, self.factors)
            logs -= (precisions * self.rounding).sum(axis=1) / 2
        return logs - self.means.shape[1] / 2 * np.log(2 * np.pi)

    @cached_property
    def redundancy(self) -> float:
        """The greatest ratio of a feature's variance to what the features before it leave unexplained."""
        return float((diagonals(self.covariances) * diagonals(self.factors) ** 2).max())

    def arithmetic(self, dtype: np.dtype) -> np.dtype:
        """Return the dtype to work in: that of the rows, unless this mixture needs more digits or range."""
        if dtype == np.float64:
            return dtype
        variances = diagonals(self.covariances)
        enough = (
            variances.min() > 1 / FLOAT32_SQUARES
            and max(variances.max(), np.abs(self.means).max()) < FLOAT32_SQUARES
            and self.redundancy < _FLOAT32_REDUNDANCY
        )
        if enough and self.kind == "tied":
            enough = np.abs((self.means - self.means[0]) @ self.factors[0]).max() < _FLOAT32_SEPARATION
        return dtype if enough else np.dtype(np.float64)

    def packed(self, dtype: np.dtype) -> Gaussians:
        """Pack the mixture for the kernel, with heights relative to the greatest to keep their digits."""
        return pack_gaussians(self.means, self.factors, self.log_heights - self.log_heights.max(), dtype)

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        model = self, self.packed(self.arithmetic(dtype))
        return {
            "labels": Output(partial(_output, "labels", *model), np.int32),
            "probabilities": Output(partial(_output, "probabilities", *model), dtype, len(self.means)),
            "log_density": Output(partial(_output, "log_density", *model), dtype),
            "distance": Output(partial(_distance, *model), dtype),
        }


def n_parameters(kind: CovarianceType, k: int, d: int) -> int:
    """The free parameters of k components in d features."""
    n_variances = {"full": k * d * (d + 1) // 2, "tied": d * (d + 1) // 2, "diag": k * d, "spherical": k}
    return n_variances[kind] + k * d + k - 1


def diagonals(covariances: np.ndarray) -> np.ndarray:
    return covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)


def whitening_factors(covariances: np.ndarray) -> np.ndarray | None:
    """Return the Cholesky factors of the precisions, or None if some covariance is not positive definite."""
    if not np.isfinite(covariances).all():
        return None
    if covariances.ndim == 2:
        return covariances**-0.5 if covariances.min() > 0 else None
    try:
        lower = np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        return None
    return inverse_triangles(lower.mT)


def inverse_triangles(upper: np.ndarray) -> np.ndarray:
    return np.array([dtrtri(triangle)[0] for triangle in upper])


def evaluate(
    model: Gaussians, rows: np.ndarray, weights: np.ndarray = UNWEIGHTED, **wanted: np.ndarray
) -> Results:
    """Sweep rows of any dtype. The results hold `peaks`, and `masses` unless only `labels` are wanted."""
    dtype = model.centres.dtype
    masses = np.empty(0 if "labels" in wanted else len(rows), dtype)
    results = new_results(dtype, peaks=np.empty(len(rows), dtype), masses=masses, **wanted)
    sweep(rows.astype(dtype, copy=False), weights, model, results)
    return results


def relative_log_density(results: Results) -> np.ndarray:
    """Return each row's log-density, less the greatest of the mixture's `log_heights`."""
    return np.log(results.masses) + results.peaks


def per_row(name: str, mixture: Mixture, model: Gaussians, rows: np.ndarray) -> np.ndarray:
    dtype = model.centres.dtype
    values: np.ndarray
    if name == "log_density":
        results = evaluate(model, rows)
        values = np.where(results.peaks > -np.inf, relative_log_density(results), -np.inf)
        values = values + mixture.log_heights.max()
    else:
        shape = (len(rows), len(mixture.means))
        values = np.empty(len(rows), np.int32) if name == "labels" else np.empty(shape, dtype)
        results = evaluate(model, rows, **{name: values})
    if dtype == np.float32 and not results.peaks.min() > -np.inf:
        too_far = ~np.isfinite(results.peaks)
        values[too_far] = per_row(name, mixture, mixture.packed(np.dtype(np.float64)), rows[too_far])
    return values


def _output(name: str, mixture: Mixture, model: Gaussians, block: Block) -> np.ndarray:
    return per_row(name, mixture, model, block.rows)


def _distance(mixture: Mixture, model: Gaussians, block: Block) -> np.ndarray:
    return np.sqrt(distances_to(block.rows, mixture.means, per_row("labels", mixture, model, block.rows)))
