"""The product of a sparse matrix with a few vectors, fused with Chebyshev's recurrence."""

import numpy as np

from dclust.kernels.compile import kernel
from dclust.kernels.simd import fma, lanes, load, splat, store


@kernel
def recur(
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
    """earlier = factor * (matrix - shift) @ vectors - earlier, for some rows of a CSR matrix.

    The width of `vectors` and `earlier` is a multiple of the lanes.
    """
    width = vectors.shape[1]
    for row in range(first, last):
        for offset in range(0, width, lanes(vectors)):
            sums = load(vectors, row * width + offset) * -shift
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                sums = fma(
                    splat(vectors, values[entry]), load(vectors, columns[entry] * width + offset), sums
                )
            store(earlier, row * width + offset, sums * factor - load(earlier, row * width + offset))
