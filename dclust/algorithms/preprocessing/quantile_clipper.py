"""Limits outliers to quantiles of each feature. One pass, which draws a sample."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from dclust.algorithms.base import Cost, Transformer
from dclust.algorithms.parameters import Range
from dclust.algorithms.preprocessing.affine import scaling_output
from dclust.algorithms.preprocessing.moments import NO_WEIGHT
from dclust.engine.block import Output
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit
from dclust.engine.sampling import MAX_SAMPLE_BYTES, draw_sample, largest_sample
from dclust.engine.threads import on_threads
from dclust.errors import InputError
from dclust.kernels.rows.affine import Scaling

Quantile = Annotated[float, Range(0, 1)]

_SAMPLE_ROWS = 1_000_000
_TASK_VALUES = 2**20


@dataclass(repr=False, eq=False)
class QuantileClipper(OneToOneFeatureMixin, Transformer):
    """Keep each feature between two of its quantiles, which are those of a sample on large input.

    Parameters
    ----------
    lower : float, default=0.01
        The lower quantile, interpolated as by `numpy.quantile`. 0 leaves that side alone.
    upper : float, default=0.99
        The upper quantile. 1 leaves that side alone.

    Attributes
    ----------
    lower_, upper_ : ndarray of shape (n_features,)
        The limits.
    approximate_ : bool
        Whether they came from a sample.

    Examples
    --------
    >>> import dclust
    >>> dclust.QuantileClipper(lower=0, upper=0.75).fit_transform([[1], [2], [3], [4], [99]]).ravel()
    array([1., 2., 3., 4., 4.])
    """

    lower: Quantile = 0.01
    upper: Quantile = 0.99

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        sample_bytes = min(n_rows, _SAMPLE_ROWS) * (n_features * dtype.itemsize + 32)
        return Cost(passes=1, driver_bytes=2 * min(MAX_SAMPLE_BYTES, sample_bytes))

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if self.lower >= self.upper:
            raise InputError(f"QuantileClipper: lower={self.lower} must be below upper={self.upper}.")

    def _fit(self, blocks: Blocks) -> Fit[None]:
        sample, n_rows = yield from draw_sample(blocks, min(_SAMPLE_ROWS, largest_sample(blocks)), seed=0)
        if not len(sample):
            raise InputError(NO_WEIGHT)
        # Weights are repeats, unless they average less than one.
        weights = sample.row_weights / min(1, sample.row_weights.mean()) if blocks.weighted else None
        n_tasks = min(blocks.n_features, 1 + sample.rows.size // _TASK_VALUES)
        quantiles = partial(_quantiles, np.array([self.lower, self.upper], float), weights)
        lower, upper = np.hstack(on_threads(quantiles, np.array_split(sample.rows.T, n_tasks)))
        self.lower_ = lower if self.lower > 0 else np.full_like(lower, -np.inf)
        self.upper_ = upper if self.upper < 1 else np.full_like(upper, np.inf)
        self.approximate_ = len(sample) < n_rows

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        scaling = Scaling(low=self.lower_, high=self.upper_)
        return {"embedding": scaling_output(scaling, dtype, self.n_features_in_)}


def _quantiles(levels: np.ndarray, weights: np.ndarray | None, features: np.ndarray) -> np.ndarray:
    """Return `numpy.quantile` of each feature, (levels, features), with values repeated as weights say."""
    features = np.array(features, order="C")
    places = levels * ((features.shape[1] if weights is None else weights.sum()) - 1)
    ranks = np.r_[np.floor(places), np.ceil(places)]
    if weights is None:
        features.sort(axis=1)
        found = features[:, ranks.astype(int)]
    else:
        orders = zip(features, features.argsort(axis=1), strict=True)
        found = np.array([x[by[weights[by[:-1]].cumsum().searchsorted(ranks, "right")]] for x, by in orders])
    below, above = np.split(found.T.astype(np.float64), 2)
    return below + (places % 1)[:, None] * (above - below)
