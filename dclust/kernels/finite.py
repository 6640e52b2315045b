"""Finding NaN and infinity at the speed of memory."""

import numpy as np

from dclust.kernels.compile import kernel


@kernel
def all_finite(values: np.ndarray) -> bool:
    """`values` is one-dimensional and contiguous."""
    found = False
    for i in range(len(values)):
        found |= not abs(values[i]) < np.inf
    return not found
