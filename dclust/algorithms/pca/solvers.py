"""Three ways to the principal axes, for n rows and d features.

The covariance takes one pass and d x d memory. The Gram matrix takes n x n, and all the rows in one task.
Block Krylov iteration (Musco and Musco, 2015) needs neither, but takes several passes and is approximate.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from dclust.algorithms.preprocessing.moments import FLOAT32_SQUARES, Moments
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.threads import blas_threads, blas_threads_for, on_threads
from dclust.kernels.rows.affine import Projection, project, projection
from dclust.kernels.rows.moments import sum_cross_products

_EPSILON = float(np.finfo(float).eps)
# Where features share one sum, float32 resolves only the eigenvalues above this share of the largest.
_FLOAT32_SPAN = 1e-4
_GRAM_TASKS = 8
_GRAM_FEATURES = 1024


class Spectrum(NamedTuple):
    """The leading axes, less those that the solver cannot tell from noise."""

    squares: np.ndarray  # the sums of squared deviations along the axes, in falling order
    axes: np.ndarray  # (axes, features), orthonormal


def leading(matrix: np.ndarray, count: int | None) -> Spectrum:
    """Return the leading eigenvalues and eigenvectors of a symmetric matrix."""
    size = len(matrix)
    with blas_threads_for(matrix):
        if count and size > max(128, 5 * count):
            values, vectors = eigh(matrix.T, subset_by_index=(size - count, size - 1), check_finite=False)
        else:
            values, vectors = np.linalg.eigh(matrix)
    n_real = min(count or size, int(np.count_nonzero(values > 16 * _EPSILON * values[-1])))
    return Spectrum(values[::-1][:n_real], vectors.T[::-1][:n_real])


def by_gram(block: Block, moments: Moments, factor: np.ndarray, count: int | None) -> Spectrum:
    """Find the axes from the Gram matrix of a block with these `moments`, its features times `factor`."""
    for dtype in _precisions(block.rows.dtype, moments, factor, count):
        centred = partial(_centred_columns, block, moments.mean, factor, dtype)
        starts = np.arange(0, len(factor), _GRAM_FEATURES)
        shares = np.array_split(starts, min(len(starts), _GRAM_TASKS))
        found = leading(np.asarray(sum(on_threads(partial(_gram, centred), shares))), count)
        if _resolved(found, count):
            break
    if not len(found.squares):
        return Spectrum(found.squares, np.empty((0, len(factor))))
    mixes = (found.axes / np.sqrt(found.squares)[:, None]).astype(dtype)
    axes = np.hstack(on_threads(lambda start: mixes @ centred(start), starts), dtype=np.float64)
    # Rounding leaves traces of the leading axes in the later ones.
    triangle = np.linalg.cholesky(axes @ axes.T)
    return Spectrum(found.squares, solve_triangular(triangle, np.eye(len(axes)), lower=True) @ axes)


def _centred_columns(
    block: Block, mean: np.ndarray, factor: np.ndarray, dtype: np.dtype, start: int
) -> np.ndarray:
    columns = slice(start, start + _GRAM_FEATURES)
    shift = mean[columns].astype(dtype)
    centred = block.rows[:, columns] - shift
    centred -= (mean[columns] - shift).astype(dtype)
    if (factor[columns] != 1).any():
        centred *= factor[columns].astype(dtype)
    if block.weights is not None:
        centred *= np.sqrt(block.weights)[:, None]
    return centred


def _gram(centred: partial[np.ndarray], starts: np.ndarray) -> np.ndarray:
    total = np.float64(0)
    for columns in map(centred, starts):
        total += columns @ columns.T
    return np.asarray(total)


def by_krylov(
    blocks: Blocks, moments: Moments, factor: np.ndarray, count: int, start: np.ndarray, n_passes: int
) -> Fit[Spectrum]:
    """Find the axes from `start`, (vectors, features). Each pass multiplies the newest by the scatter."""
    for dtype in _precisions(blocks.dtype, moments, factor, count):
        basis = images = np.empty((0, len(factor)))
        newest = start
        for _ in range(n_passes):
            if not len(newest := _new_directions(newest, basis)):
                break
            onto = projection(moments.mean, (newest * factor).T, 0.0, dtype)
            basis = np.vstack([basis, newest])
            sums, products = yield from reduce(blocks, partial(_times_scatter, onto))
            newest = (products + np.outer(sums, onto.centre - moments.mean)) * factor
            images = np.vstack([images, newest])
        found = leading(basis @ images.T, count)
        if _resolved(found, count):
            break
    return Spectrum(found.squares, found.axes @ basis)


@blas_threads(1)
def _new_directions(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what the vectors add to another. It projects twice: once leaves rounding."""
    vectors = np.linalg.qr((vectors - vectors @ basis.T @ basis).T)[0].T
    vectors -= vectors @ basis.T @ basis
    squares, mixes = np.linalg.eigh(vectors @ vectors.T)
    new = squares > 1e-4
    return (mixes[:, new] / np.sqrt(squares[new])).T @ vectors


def _times_scatter(onto: Projection, block: Block) -> tuple[np.ndarray, np.ndarray]:
    rows = block.rows.astype(onto.centre.dtype, copy=False)
    along = np.empty((len(rows), len(onto.offset)), rows.dtype)
    project(rows, onto, along)
    if block.weights is not None:
        along *= block.weights[:, None]
    return along.sum(axis=0, dtype=np.float64), sum_cross_products(along, rows, onto.centre)


def _precisions(dtype: np.dtype, moments: Moments, factor: np.ndarray, count: int | None) -> list[np.dtype]:
    """The arithmetics to try, in turn."""
    sizes = np.r_[
        moments.variance.max(), (moments.variance * factor**2).max(), (moments.weight / moments.count) ** 4
    ]
    in_range = ((sizes < FLOAT32_SQUARES) & (sizes > 1 / FLOAT32_SQUARES)).all()
    return [dtype, np.dtype(float)] if dtype == np.float32 and count and in_range else [np.dtype(float)]


def _resolved(found: Spectrum, count: int | None) -> bool:
    return len(found.squares) == count and found.squares[-1] > _FLOAT32_SPAN * found.squares[0]
