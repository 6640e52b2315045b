"""Logarithms, for features that span orders of magnitude. There is nothing to fit, so it costs no pass."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from dclust.algorithms.parameters import Range
from dclust.algorithms.preprocessing.stateless import Stateless
from dclust.data.table.from_arrays import rows_array, table_of
from dclust.data.table.table import Table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.mapping import map_rows
from dclust.errors import InputError


@dataclass(repr=False, eq=False)
class LogTransformer(Stateless):
    """Take the natural logarithm of x + offset.

    In a job or a `Table`, a row with a value of -offset or less becomes missing. A bare array raises.

    Parameters
    ----------
    offset : float, default=0.0
        Added first. Counts, which may be 0, usually take 1.

    Examples
    --------
    >>> import dclust
    >>> dclust.LogTransformer(offset=1).fit_transform([[0, 9]]).round(3).tolist()
    [[0.0, 2.303]]
    """

    offset: Annotated[float, Range(open_low=True, open_high=True)] = 0.0

    def _mapped(self, block: Block, out: np.ndarray) -> None:
        rows = block.rows
        if (least := float(rows.min())) <= -self.offset:
            raise InputError(
                f"LogTransformer: the value {least:g} plus offset={self.offset:g} has no logarithm. Raise "
                "the offset, or open the input with dclust.open_table to leave such rows out."
            )
        if self.offset == 1:
            np.log1p(rows, out)
        else:
            np.log(rows if self.offset == 0 else np.add(rows, self.offset, dtype=np.float64), out)

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        return super().transformed(blocks.then(partial(_within_domain, self.offset)))

    def transform(self, X: Any) -> Any:
        """Return the logarithms of the rows. It needs no `fit` before it.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows, n_features)
            The logarithms. A table's row that has none is NaN.

        Examples
        --------
        >>> import dclust
        >>> dclust.LogTransformer().transform([[1, 10]]).round(3).tolist()
        [[0.0, 2.303]]
        """
        blocks = self._new_blocks(X)
        if isinstance(X, Table):
            return rows_array(self.transformed(blocks))
        return map_rows(blocks, self._embedding(blocks))

    def inverse_transform(self, X: Any) -> Any:
        """Map logarithms back to the input's own units.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows, n_features)
            exp(x) - offset.

        Examples
        --------
        >>> import dclust
        >>> dclust.LogTransformer(offset=1).inverse_transform([[0, 1]]).round(3).tolist()
        [[0.0, 1.718]]
        """
        blocks = table_of(X).blocks
        return map_rows(
            blocks, Output.written(partial(_exponential, self.offset), blocks.dtype, blocks.n_features)
        )


def _within_domain(offset: float, block: Block) -> Block:
    limit = np.float64(-offset)
    if not len(block) or block.rows.min() > limit:
        return block
    within = block.where(block.rows.min(axis=1) > limit)
    return replace(within, n_outside=block.n_outside + len(block) - len(within))


def _exponential(offset: float, block: Block, out: np.ndarray) -> None:
    if offset in (0, 1):
        (np.expm1 if offset else np.exp)(block.rows, out)
    else:
        np.subtract(np.exp(block.rows, dtype=np.float64), offset, out)
