"""Features with mean 0 and variance 1. One pass, linear in rows and features."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dclust.algorithms.preprocessing.affine import Scaler
from dclust.algorithms.preprocessing.moments import Moments
from dclust.kernels.rows.affine import Scaling


@dataclass(repr=False, eq=False)
class StandardScaler(Scaler):
    """Subtract each feature's mean and divide by its standard deviation.

    Parameters
    ----------
    copy : True
        Accepted for scikit-learn's callers. The input is never changed.
    with_mean : bool, default=True
        Whether to subtract the mean.
    with_std : bool, default=True
        Whether to divide by the standard deviation.

    Attributes
    ----------
    mean_, var_ : ndarray of shape (n_features,), or None
        The weighted mean and variance. Each is None where no option needs it.
    scale_ : ndarray of shape (n_features,), or None
        The standard deviation, or 1 for a constant feature.
    n_samples_seen_ : int or float
        The number of rows, or their total weight.

    Examples
    --------
    >>> import dclust
    >>> dclust.StandardScaler().fit_transform([[0, 100], [4, 300]]).round(6).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """

    _: KW_ONLY
    copy: Literal[True] = True
    with_mean: bool = True
    with_std: bool = True

    def _fit_moments(self, moments: Moments) -> None:
        self.mean_ = moments.mean if self.with_mean or self.with_std else None
        self.var_ = moments.variance if self.with_std else None
        self.scale_ = moments.as_divisor(np.sqrt(moments.variance)) if self.with_std else None
        self.n_samples_seen_ = moments.count if moments.count == moments.weight else moments.weight

    def scaling(self) -> Scaling:
        centre = self.mean_ if self.with_mean and self.mean_ is not None else 0.0
        return Scaling(centre, 1.0 if self.scale_ is None else 1 / self.scale_)
