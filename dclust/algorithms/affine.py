"""Transformers that are affine maps fitted from moments, so that a run of them needs only one pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from dclust.algorithms.base import Transformer, match_features
from dclust.algorithms.moments import Moments, Wanted, measure
from dclust.data.arrays import as_table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.graphs import map_rows
from dclust.engine.passes import Fit
from dclust.kernels.affine import Scaling, scale


class Affine(Transformer):
    wanted: ClassVar[Wanted] = Wanted()

    def fits_from_moments(self, blocks: Blocks) -> bool:
        return True

    def _fit_moments(self, moments: Moments, dtype: np.dtype) -> None:
        raise NotImplementedError

    def _fit(self, blocks: Blocks) -> Fit[None]:
        self._fit_moments((yield from measure(blocks, self.wanted)), blocks.dtype)

    def _inverse(self, dtype: np.dtype) -> Output:
        raise NotImplementedError

    def inverse_transform(self, X: Any) -> Any:
        """Rows in the input's own units and features."""
        check_is_fitted(self)
        blocks = match_features(as_table(X), self.n_features_out(self.n_features_in_), None)
        return map_rows(blocks, self._inverse(blocks.dtype))


class Scaler(OneToOneFeatureMixin, Affine):
    """It maps each feature on its own."""

    def scaling(self) -> Scaling:
        raise NotImplementedError

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {"embedding": scaling_output(self.scaling(), dtype, self.n_features_in_)}

    def _inverse(self, dtype: np.dtype) -> Output:
        centre, factor, offset, *_ = self.scaling()
        return scaling_output(Scaling(offset, 1 / factor, centre), dtype, self.n_features_in_)


def scaling_output(scaling: Scaling, dtype: np.dtype, n_features: int) -> Output:
    return Output(partial(_scaled, scaling), dtype, n_features)


def _scaled(scaling: Scaling, block: Block) -> np.ndarray:
    return scale(block.rows, scaling)


def n_sharing(steps: Sequence[Any], blocks: Blocks) -> int:
    """How many of the leading steps `fit_together` takes: scalers and then PCA, or else just the first."""
    for number, step in enumerate(steps):
        if not (isinstance(step, Affine) and step.fits_from_moments(blocks)):
            return max(1, number)
        if not isinstance(step, Scaler):
            return number + 1
    return len(steps)


def fit_together(steps: Sequence[Any], blocks: Blocks) -> Fit[None]:
    """Fit each of `n_sharing` steps to the output of the one before, in the passes of a single step."""
    if len(steps) == 1:
        yield from steps[0].fitting(blocks)
        return
    for step in steps:
        step.check(blocks)
    moments = yield from measure(blocks, Wanted(*map(any, zip(*(s.wanted for s in steps), strict=True))))
    for step in steps:
        step.n_features_in_ = blocks.n_features
        step._fit_moments(moments, blocks.dtype)
        if isinstance(step, Scaler):
            moments = moments.scaled(step.scaling())
