"""Features that span a given range. One pass, linear in rows and features."""

from dataclasses import KW_ONLY, dataclass
from math import isfinite
from typing import ClassVar, Literal

from dclust.algorithms.preprocessing.affine import Scaler
from dclust.algorithms.preprocessing.moments import Moments, Wanted
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.kernels.rows.affine import Scaling

_DEVIATIONS_IN_RANGE = 8


@dataclass(repr=False, eq=False)
class MinMaxScaler(Scaler):
    """Map each feature's least and greatest value to the ends of a range.

    Parameters
    ----------
    feature_range : (float, float), default=(0, 1)
        The two ends. A constant feature goes to the lower.
    copy : True
        Accepted for scikit-learn's callers. The input is never changed.
    clip : bool, default=False
        Keep new rows within the range too.

    Attributes
    ----------
    data_min_, data_max_, data_range_ : ndarray of shape (n_features,)
        The extremes of the rows whose weight is positive, and their difference.
    scale_, min_ : ndarray of shape (n_features,)
        The output is `x * scale_ + min_`.
    n_samples_seen_ : int
        The number of rows.

    Examples
    --------
    >>> import dclust
    >>> dclust.MinMaxScaler().fit_transform([[2], [3], [6]]).tolist()
    [[0.0], [0.25], [1.0]]
    """

    wanted: ClassVar[Wanted] = Wanted(extremes=True)

    feature_range: tuple[float, float] = (0, 1)
    _: KW_ONLY
    copy: Literal[True] = True
    clip: bool = False

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        low, high = self.feature_range
        if not (low < high and isfinite(high - low)):
            raise InputError(
                f"MinMaxScaler: feature_range must be finite and rising; got {self.feature_range}."
            )

    def _fit_moments(self, moments: Moments) -> None:
        assert moments.low is not None
        assert moments.high is not None
        low, high = self.feature_range
        self.data_min_, self.data_max_ = moments.low, moments.high
        self.data_range_ = moments.high - moments.low
        self.scale_ = (high - low) / moments.as_divisor(self.data_range_, _DEVIATIONS_IN_RANGE)
        self.min_ = low - self.data_min_ * self.scale_
        self.n_samples_seen_ = moments.count

    def scaling(self) -> Scaling:
        low, high = self.feature_range
        return Scaling(self.data_min_, self.scale_, low, *((low, high) if self.clip else ()))
