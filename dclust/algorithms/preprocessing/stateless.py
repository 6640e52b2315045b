"""The base of the transformers that learn nothing from the rows."""

from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.utils import Tags

from dclust.algorithms.base import Cost, Transformer
from dclust.algorithms.parameters import check_parameters
from dclust.data.table.from_arrays import array_table, is_in_memory, table_of
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.passes import Fit, count_rows


class Passless(Transformer):
    """A transformer whose fit makes no pass."""

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        return Cost(passes=0)

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        array = super()._validated(X, reset)
        if reset and array.dtype.kind == "f":  # where reading is cheap, a fit refuses NaN at once
            drive(count_rows(array_table(array).blocks))
        return array


class Stateless(OneToOneFeatureMixin, Passless):
    """A transformer that learns nothing. As in scikit-learn, `transform` needs no `fit` before it."""

    def _mapped(self, block: Block, out: np.ndarray) -> None:
        raise NotImplementedError

    def _fit(self, blocks: Blocks) -> Fit[None]:
        yield from ()

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        return {"embedding": self._output(dtype, self.n_features_in_)}

    def _embedding(self, blocks: Blocks) -> Output:
        return self._output(blocks.dtype, blocks.n_features)

    def _output(self, dtype: np.dtype, n_features: int) -> Output:
        check_parameters(self)
        # A copy, so that a lazy result is safe from later changes of the parameters.
        return Output.written(clone(self)._mapped, dtype, n_features)

    def _new_blocks(self, X: Any, sample_weight: Any = None) -> Blocks:
        known = hasattr(self, "n_features_in_") or is_in_memory(X)
        return super()._new_blocks(X) if known else table_of(X).blocks

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
