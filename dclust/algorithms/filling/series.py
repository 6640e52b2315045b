"""The series that a row's features form, along which a gap can be interpolated."""

import numpy as np

from dclust.engine.blocks import Blocks


def series_of(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """Return the features before and after each in its series, or -1 at an end, and each one's position."""
    series, positions = np.zeros(blocks.n_features), np.arange(blocks.n_features, dtype=np.float64)
    order = np.lexsort((positions, series))
    is_linked = series[order[:-1]] == series[order[1:]]
    earlier, later = order[:-1][is_linked], order[1:][is_linked]
    neighbours = np.full((blocks.n_features, 2), -1)
    neighbours[later, 0], neighbours[earlier, 1] = earlier, later
    return neighbours, positions
