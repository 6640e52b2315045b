"""What all estimators share: input handling, and scikit-learn's methods in terms of blocks.

An estimator is a dataclass whose annotated fields are its parameters. It supplies `_fit`, a generator
of passes that sets the fitted attributes, and `outputs`, its per-row functions. The outputs read only
parameters and attributes that end in an underscore, which are what a saved model holds.
"""

from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from dclust.algorithms.parameters import check_parameters
from dclust.data.table.dropped_rows import judging_losses
from dclust.data.table.from_arrays import (
    array_table,
    as_table,
    is_in_memory,
    keeping_coordinates,
    rows_array,
    table_of,
    unmasked,
    with_weights,
)
from dclust.data.table.origin import with_origin
from dclust.data.table.table import Table
from dclust.data.table.usable_features import table_for_model
from dclust.engine.block import Output
from dclust.engine.blocks import Blocks, RowKind
from dclust.engine.context import Reserve, using
from dclust.engine.driver import drive
from dclust.engine.execution.shared_values import releasing
from dclust.engine.mapping import map_rows
from dclust.engine.memory import keep
from dclust.engine.passes import Fit
from dclust.errors import InputError


@dataclass(frozen=True)
class Cost:
    """A projection from shapes alone, for `dclust plan` and for refusing what cannot fit."""

    passes: int  # over all rows, at most
    task_bytes: int = 0  # in each running task, beyond its block
    driver_bytes: int = 0  # samples and the model, where the driver runs
    whole_bytes: int = 0  # in the one task that holds every row

    @property
    def reserve(self) -> Reserve:
        return Reserve(self.task_bytes, self.driver_bytes, self.whole_bytes)


class Estimator(BaseEstimator):
    # Attributes with an entry per training row. They are results, and no part of a saved model.
    per_row_attributes: ClassVar[tuple[str, ...]] = ()
    # The names that `outputs` always has, known before the fit.
    arrays: ClassVar[frozenset[str]] = frozenset()
    # The kind of rows that input is read as, for the fit and for the outputs.
    accepts: ClassVar[RowKind] = RowKind.COMPLETE
    # Of the fit's passes, those that a job can make within passes of its own: see `pilot` and `closing`.
    pilot_passes: Any = 0
    closing_passes: ClassVar[int] = 0
    # The further passes in which a fit that goes on from an earlier model weighs that against a fresh start.
    weighing_passes: ClassVar[int] = 0
    # Whether it may ask `Blocks.origin` for the table's coordinates and other arrays.
    reads_origin: ClassVar[bool] = False

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """List the parameters once. Inspecting the signature in every `clone` takes as long as a pass."""
        return super()._get_param_names()

    def _fit(self, blocks: Blocks) -> Fit[None]:
        raise NotImplementedError

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        """The fitted model's functions of rows of this dtype, under their names in a job's `arrays`."""
        raise NotImplementedError

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        return Cost(passes=1)

    def cost_on(self, blocks: Blocks) -> Cost:
        """Return the cost of a fit to these blocks, which for most estimators follows from their shape."""
        return self.cost(blocks.layout.n_rows, blocks.n_features, blocks.dtype)

    @property
    def needs(self) -> tuple[str, ...]:
        """The arrays that it asks `Blocks.origin` for, by name. A job watches them like its input."""
        return ()

    def pilot(self, blocks: Blocks) -> Fit[Any]:
        """Draw the sample with which the fit begins, if `pilot_passes` is 1.

        A job draws it in an earlier step's pass, and the fit finds it in `Blocks.pilot`.
        """
        raise NotImplementedError

    def closing(self, blocks: Blocks) -> Fit[None]:
        """Make the pass with which the fit ends, if `closing_passes` is 1.

        The fit asks for it through `as_closing`, and a job makes it in the pass that writes the result.
        """
        raise NotImplementedError

    def check(self, blocks: Blocks) -> None:
        """Refuse whatever can be refused without reading data."""
        check_parameters(self)

    def begin(self, blocks: Blocks) -> None:
        """Check the fit, and set the attributes that need no pass."""
        self.check(blocks)
        self.n_features_in_ = blocks.n_features

    def fitting(self, blocks: Blocks) -> Fit[Self]:
        """The fit as passes, which the driver can share with other fits."""
        self.begin(blocks)
        yield from self._fit(blocks)
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dclust
        >>> dclust.StandardScaler().fit([[0], [4]], sample_weight=[3, 1]).mean_
        array([1.])
        """
        with releasing(), self._all_or_nothing():
            self._fit_blocks(self._training_table(X, sample_weight).blocks)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo a fit that fails. Kernels would run off the end of an old model with a new feature count."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fit_blocks(self, blocks: Blocks) -> Blocks:
        self.check(blocks)
        cost = self.cost_on(blocks)
        with using(reserve=cost.reserve):
            blocks = keep(blocks) if cost.passes > 1 else blocks
            # Rows that are left out cannot mislead a fit that reads none.
            drive(judging_losses(self.fitting(blocks), blocks) if cost.passes else self.fitting(blocks))
        return blocks

    def _training_table(self, X: Any, sample_weight: Any = None) -> Table:
        self.__dict__.pop("feature_mask_", None)
        X = keeping_coordinates(X) if self.reads_origin else X
        if is_in_memory(X):
            return with_weights(array_table(self._validated(X, reset=True), self.accepts), sample_weight)
        table = as_table(X, sample_weight, self.accepts)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("dropped_features_", None)
        if table.feature_names is not None:
            self.feature_names_in_ = np.array(table.feature_names, object)
        if table.dropped_features:
            self.dropped_features_ = table.dropped_features
        if (mask := table.feature_mask) is not None:
            self.feature_mask_ = mask
        return table

    def _new_blocks(self, X: Any, sample_weight: Any = None) -> Blocks:
        """Input for a fitted model, with its features in the order of the fit."""
        check_is_fitted(self)
        X = keeping_coordinates(X) if self.reads_origin else X
        if is_in_memory(X):
            return with_weights(
                array_table(self._validated(X, reset=False), self.accepts), sample_weight
            ).blocks
        names, dropped = getattr(self, "feature_names_in_", None), getattr(self, "dropped_features_", ())
        table = with_weights(table_of(X, self.accepts), sample_weight)
        mask = getattr(self, "feature_mask_", None)
        return table_for_model(table, self.n_features_in_, names, dropped, mask).blocks

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        return validate_data(self, unmasked(X, "X", self.accepts), reset=reset, ensure_all_finite=False)

    def _apply(self, name: str, X: Any) -> Any:
        blocks = self._new_blocks(X)
        return map_rows(blocks, self.outputs(blocks.dtype)[name])


class Unweighted(Estimator):
    """An estimator that refuses row weights."""

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        if blocks.weighted:
            raise InputError(f"{type(self).__name__} cannot honour row weights; remove them.")

    def fit(self, X: Any, y: Any = None, **refused: Any) -> Self:  # type: ignore[override]
        """Fit the model to rows that have no weights.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        **refused
            `sample_weight` raises `InputError`, since this estimator cannot honour it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dclust
        >>> dclust.AgglomerativeClustering(n_clusters=2).fit([[0], [1], [10]]).labels_.tolist()
        [0, 0, 1]
        """
        # scikit-learn takes a parameter named `sample_weight` as a promise to honour it.
        return super().fit(X, y, **refused)


class TransformsFloats(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """What scikit-learn is told of a `transform`: its width, and that it keeps float32."""

    n_features_in_: int

    def n_features_out(self, n_features: int) -> int:
        """Return the width of the output. Before the fit, it is the most that the width can be."""
        return n_features

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out(self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Transformer(TransformsFloats, Estimator):
    """A step that maps rows to new rows. Its outputs include `embedding`, the transformed rows."""

    arrays = frozenset({"embedding"})

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        """The input of the next step. `training` says that these are the rows of the fit."""
        return self.handed_on(blocks).transformed(self._embedding(blocks))

    def handed_on(self, blocks: Blocks) -> Blocks:
        """Return the blocks with the origin that this step's output has."""
        return (
            blocks
            if isinstance(self, OneToOneFeatureMixin)
            else with_origin(blocks, mixed_by=type(self).__name__)
        )

    @property
    def maps_rows_alike(self) -> bool:
        """Whether a row's output follows from its features alone, and not from its place in the table."""
        return True

    def knowing_groups_of(self, later: "Transformer") -> Self:
        """Return this step with the groups of rows that only a later fit, in the same units, has seen."""
        return self

    def transformed_points(self, blocks: Blocks) -> Blocks:
        """Like `transformed`, for points such as centres, which have no place in a table."""
        return (
            self.transformed(blocks) if self.maps_rows_alike else blocks.transformed(self._embedding(blocks))
        )

    def transform(self, X: Any) -> Any:
        """Transform rows with the fitted model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of shape (n_rows, n_features_out)
            A NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import dclust
        >>> dclust.StandardScaler().fit([[0], [4]]).transform([[6]])
        array([[2.]])
        """
        blocks = self._new_blocks(X)
        if blocks.in_memory and self.maps_rows_alike:
            return map_rows(blocks, self._embedding(blocks))
        return rows_array(self.transformed(blocks))

    def _embedding(self, blocks: Blocks) -> Output:
        """Return the function that transforms new rows."""
        return self.outputs(blocks.dtype)["embedding"]


class Labeller(Estimator):
    """A step whose outputs include `labels`, as int32. The fit sets `n_clusters_`: labels are below it."""

    per_row_attributes: ClassVar[tuple[str, ...]] = ("labels_",)
    arrays = frozenset({"labels"})
    n_clusters_: int

    def labelled(self, blocks: Blocks, training: bool = False) -> Blocks:
        """The blocks with a `labels` column. `training` says that these are the rows of the fit."""
        return blocks.with_column("labels", self.outputs(blocks.dtype)["labels"])

    def _fit_blocks(self, blocks: Blocks) -> Blocks:
        blocks = super()._fit_blocks(blocks)
        self._label_training_rows(blocks)
        return blocks

    def _label_training_rows(self, blocks: Blocks) -> None:
        self.labels_ = map_rows(self.labelled(blocks, training=True), Output.of_column("labels", np.int32))

    def predict(self, X: Any) -> Any:
        """Return the cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.

        Returns
        -------
        array of int32, of shape (n_rows,)
            The labels, with -1 for noise and -2 for a table's missing rows. They have the `row_shape` of a
            `Table`, and are a lazy Dask array unless the input is in memory.

        Examples
        --------
        >>> import dclust
        >>> dclust.KMeans(n_clusters=2, init=[[0], [9]]).fit([[0], [1], [10]]).predict([[2], [8]]).tolist()
        [0, 1]
        """
        return self._apply("labels", X)


class Clusterer(ClusterMixin, Labeller, ABC):
    """A step that gives labels. Mixtures register as one: to scikit-learn they are density estimators."""
