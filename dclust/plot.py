"""The report's figures for use in Python. Each draws on `ax`, or on new axes, and returns the axes.

`X` is whatever the estimators take, and `labels` has the shape of its rows. Large input is sampled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from dclust.data.table.from_arrays import as_table
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.passes import Fit, reduce, together
from dclust.errors import InputError
from dclust.metrics.contingency import Contingency
from dclust.metrics.dispersion import dispersion_of
from dclust.metrics.inputs import labelled_blocks
from dclust.metrics.labels import codes_among, labelled_rows
from dclust.metrics.scoring import Scoring
from dclust.metrics.silhouette import check_distance
from dclust.metrics.with_truth import cross_table
from dclust.report import curve_figures as curves
from dclust.report import spatial_figures as spatial
from dclust.report import verdict
from dclust.report.cloud import Cloud
from dclust.report.colours import are_ids, colours, ids_of
from dclust.report.maps import MapPlan
from dclust.report.sampling import RowSample, sample_of, sample_size
from dclust.report.tables import Agreement, Portraits, cluster_name, deviations_within, loadings_table

if TYPE_CHECKING:
    from dclust.algorithms.choose_k.choose_k import Choice
    from dclust.service.store.record import Run

__all__ = [
    *("centres", "colours", "comparison", "contingency", "convergence", "dendrogram", "ellipses"),
    *("explained_variance", "k_curve", "label_map", "loadings", "scatter", "silhouette", "sizes"),
    *("step_times", "trend", "u_matrix"),
]

_MAP_LABELS = "A map needs labels that are whole numbers below 2**31."


def sizes(labels: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the number of rows in each cluster as bars.

    Parameters
    ----------
    labels : array-like or dict
        Each row's cluster, in any shape, or a run's `cluster_sizes`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> ax = dclust.plot.sizes([0, 0, 0, 1, 1, 2])
    """
    if isinstance(labels, Mapping):
        ids, counts = np.array(list(map(int, labels)), int), list(labels.values())
    else:
        table = _contingency(labels, labels)
        ids, counts = table.clusters, table.cluster_sizes.tolist()
    return _on(ax, curves.bars, list(map(cluster_name, ids.tolist())), counts, "Rows", colours(ids_of(ids)))


def centres(X: Any, labels: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's mean in the features that part the clusters best, shaded by how unusual it is.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.centres(X, [0, 0, 0, 1, 1, 1])
    """
    blocks = labelled_blocks(X, labels)
    fits: list[Fit[Any]] = [_sampling(blocks), reduce(blocks, partial(dispersion_of, "labels"))]
    sample, found = drive(together(fits))
    places = codes_among(found.labels, sample["labels"])
    within = deviations_within(sample["rows"], places, found.means)
    names = _feature_names(X)
    portraits = Portraits(found.labels, found.sizes, found.means, within, names, [""] * len(names))
    return _on(ax, spatial.shaded, portraits.table())


def scatter(X: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw up to 5,000 rows: as they are if they have two features, and else on two principal components.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,), optional
        Each row's cluster or class, which gives its colour.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.scatter(X, [0, 0, 0, 1, 1, 1])
    """
    return _on(ax, spatial.scatter, _cloud(X, labels))


def ellipses(mixture: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the scatter of the rows, with each Gaussian of a mixture out to two standard deviations.

    Parameters
    ----------
    mixture : GaussianMixture
        A fitted mixture.
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> ax = dclust.plot.ellipses(dclust.GaussianMixture(n_components=2, random_state=0).fit(X), X)
    """
    cloud = _cloud(X, _fitted(mixture, "covariances_").predict(X))
    ids = np.arange(len(mixture.weights_))
    return _on(_on(ax, spatial.scatter, cloud), spatial.ellipses, cloud, mixture, ids)


def label_map(labels: Any, *, ax: Axes | None = None) -> Axes:
    """Draw labels on their grid, as a map.

    Parameters
    ----------
    labels : array-like or xarray.DataArray of shape (..., height, width)
        Whole numbers. An xarray array brings its coordinates. Of further dimensions, one slice is shown.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> ax = dclust.plot.label_map([[0, 0, 1], [0, 1, 1], [2, 2, -2]])
    """
    import xarray

    from dclust.data.table.opening import open_table

    if sum(size > 1 for size in np.shape(labels)) < 2:
        raise InputError(f"A map needs labels on a grid; these have shape {np.shape(labels)}.")
    grid = labels if isinstance(labels, xarray.DataArray) else xarray.DataArray(labels)
    if grid.dtype.kind not in "biuf":
        raise InputError(_MAP_LABELS)
    table = open_table(grid.rename("labels"), features=[])
    plan: Any = MapPlan.over(table.grid)
    tiles = drive(reduce(table.blocks.with_column("labels", Output(_whole_numbers, np.int32)), plan.tiles_of))
    return _on(ax, spatial.label_map, plan.assembled(tiles, table.grid))


def explained_variance(pca: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance in the first components, and where the PCA was cut.

    Parameters
    ----------
    pca : PCA
        A fitted PCA.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.explained_variance(dclust.PCA().fit(X))
    """
    return _on(ax, curves.explained_variance, _fitted(pca, "spectrum_"))


def loadings(pca: Any, names: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the weight of the most important features in the first components.

    Parameters
    ----------
    pca : PCA
        A fitted PCA.
    names : sequence of str, of length n_features, optional
        The features' names. By default they are those of the fit.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.loadings(dclust.PCA().fit(X), names=["red", "nir"])
    """
    components = _fitted(pca, "components_").components_
    names = getattr(pca, "feature_names_in_", None) if names is None else names
    if names is not None and len(names) != components.shape[1]:
        raise InputError(f"There are {len(names):,} names, but {components.shape[1]:,} features.")
    return _on(ax, spatial.shaded, loadings_table(components, names))


def k_curve(choice: "Choice", *, ax: Axes | None = None) -> Axes:
    """Draw the curve from which the number of clusters was chosen.

    Parameters
    ----------
    choice : Choice
        What `dclust.choose_k` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[0], [10]], 50, axis=0)
    >>> ax = dclust.plot.k_curve(dclust.choose_k(dclust.KMeans(random_state=0), X, k=range(1, 5)))
    """
    return _on(ax, curves.k_curve, choice.table, choice.criterion, choice.best_k)


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the inertia of k-means, or the likelihood of a mixture, at each iteration over all rows.

    Parameters
    ----------
    model : KMeans or GaussianMixture
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.convergence(dclust.KMeans(n_clusters=2, init=[[0, 0], [0, 1]]).fit(X))
    """
    return _on(ax, curves.convergence, *curves.history_of(_fitted(model, "inertias_", "lower_bounds_")))


def silhouette(X: Any, labels: Any, metric: str = "euclidean", *, ax: Axes | None = None) -> Axes:
    """Draw the sorted silhouettes in each of the largest clusters; beyond 10,000 rows, those of a sample.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), Table or path
        The rows, in memory, in a Dask or Zarr array, or in a store.
    labels : array-like of shape (n_rows,)
        Each row's cluster, in the `row_shape` of a `Table`. Rows that are -2 are left out.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        The distance between rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.silhouette(X, [0, 0, 0, 1, 1, 1])
    """
    scoring = Scoring(("silhouette",), distance=check_distance(metric), sample_size=10_000)
    scores = drive(scoring.scores(labelled_blocks(X, labels)))
    if (found := scores.silhouette) is None:
        raise InputError(scores.undefined["silhouette"])
    return _on(ax, curves.silhouettes, found.profile, found.score)


def dendrogram(model: Any, names: Sequence[Any] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the tree of merges. Up to 60 leaves are shown one by one.

    Parameters
    ----------
    model : AgglomerativeClustering
        A fitted model.
    names : sequence of length n_leaves, optional
        The leaves' names.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> model = dclust.AgglomerativeClustering().fit([[0], [1], [10]])
    >>> ax = dclust.plot.dendrogram(model, names=["oak", "elm", "fir"])
    """
    tree = _fitted(model, "linkage_matrix_").linkage_matrix_
    if not len(tree):
        raise InputError("A dendrogram needs at least two rows.")
    if names is not None and len(names) != len(tree) + 1:
        raise InputError(f"There are {len(names):,} names, but the tree has {len(tree) + 1:,} leaves.")
    return _on(ax, spatial.dendrogram, tree, model.point_values_, None if names is None else list(names))


def u_matrix(som: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how far each unit of a self-organizing map is from its neighbours.

    Parameters
    ----------
    som : SelfOrganizingMap
        A fitted map.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 10], [10, 9]]
    >>> ax = dclust.plot.u_matrix(dclust.SelfOrganizingMap(shape=(2, 2)).fit(X))
    """
    return _on(ax, spatial.u_matrix, _fitted(som, "u_matrix_"))


def contingency(labels_true: Any, labels_pred: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the number of rows in each pair of cluster and known label.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
        The known classes and the clusters, as integers or strings. They may have any one shape, and be
        NumPy, Dask, Zarr or xarray arrays. A row that is -2 in either is left out.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import dclust
    >>> ax = dclust.plot.contingency(["oak", "oak", "elm", "elm"], [0, 0, 0, 1])
    """
    table = _contingency(labels_true, labels_pred)
    return _on(ax, spatial.shaded, Agreement.of(table, table.clusters).table())


def comparison(run: "Run", metric: str = "silhouette", *, ax: Axes | None = None) -> Axes:
    """Draw one metric for each clusterer of a run, as bars.

    Parameters
    ----------
    run : Run
        A run of a job with `[[compare]]`.
    metric : str, default="silhouette"
        One of the metrics that the job evaluated.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> ax = dclust.plot.comparison(dclust.run(job | {"compare": [{"use": "agglomerative"}]}))
    """
    values = [row["metrics"].get(metric) for row in run.comparison]
    if all(value is None for value in values):
        raise InputError(f"The run {run.run_id} compared no clusterers by {metric!r}.")
    return _on(ax, curves.bars, [row["use"] for row in run.comparison], values, verdict.metric_title(metric))


def trend(runs: Sequence["Run"], *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's share of the rows from run to run.

    Parameters
    ----------
    runs : sequence of Run
        The runs in order, as `dclust.runs` gives them.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> first, second = dclust.run(job), dclust.run(job)
    >>> ax = dclust.plot.trend(dclust.runs("out"))
    """
    if not (complete := [run for run in runs if run.is_complete and run.cluster_sizes]):
        raise InputError("None of these runs has clusters.")
    return _on(ax, curves.trend, complete)


def step_times(run: "Run", *, ax: Axes | None = None) -> Axes:
    """Draw the seconds that each step of a run took.

    Parameters
    ----------
    run : Run
        A run that has ended.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> ax = dclust.plot.step_times(dclust.run(job))
    """
    names, seconds = zip(*verdict.step_times(run), strict=True)
    return _on(ax, curves.bars, names, seconds, "Seconds")


def _on(ax: Axes | None, draw: Callable[..., None], *arguments: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    draw(ax, *arguments)
    return ax


def _fitted(model: Any, *attributes: str) -> Any:
    check_is_fitted(model)
    if not any(hasattr(model, name) for name in attributes):
        raise InputError(f"This figure needs {' or '.join(attributes)}, which {type(model).__name__} lacks.")
    return model


def _contingency(labels_true: Any, labels_pred: Any) -> Contingency:
    if not (table := cross_table(labels_true, labels_pred)).n_rows:
        raise InputError("There are no labels to draw.")
    return table


def _sampling(blocks: Blocks) -> Fit[dict[str, np.ndarray]]:
    sample = yield from reduce(blocks, partial(_sample, sample_size(blocks.row_bytes)), include_empty=True)
    if sample is None:
        raise InputError("No row has a label: every one is -2 or has a missing value.")
    return sample.columns


def _sample(size: int, block: Block) -> RowSample | None:
    return sample_of(
        size, ["rows", "labels"], labelled_rows(block, "labels") if "labels" in block.columns else block
    )


def _feature_names(X: Any) -> list[str]:
    return list(map(str, X.columns if hasattr(X, "iloc") else as_table(X).names_or_numbers))


def _cloud(X: Any, labels: Any) -> Cloud:
    blocks = as_table(X).blocks if labels is None else labelled_blocks(X, labels)
    sample = drive(_sampling(blocks))
    cloud = Cloud.of(sample["rows"], _feature_names(X) if blocks.n_features <= 2 else None)
    if labels is None:
        return cloud
    found = sample["labels"]
    return replace(cloud, labels=ids_of(found)) if are_ids(found) else cloud.by_class(found)


def _whole_numbers(block: Block) -> np.ndarray:
    labels = block.rows[:, 0]
    if not are_ids(labels) or (np.abs(labels) >= 2**31).any():
        raise InputError(_MAP_LABELS)
    return labels
