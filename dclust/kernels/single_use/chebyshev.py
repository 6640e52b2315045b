"""The product of a matrix with a few vectors, fused with Chebyshev's recurrence."""

import numpy as np

from dclust.kernels.compile import inlined, kernel
from dclust.kernels.simd.operations import Vector, fma, lanes, load, splat, store


@inlined
def _finish(
    sums: Vector, vectors: np.ndarray, factor: float, shift: float, earlier: np.ndarray, at: int
) -> None:
    store(earlier, at, (sums - load(vectors, at) * shift) * factor - load(earlier, at))


@kernel
def recur_sparse(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    factor: float,
    shift: float,
    earlier: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Set earlier = factor * (matrix - shift) @ vectors - earlier, for some rows of a CSR matrix.

    The width of `vectors` and `earlier` is a multiple of the lanes.
    """
    width = vectors.shape[1]
    for row in range(first, last):
        for offset in range(0, width, lanes(vectors)):
            sums = splat(vectors, 0)
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                sums = fma(
                    splat(vectors, values[entry]), load(vectors, columns[entry] * width + offset), sums
                )
            _finish(sums, vectors, factor, shift, earlier, row * width + offset)


@kernel
def recur_dense(
    matrix: np.ndarray,
    vectors: np.ndarray,
    factor: float,
    shift: float,
    earlier: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Do as `recur_sparse` for a dense matrix, which BLAS would take longer to copy than to multiply."""
    width = vectors.shape[1]
    for a in range(first, last, 4):
        b, c, d = min(a + 1, last - 1), min(a + 2, last - 1), min(a + 3, last - 1)
        for offset in range(0, width, lanes(vectors)):
            sum_a = sum_b = sum_c = sum_d = splat(vectors, 0)
            for column in range(len(vectors)):
                values = load(vectors, column * width + offset)
                sum_a = fma(values, matrix[a, column], sum_a)
                sum_b = fma(values, matrix[b, column], sum_b)
                sum_c = fma(values, matrix[c, column], sum_c)
                sum_d = fma(values, matrix[d, column], sum_d)
            for row, sums in ((a, sum_a), (a + 1, sum_b), (a + 2, sum_c), (a + 3, sum_d)):
                if row < last:
                    _finish(sums, vectors, factor, shift, earlier, row * width + offset)
