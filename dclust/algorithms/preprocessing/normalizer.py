"""Rows of length one. There is nothing to fit, so it costs no pass."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dclust.algorithms.preprocessing.stateless import Stateless
from dclust.engine.block import Block
from dclust.kernels.rows.norms import unit_rows


@dataclass(repr=False, eq=False)
class Normalizer(Stateless):
    """Divide each row by its norm. All-zero rows stay as they are.

    Parameters
    ----------
    norm : {"l1", "l2", "max"}, default="l2"
        The sum of the absolute values, the Euclidean length, or the largest absolute value.
    copy : True
        Accepted for scikit-learn's callers. The input is never changed.

    Examples
    --------
    >>> import dclust
    >>> dclust.Normalizer().fit_transform([[3, 4]])
    array([[0.6, 0.8]])
    """

    norm: Literal["l1", "l2", "max"] = "l2"
    _: KW_ONLY
    copy: Literal[True] = True

    def _mapped(self, block: Block, out: np.ndarray) -> None:
        unit_rows(block.rows, norm=self.norm, out=out)
