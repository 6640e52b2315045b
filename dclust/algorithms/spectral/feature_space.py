"""Kernels, and coordinates in the space in which they are inner products."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dclust.algorithms.gathered.precomputed import has_zero_diagonal
from dclust.engine.block import Block
from dclust.engine.threads import blas_threads_for, on_strips, strips
from dclust.errors import InputError
from dclust.kernels.distance.pairwise import squared_distances
from dclust.kernels.distance.rbf import LEAST_EXPONENT, rbf_products

KernelName = Literal["rbf", "poly", "linear"]

_STRIP = 128
_STRIP_VALUES = 2**19
_EXP_WORK = 64


@dataclass(frozen=True)
class KernelFunction:
    """A kernel, as scikit-learn's pairwise kernel of the same name. Values are float64."""

    name: KernelName
    gamma: float
    degree: int
    coef0: float

    def between(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.name != "rbf":
            return self._of_products(np.matmul(rows, points.T, dtype=np.float64))
        exponents = squared_distances(*_alike(rows, points))
        exponents *= -self.gamma
        return np.exp(np.maximum(exponents, LEAST_EXPONENT, out=exponents), out=exponents)

    def with_self(self, block: Block) -> np.ndarray:
        if self.name == "rbf":
            return np.ones(len(block))
        return self._of_products(np.einsum("ij,ij->i", block.rows, block.rows, dtype=np.float64))

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """Return the kernel between all the rows, found on this process's threads."""
        matrix = np.empty((len(rows), len(rows)))

        def fill(strip: slice) -> None:
            matrix[strip] = self.between(rows[strip], rows)

        on_strips(fill, len(rows), rows.size + _EXP_WORK * len(rows), _STRIP)
        return matrix

    def features(self, points: np.ndarray, projection: np.ndarray, block: Block) -> np.ndarray:
        """Nystrom features: each row's coordinates along the axes of `orthonormal_axes`."""
        if self.name == "rbf":
            return rbf_products(*_alike(block.rows, points), self.gamma, projection)
        features = np.empty((len(block), projection.shape[1]))
        for strip in strips(len(block), max(_STRIP, _STRIP_VALUES // len(points))):
            features[strip] = self.between(block.rows[strip], points) @ projection
        return features

    def _of_products(self, products: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = (
                products if self.name == "linear" else (self.gamma * products + self.coef0) ** self.degree
            )
        if not np.isfinite(values).all():
            raise InputError(f"The {self.name} kernel overflows on these rows; standardize them first.")
        return values


def _alike(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dtype = np.result_type(rows, points)
    return rows.astype(dtype, copy=False), points.astype(dtype, copy=False)


def given_kernel(matrix: np.ndarray) -> np.ndarray:
    from scipy.linalg import issymmetric

    if not issymmetric(matrix, atol=1e-5 * float(np.abs(matrix).max())):
        raise InputError("A precomputed kernel must be symmetric.")
    if (least := matrix.diagonal().min()) < 0 or (matrix.any() and has_zero_diagonal(matrix)):
        raise InputError(
            f"A precomputed kernel holds inner products, not distances; its diagonal has {least:g}."
        )
    return np.add(matrix, matrix.T, dtype=np.float64) / 2


def orthonormal_axes(matrix: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Axes of the span of some directions. Both are columns of coefficients on the matrix's points."""
    squares, turns = np.linalg.eigh(directions.T @ (matrix @ directions))
    real = squares > len(squares) * np.finfo(float).eps * squares[-1]
    if not real.any():
        return np.zeros((len(matrix), 1))
    return directions @ (turns[:, real] / np.sqrt(squares[real]))


def leading_axes(matrix: np.ndarray, weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The weighted points' principal axes, as unit columns of coefficients on the points."""
    from sklearn.utils.extmath import randomized_svd

    shares = weights / weights.sum()
    means, roots = matrix @ shares, np.sqrt(shares)[:, None]
    centred = matrix - means
    centred -= (means - shares @ means)[:, None]
    centred *= roots
    centred *= roots.T
    with blas_threads_for(matrix):
        vectors, variances, _ = randomized_svd(centred, min(count, len(matrix)), random_state=seed)
    real = variances > len(matrix) * np.finfo(float).eps * np.abs(matrix.diagonal()).max()
    axes = roots * vectors[:, real] / np.sqrt(variances[real])
    return axes - np.outer(shares, axes.sum(axis=0))
