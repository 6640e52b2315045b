"""Finding NaN and infinity at the speed of memory."""

import numpy as np

from dclust.kernels.compile import kernel


@kernel
def all_below(values: np.ndarray, limit: np.floating) -> bool:
    """Return whether each value is smaller in size than a limit of their own type, which NaN is not."""
    found = False
    for i in range(len(values)):
        found |= not abs(values[i]) < limit
    return not found


@kernel
def mark_complete_rows(rows: np.ndarray, gap: np.floating, complete: np.ndarray, empty: np.ndarray) -> None:
    """Mark the rows that hold all of their values, and those that hold none. `gap` is no value either."""
    for i in range(len(rows)):
        n_present = 0
        for j in range(rows.shape[1]):
            n_present += (abs(rows[i, j]) < np.inf) & (rows[i, j] != gap)
        complete[i], empty[i] = n_present == rows.shape[1], n_present == 0
