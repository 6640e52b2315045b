"""A cluster's colour follows from its id alone, so it is the same in every figure and on every night."""

from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb, to_rgba_array

from dclust.engine.block import MISSING, NOISE

INK, FAINT, ACCENT = "#1f2933", "#9aa5b1", "#2f6fb3"

_FIRST = to_rgba_array(
    [
        *("#2f6fb3", "#f28e2b", "#3a9e5c", "#d63f4c", "#8e63c7", "#8c5a3c", "#ee8fc4"),
        *("#27b8c9", "#e6c229", "#1d3461", "#9ccc3c", "#a01a6b", "#8fbcf0", "#0f6b62"),
        *("#ffb89a", "#6b6b14", "#c9aef2", "#8fdcb4", "#b8480f", "#51297a"),
    ]
)
_NOISE = (0.72, 0.74, 0.77, 1.0)
# Multiples of these fill the unit cube evenly, so that neighbouring ids never look alike.
_STEPS = 1.2207440846 ** -np.arange(1.0, 4)
_BELOW, _ABOVE = np.array([96, 156, 219]) / 255, np.array([240, 140, 84]) / 255


def colours(ids: Any) -> np.ndarray:
    """Return the colours that the report and the figures give to clusters.

    Parameters
    ----------
    ids : array-like of int
        Cluster ids, in any shape. Noise, -1, is grey, and a missing row, -2, is transparent.

    Returns
    -------
    ndarray of shape (*ids.shape, 4)
        Red, green, blue and opacity, each from 0 to 1.

    Examples
    --------
    >>> import dclust
    >>> dclust.plot.colours([0, 1, -2])[:, 3]
    array([1., 1., 0.])
    """
    ids = np.asarray(ids, np.int64)
    distinct, places = np.unique(ids, return_inverse=True)
    hsv = distinct[:, None] * _STEPS % 1 * (1, 0.5, 0.4) + (0, 0.4, 0.55)
    found = np.column_stack([hsv_to_rgb(hsv), np.ones(len(hsv))])
    first = (distinct >= 0) & (distinct < len(_FIRST))
    found[first] = _FIRST[distinct[first]]
    found[distinct == NOISE], found[distinct == MISSING] = _NOISE, 0
    return found[places.reshape(ids.shape)]


def ids_of(labels: Any) -> np.ndarray:
    """Return labels as cluster ids: whole numbers as they stand, and others numbered in order."""
    labels = np.asarray(labels)
    return labels.astype(np.int64) if are_ids(labels) else np.unique(labels, return_inverse=True)[1]


def are_ids(labels: np.ndarray) -> bool:
    """Return whether labels are whole numbers. They may be floats, as where xarray has masked them."""
    return labels.dtype.kind in "iu" or (labels.dtype.kind == "f" and bool((labels % 1 == 0).all()))


def shades(values: np.ndarray) -> np.ndarray:
    """Return RGB from blue at -1 through white to orange at 1, all light enough to write on."""
    values = np.clip(np.nan_to_num(values), -1, 1)[..., None]
    return 1 - np.abs(values) * (1 - np.where(values < 0, _BELOW, _ABOVE))


def css(colour: np.ndarray) -> str:
    return "#" + bytes(round(255 * part) for part in colour[:3].tolist()).hex()
