"""A covariance of a few factors and noise, for rows too wide for a whole one (probabilistic PCA).

Each round fills the rows with the factors so far, and takes one step of subspace iteration on the result.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dclust.algorithms.filling.pairwise import LEAST_VARIANCE
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.threads import blas_threads, strips
from dclust.kernels.rows.gaps import fill_by_factors, pattern_keys

# The most factors after each round. Many at once would learn the pattern of the gaps, and then keep it.
RANKS = (2, 4, 8, 16, 24, 32, 32, 32)
BASIS_SIZE = RANKS[-1] + 8
_STRIP_VALUES = 2**20


class Factors(NamedTuple):
    """A model in which standardised rows have the covariance `loadings @ loadings.T + noise * I`."""

    mean: np.ndarray
    scale: np.ndarray
    loadings: np.ndarray  # (features, factors)
    noise: float

    def filler(self) -> Callable[..., None]:
        """Return a function of (rows, most, out, counts), as the kernels that fill are."""
        system = self.loadings.T @ self.loadings + self.noise * np.eye(self.loadings.shape[1])
        return partial(_fill, self.mean, self.scale, self.loadings, system)


def fit_factors(blocks: Blocks, mean: np.ndarray, scale: np.ndarray) -> Fit[Factors]:
    """Fit the factors in one pass for each of `RANKS`."""
    n_features = len(mean)
    factors = Factors(mean, scale, np.zeros((n_features, 1)), 1.0)
    with blas_threads(1):
        basis = np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, BASIS_SIZE)))[0]
    for rank in RANKS:
        summarise = partial(_covariance_times, basis, mean, scale, factors.filler())
        product, squares, weight, n_rows, n_values = yield from reduce(blocks, summarise)
        with blas_threads(1):
            basis, variances = _leading_axes(basis, product / weight)
        # With as many factors as rows, every row would be its own best fill.
        variances = variances[: max(1, min(rank, n_rows // 4))]
        noise = max((squares / weight - variances.sum()) / n_values * n_rows, LEAST_VARIANCE)
        loadings = basis[:, : len(variances)] * np.sqrt(np.maximum(variances - noise, 0))
        factors = Factors(mean, scale, np.ascontiguousarray(loadings), float(noise))
    return factors


def _leading_axes(basis: np.ndarray, product: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a covariance's axes and variances, given its product with an orthonormal basis (Nyström)."""
    within, rotation = np.linalg.eigh(basis.T @ product)
    within = np.maximum(within, LEAST_VARIANCE**2 * max(within[-1], 1))
    axes, lengths, _ = np.linalg.svd(product @ (rotation / np.sqrt(within)), full_matrices=False)
    return axes, lengths**2


def _covariance_times(
    basis: np.ndarray, mean: np.ndarray, scale: np.ndarray, fill: Callable[..., None], block: Block
) -> tuple[np.ndarray, float, float, int, int]:
    """Return the filled rows' scatter times the basis, its trace, and their weight, number and values."""
    product, squares, n_values = np.zeros_like(basis), 0.0, 0
    weights, n_features = block.weights_or_ones(), len(mean)
    for cut in strips(len(block), max(BASIS_SIZE, _STRIP_VALUES // n_features)):
        rows = block.rows[cut]
        filled, n_gaps = np.empty(rows.shape), np.empty(len(rows), np.int32)
        fill(rows, n_features, filled, n_gaps)
        filled -= mean
        filled /= scale
        product += filled.T @ (filled @ basis * weights[cut, None])
        squares += np.einsum("ij,ij->i", filled, filled) @ weights[cut]
        n_values += int((n_features - n_gaps)[weights[cut] > 0].sum())
    return product, float(squares), float(weights.sum()), int(np.count_nonzero(weights)), n_values


def _fill(
    mean: np.ndarray,
    scale: np.ndarray,
    loadings: np.ndarray,
    system: np.ndarray,
    rows: np.ndarray,
    most: int,
    out: np.ndarray,
    counts: np.ndarray,
) -> None:
    fill_by_factors(rows, most, out, counts, mean, scale, loadings, system, pattern_keys(rows).argsort())
