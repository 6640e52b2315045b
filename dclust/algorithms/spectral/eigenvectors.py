"""The leading eigenvectors of a normalised affinity matrix, whose eigenvalues lie in [-1, 1].

Well-separated clusters give eigenvalues that agree to rounding, which a method with one vector misses.
So a block of vectors is filtered and rotated in turn (Zhou and Saad, "A Chebyshev-Davidson algorithm for
large symmetric eigenproblems", 2007). The filter is a Chebyshev polynomial, until the wanted eigenvalues
prove so crowded, as they are along a curve, that factorising the matrix costs less.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dclust.engine.threads import blas_threads, blas_threads_for, on_threads, thread_cuts
from dclust.kernels.single_use.chebyshev import recur_dense, recur_sparse

Matrix = Any  # a NumPy array or a CSR array, symmetric and float64

_WIDTH_STEP = 16  # whole vectors on every processor
_SPARE_VECTORS = 6
_DIRECT_ROWS = 256
_MAX_ROUNDS = 200
# A round may amplify one vector over another by this much, as a natural logarithm.
_GAIN = 12
_FIRST_DEGREE, _MAX_DEGREE = 12, 150
# In products with a block, as measured.
_DENSE_SOLVE_COST, _SPARSE_SOLVE_COST = 3, 20
_SHIFT = 1e-11
ROUNDING = 1e-13


class Eigenpairs(NamedTuple):
    gaps: np.ndarray  # one minus each eigenvalue, ascending: those of the Laplacian. There may be spares.
    vectors: np.ndarray  # (rows, count)
    converged: bool = True


def block_width(count: int) -> int:
    return -(-(count + max(_SPARE_VECTORS, count // 4)) // _WIDTH_STEP) * _WIDTH_STEP


def leading_eigenpairs(matrix: Matrix, known: np.ndarray, count: int, tol: float, seed: int) -> Eigenpairs:
    """Find `count` leading eigenvectors, given at least one `known` vector of eigenvalue 1.

    Residuals end below `tol` times the largest gap in the block, which is what rotates the vectors.
    A dense matrix is overwritten.
    """
    n_rows, width, is_dense = matrix.shape[0], block_width(count), isinstance(matrix, np.ndarray)
    with blas_threads(1):  # threads only slow products this narrow
        if n_rows <= max(_DIRECT_ROWS, 4 * width):
            values, vectors = np.linalg.eigh(matrix if is_dense else matrix.toarray())
            return Eigenpairs(1 - values[::-1], vectors[:, ::-1][:, :count])
        # Scaled like the known vectors, so that the entries of weakly tied rows start small.
        start = np.random.default_rng(seed).uniform(-1, 1, (n_rows, width)) * known.sum(axis=1, keepdims=True)
        start[:, : known.shape[1]] = known
        return _iterate(matrix, start, count, tol)


def _iterate(matrix: Matrix, vectors: np.ndarray, count: int, tol: float) -> Eigenpairs:
    is_dense, factorising_cost = isinstance(matrix, np.ndarray), cache(partial(_factorising_cost, matrix))
    cutoff, degree, spent, solve = 0.5, _FIRST_DEGREE, 0, None
    for _ in range(_MAX_ROUNDS):
        vectors = solve(vectors) if solve else _chebyshev(matrix, vectors, cutoff, degree)
        gaps, vectors, residuals = _rotated(matrix, vectors, solve is not None and is_dense)
        excess = residuals[:count].max() / max(tol * gaps[-1], ROUNDING)
        if excess <= 1:
            break
        if solve is not None:
            continue
        # A block within one cluster of eigenvalues has no gap of its own to work with.
        wanted, to_gain = abs(gaps[count - 1]), np.log(4 * excess)
        cutoff = min(max(gaps[-1], 1.2 * wanted, ROUNDING), 1.9)
        n_products = to_gain / _growth(wanted, cutoff)
        n_solves = to_gain / np.log(max((cutoff + _SHIFT) / (wanted + _SHIFT), 1.2))
        spent += degree
        degree = int(np.ceil(min(n_products, _GAIN / _growth(0, cutoff), spent, _MAX_DEGREE)))
        # The gaps only shrink from round to round, so the products still needed are an underestimate.
        saved = spent + 2 * n_products - n_solves * (_DENSE_SOLVE_COST if is_dense else _SPARSE_SOLVE_COST)
        if saved > 0 and saved > factorising_cost():
            solve = _dense_solver(matrix) if is_dense else _sparse_solver(matrix)
    return Eigenpairs(gaps, vectors[:, :count], bool(excess <= 1))


def _factorising_cost(matrix: Matrix) -> float:
    """Estimate the cost of factorising, in products with a block.

    A sparse factor has a dense corner as wide as the graph.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if isinstance(matrix, np.ndarray):
        return len(matrix) / 150
    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    bandwidth = float((places.repeat(np.diff(matrix.indptr)) - places[matrix.indices]).max())
    return 150 + 0.04 * bandwidth**3 / matrix.nnz


def _growth(gap: float, cutoff: float) -> float:
    """The logarithm of the gain, per degree, of a polynomial that damps the gaps from `cutoff` to 2."""
    return float(np.arccosh(max(1 + 2 * (cutoff - gap) / (2 - cutoff), 1 + 1e-15)))


def _step(
    matrix: Matrix, vectors: np.ndarray, factor: float, shift: float, earlier: np.ndarray
) -> np.ndarray:
    """factor * (matrix - shift) @ vectors - earlier, written over `earlier`."""
    if isinstance(matrix, np.ndarray):
        recur = partial(recur_dense, matrix)
    else:
        recur = partial(recur_sparse, matrix.indptr, matrix.indices, matrix.data)
    step = partial(recur, vectors, factor, shift, earlier)
    cuts = thread_cuts(len(vectors), 4 * matrix.size * vectors.shape[1] // len(vectors), each=1)
    on_threads(lambda cut: step(cut.start, cut.stop), cuts)
    return earlier


def _chebyshev(matrix: Matrix, vectors: np.ndarray, cutoff: float, degree: int) -> np.ndarray:
    centre, radius = -cutoff / 2, 1 - cutoff / 2
    earlier, vectors = vectors, _step(matrix, vectors, 1 / radius, centre, np.zeros_like(vectors))
    for _ in range(degree - 1):
        earlier, vectors = vectors, _step(matrix, vectors, 2 / radius, centre, earlier)
    return vectors


def _rotated(
    matrix: Matrix, vectors: np.ndarray, is_factorised: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rayleigh and Ritz's gaps, vectors and residuals for the span of a block."""
    basis = _orthonormal(vectors)
    if is_factorised:
        from scipy.linalg.blas import dsymm

        # The factor took one triangle and the diagonal, and the other triangle holds minus the matrix.
        images = basis * (1 - matrix.diagonal()[:, None]) + dsymm(1.0, matrix.T, basis, lower=False)
    else:
        images = _step(matrix, basis, -1.0, 1.0, np.zeros_like(basis))
    gaps, rotation = np.linalg.eigh(basis.T @ images)
    vectors, images = basis @ rotation, images @ rotation
    images -= vectors * gaps
    return gaps, vectors, np.sqrt(np.einsum("ij,ij->j", images, images))


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Orthonormalise through the Gram matrix, twice, which on a tall block is faster than reflections."""
    for _ in range(2):
        gram = vectors.T @ vectors
        scales = gram.diagonal() ** -0.5
        values, axes = np.linalg.eigh(gram * scales * scales[:, None])
        if values[0] < 1e-14:
            return np.ascontiguousarray(np.linalg.qr(vectors)[0])
        vectors = vectors @ (scales[:, None] * axes / np.sqrt(values))
    return vectors


def _dense_solver(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.linalg import cho_factor, cho_solve

    np.negative(matrix, out=matrix)
    np.fill_diagonal(matrix, 1 + _SHIFT)
    with blas_threads_for(matrix):
        factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return partial(cho_solve, factor, check_finite=False)


def _sparse_solver(matrix: Matrix) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    laplacian = ((1 + _SHIFT) * eye_array(matrix.shape[0], format="csr") - matrix).T
    return splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
