"""A job's fitted chain of steps, and model.zarr, which holds it without pickle."""

import zlib
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from dclust.algorithms.base import Clusterer, Transformer
from dclust.algorithms.centres.assignment import Metric, centre_outputs, metric_of
from dclust.data.output.new_stores import put_array
from dclust.data.output.staged_group import Put, StagedGroup
from dclust.data.storage.locations import Location, explained, join, zarr_store
from dclust.data.table.from_arrays import keeping_coordinates, rows_output, table_of
from dclust.data.table.opening import open_table
from dclust.data.table.table import Table
from dclust.data.table.usable_features import table_for_model
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks, RowKind
from dclust.engine.mapping import map_rows
from dclust.errors import InputError
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.rows.norms import unit_rows
from dclust.service.store.codec import decode, encode
from dclust.service.store.run_store import MODEL, complete_run

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class Profile:
    """What the training rows of each cluster were like, in the order of the clusterer's own labels."""

    sizes: np.ndarray
    centres: np.ndarray  # the members' means in the input's units; NaN without members
    mean_distances: np.ndarray
    distance_deviations: np.ndarray
    outlier_distance: float  # 99% of the rows in clusters were no farther from their centre
    noise_share: float


@dataclass(frozen=True, eq=False)
class Model:
    """A job's fitted chain of steps. `dclust.load_model` gives one.

    Attributes
    ----------
    run_id : str
        The run that fitted it.
    steps : list of estimators
        The fitted steps, in order.
    n_features : int
        The number of features that it takes.
    feature_names : tuple of str, or None
        Their names. Named input may have them in any order.
    cluster_ids : ndarray of shape (n_clusters,)
        The published id for each of the clusterer's own labels.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> model = dclust.load_model("out")
    >>> model.n_features, sorted(model.steps[-1].cluster_centers_.tolist())
    (1, [[1.0], [10.5]])
    """

    run_id: str
    steps: list[Any]
    n_features: int
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)
    dropped_features: tuple[str, ...] = field(default=(), repr=False)
    cluster_ids: np.ndarray = field(default_factory=lambda: np.arange(0, dtype=np.int32), repr=False)
    # Centres in the space that was clustered, for a clusterer that has none of its own.
    member_means: np.ndarray | None = field(default=None, repr=False)
    profile: Profile | None = field(default=None, repr=False)
    feature_mask: np.ndarray | None = field(default=None, repr=False)  # see `Table.feature_mask`
    # The keys `derive`, `array` and `features` of a job that derived arrays, which make a store's rows alike.
    derivation: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def clusterer(self) -> Clusterer | None:
        return self.steps[-1] if isinstance(self.steps[-1], Clusterer) else None

    @property
    def transformers(self) -> list[Transformer]:
        return [step for step in self.steps if not isinstance(step, Clusterer)]

    @property
    def accepts(self) -> RowKind:
        """The kind of rows that the first step takes."""
        return self.steps[0].accepts if self.steps else RowKind.COMPLETE

    def predict(self, X: Any) -> Any:
        """Return each row's cluster id, after all the steps of the job.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            Rows in the units of the job's input.

        Returns
        -------
        array of int32, of shape (n_rows,)
            The ids, with -1 for noise and -2 for a table's missing rows. They have the `row_shape` of a
            `Table`, and are a lazy Dask array unless the input is in memory.

        Examples
        --------
        >>> import numpy as np, zarr, dclust
        >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
        >>> job = {
        ...     "input": {"store": "rows.zarr"},
        ...     "step": [{"use": "kmeans", "n_clusters": 2}],
        ...     "output": {"store": "out", "report": False},
        ... }
        >>> run = dclust.run(job)
        >>> (cluster,) = dclust.load_model("out").predict([[1.5]])
        >>> run.cluster_sizes[str(cluster)]
        3
        """
        if self.clusterer is None:
            raise InputError("This model has no clustering step; use transform.")
        blocks = self.clusterer.labelled(self.prepared(self.matched(X).blocks))
        return map_rows(blocks, self.ids_output())

    def transform(self, X: Any) -> Any:
        """Return the rows after every step that does not cluster.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            Rows in the units of the job's input.

        Returns
        -------
        array of shape (n_rows, n_features_out)
            A NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import numpy as np, zarr, dclust
        >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
        >>> job = {
        ...     "input": {"store": "rows.zarr"},
        ...     "step": [{"use": "kmeans", "n_clusters": 2}],
        ...     "output": {"store": "out", "report": False},
        ... }
        >>> run = dclust.run(job | {"step": [{"use": "minmax"}, *job["step"]]})
        >>> dclust.load_model("out").transform([[5.5]])
        array([[0.5]])
        """
        blocks = self.prepared(self.matched(X).blocks)
        return map_rows(blocks, rows_output(blocks))

    def matched(self, X: Any) -> Table:
        """Return any input as a table with this model's features, in its order."""
        if self.derivation and (isinstance(X, str | PathLike) or hasattr(X, "data_vars")):
            X = open_table(X, **self.derivation)
        X = keeping_coordinates(X) if any(step.reads_origin for step in self.steps) else X
        table, columns = table_of(X, self.accepts), list(getattr(X, "columns", ()))
        if not isinstance(X, Table) and columns and all(isinstance(name, str) for name in columns):
            table = replace(table, feature_names=tuple(columns))
        return table_for_model(
            table, self.n_features, self.feature_names, self.dropped_features, self.feature_mask
        )

    def prepared(self, blocks: Blocks, training: bool = False) -> Blocks:
        blocks = blocks.accepted_as(self.accepts)
        for step in self.transformers:
            blocks = step.transformed(blocks, training)
        return blocks

    def prepared_points(self, points: np.ndarray) -> np.ndarray:
        """Map a few points in the input's units, such as centres, into the clustered space. NaN stays."""
        present = np.isfinite(points).all(axis=1)
        if not present.any():
            return np.full((len(points), 1), np.nan)
        blocks = Blocks.of(np.ascontiguousarray(points[present], np.float64))
        for step in self.transformers:
            blocks = step.transformed_points(blocks)
        placed = np.full((len(points), blocks.n_features), np.nan)
        placed[present] = map_rows(blocks, rows_output(blocks))
        return placed

    def ids_output(self) -> Output:
        """Return the function from a labelled block to its rows' cluster ids."""
        return Output(partial(_ids, np.append(self.cluster_ids, np.int32(-1))), np.int32)

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        """Return the clusterer's outputs, with distances to the members' means where it has no centres."""
        own = self.clusterer.outputs(dtype) if self.clusterer else {}
        if self.member_means is None:
            return own
        means, metric = np.nan_to_num(self.member_means), self.metric
        means = unit_rows(means) if metric == "cosine" else means
        distance = Output(partial(_distance_to_own, means, metric), dtype)
        distances = {"distances": centre_outputs(means, dtype, metric)["distances"]} if len(means) else {}
        return {"distance": distance} | distances | own

    @property
    def metric(self) -> Metric:
        return metric_of(self.clusterer)

    def save(self, put: Put) -> None:
        tree, arrays = encode(self, "model")
        checksums = {name: _checksum(array) for name, array in arrays.items()}
        staged = StagedGroup(put)
        staged.group.update_attributes(
            {"format_version": FORMAT_VERSION, "model": tree, "checksums": checksums}
        )
        for name, array in arrays.items():
            put_array(staged.group, name, [f"{name}.axis{axis}" for axis in range(array.ndim)], array)
            staged.flush()
        staged.close()


def load_model(output: Location, run_id: str | None = None) -> Model:
    """Load the fitted steps of a run, to label or transform other rows.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`, or a run's own, `OUTPUT/runs/<run id>`.
    run_id : str, optional
        The run. By default it is `latest`, the last that was published.

    Returns
    -------
    Model
        The steps, with `predict` and `transform`.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> dclust.load_model("out").predict([[0.5], [10.5], [12.0]]).shape
    (3,)
    """
    return model_at(complete_run(output, run_id).path)


def model_at(run_location: str) -> Model:
    import zarr

    location = join(run_location, MODEL)

    def read(name: str) -> np.ndarray:
        array = np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...])
        if _checksum(array) != attributes["checksums"][name]:  # an absent chunk reads as zeros
            raise ValueError(f"the array {name} is not as it was written")
        return array

    try:
        with explained(location):
            store = zarr_store(location)
            attributes: Any = zarr.open_group(store, mode="r", zarr_format=3).attrs
            if attributes["format_version"] > FORMAT_VERSION:
                raise InputError("a later release of dclust wrote it")
            model = decode(attributes["model"], read)
    except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot load the model {location}: {str(error).rstrip('.')}.") from None
    if not isinstance(model, Model):
        raise InputError(f"{location} does not hold a model.")
    return model


def _ids(ids_then_noise: np.ndarray, block: Block) -> np.ndarray:
    return ids_then_noise.take(block.columns["labels"])


def _distance_to_own(means: np.ndarray, metric: str, block: Block) -> np.ndarray:
    labels, distances = block.columns["labels"], np.full(len(block), np.nan)
    if len(means):
        rows = unit_rows(block.rows) if metric == "cosine" else block.rows
        squared = distances_to(rows, means, np.maximum(labels, 0))
        np.copyto(distances, squared / 2 if metric == "cosine" else np.sqrt(squared), where=labels >= 0)
    return distances


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
