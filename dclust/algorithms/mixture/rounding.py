"""The grid that a feature's values lie on: integers, packed values or decimals, however they were scaled."""

import numpy as np

_MAX_ROWS = 4096
# Two values are a flag that marks groups, unless one of them is as rare as this.
_RARE_SHARE = 0.02
# Rounded values repeat. Without repeats, a grid is too fine to matter.
_MAX_DISTINCT_SHARE = 0.9
# Clipping and filling leave a few values off the grid, and float32 moves them all a little.
_SHARE_ON_GRID = 0.75
_SLACK = 0.02


def rounding_variances(rows: np.ndarray) -> np.ndarray:
    """For each feature, a twelfth of the square of its grid's step, or 0 if it has no grid."""
    columns = np.sort(rows[:: 1 + len(rows) // _MAX_ROWS].T.astype(np.float64, order="C"))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([_step(column) for column in columns]) ** 2 / 12


def _step(ordered: np.ndarray) -> float:
    gaps = np.diff(ordered)
    gaps = np.sort(gaps[gaps > 0])
    if not 0 < len(gaps) < _MAX_DISTINCT_SHARE * len(ordered):
        return 0
    if len(gaps) == 1:
        share = np.mean(ordered == ordered[0])
        return gaps[0] if min(share, 1 - share) < _RARE_SHARE else 0
    step = gaps[len(gaps) // 4]
    multiples = gaps / step
    # Most neighbours are a few steps apart. The gaps between groups are too long to be measured in steps.
    near = multiples[multiples < 8.5]
    is_whole = np.abs(near - np.maximum(1, near.round())) < _SLACK
    return step if is_whole.sum() >= max(2, _SHARE_ON_GRID * len(near)) else 0
