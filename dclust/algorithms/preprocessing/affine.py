"""Transformers that are affine maps fitted from moments, so that a run of them needs only one pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from dclust.algorithms.base import Transformer
from dclust.algorithms.preprocessing.moments import Moments, Wanted, measure
from dclust.data.table.from_arrays import as_table
from dclust.data.table.usable_features import table_for_model
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.mapping import map_rows
from dclust.engine.passes import Fit
from dclust.kernels.rows.affine import Scaling, scale


class Affine(Transformer):
    needs_moments: ClassVar[bool] = True  # or else `begin` is all of its fit

    def _fit(self, blocks: Blocks) -> Fit[None]:
        return self._fit_after([], blocks)

    def _fit_after(self, scalers: Sequence["Scaler"], blocks: Blocks) -> Fit[None]:
        """Fit each scaler to the output of those before it, and this step to the output of the last."""
        raise NotImplementedError

    def _inverse(self, dtype: np.dtype) -> Output:
        raise NotImplementedError

    def inverse_transform(self, X: Any) -> Any:
        """Map transformed rows back to the input's own units and features.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features_out), Table or path
            Transformed rows, such as the centres of clusters.

        Returns
        -------
        array of shape (n_rows, n_features)
            A NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import dclust
        >>> dclust.StandardScaler().fit([[0], [4]]).inverse_transform([[2]])
        array([[6.]])
        """
        check_is_fitted(self)
        blocks = table_for_model(as_table(X), self.n_features_out(self.n_features_in_), None, ()).blocks
        return map_rows(blocks, self._inverse(blocks.dtype))


class Scaler(OneToOneFeatureMixin, Affine):
    """An affine transformer that maps each feature on its own."""

    wanted: ClassVar[Wanted] = Wanted()

    def _fit_moments(self, moments: Moments) -> None:
        raise NotImplementedError

    def scaling(self) -> Scaling:
        raise NotImplementedError

    def _fit_after(self, scalers: Sequence["Scaler"], blocks: Blocks) -> Fit[None]:
        steps = [*scalers, self]
        if any(step.needs_moments for step in steps):
            fit_scalers(steps, (yield from measure(blocks, wanted_by(steps))))

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {"embedding": scaling_output(self.scaling(), dtype, self.n_features_in_)}

    def _inverse(self, dtype: np.dtype) -> Output:
        centre, factor, offset, *_ = self.scaling()
        inverse = np.divide(1.0, factor, out=np.zeros(np.shape(factor)), where=np.not_equal(factor, 0))
        return scaling_output(Scaling(offset, inverse, centre), dtype, self.n_features_in_)


def scaling_output(scaling: Scaling, dtype: np.dtype, n_features: int) -> Output:
    return Output.written(partial(_scaled, scaling), dtype, n_features)


def _scaled(scaling: Scaling, block: Block, out: np.ndarray) -> None:
    scale(block.rows, scaling, out)


def wanted_by(steps: Sequence[Scaler]) -> Wanted:
    return Wanted(*map(any, zip(Wanted(), *(step.wanted for step in steps), strict=True)))


def fit_scalers(scalers: Sequence[Scaler], moments: Moments) -> tuple[Moments, np.ndarray]:
    """Fit scalers in turn. Return the moments of the output, and the factor that stretches each feature."""
    factor = np.ones_like(moments.mean)
    for scaler in scalers:
        scaler._fit_moments(moments)
        scaling = scaler.scaling()
        moments, factor = moments.scaled(scaling), factor * scaling.factor
    return moments, factor


def n_sharing(steps: Sequence[Any]) -> int:
    """How many of the leading steps `fit_together` takes: scalers and then PCA, or else just the first."""
    for number, step in enumerate(steps):
        if not isinstance(step, Scaler):
            return number + 1 if isinstance(step, Affine) else max(1, number)
    return len(steps)


def fit_together(steps: Sequence[Any], blocks: Blocks) -> Fit[None]:
    """Fit each of `n_sharing` steps to the output of the one before, in the passes of the last alone."""
    *scalers, last = steps
    if not scalers:
        yield from last.fitting(blocks)
        return
    for step in steps:
        step.begin(blocks)
    yield from last._fit_after(scalers, blocks)
