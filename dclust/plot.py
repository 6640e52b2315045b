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
    """The rows in each cluster, from labels or from a run's `cluster_sizes`."""
    if isinstance(labels, Mapping):
        ids, counts = np.array(list(map(int, labels)), int), list(labels.values())
    else:
        table = _contingency(labels, labels)
        ids, counts = table.clusters, table.cluster_sizes.tolist()
    return _on(ax, curves.bars, list(map(cluster_name, ids.tolist())), counts, "Rows", colours(ids_of(ids)))


def centres(X: Any, labels: Any, *, ax: Axes | None = None) -> Axes:
    """Each cluster's mean in the features that part the clusters best, shaded by how unusual it is."""
    blocks = labelled_blocks(X, labels)
    fits: list[Fit[Any]] = [_sampling(blocks), reduce(blocks, partial(dispersion_of, "labels"))]
    sample, found = drive(together(fits))
    places = codes_among(found.labels, sample["labels"])
    within = deviations_within(sample["rows"], places, found.means)
    names = _feature_names(X)
    portraits = Portraits(found.labels, found.sizes, found.means, within, names, [""] * len(names))
    return _on(ax, spatial.shaded, portraits.table())


def scatter(X: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Up to 5,000 rows: as they are if they have two features, and else on two principal components."""
    return _on(ax, spatial.scatter, _cloud(X, labels))


def ellipses(mixture: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """The scatter of `X`, with each Gaussian of a fitted mixture out to two standard deviations."""
    cloud = _cloud(X, _fitted(mixture, "covariances_").predict(X))
    ids = np.arange(len(mixture.weights_))
    return _on(_on(ax, spatial.scatter, cloud), spatial.ellipses, cloud, mixture, ids)


def label_map(labels: Any, *, ax: Axes | None = None) -> Axes:
    """Labels on a grid. An xarray array brings its coordinates. Of further dimensions it shows one slice."""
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
    """The share of the variance in the first components, and where a fitted `dclust.PCA` was cut."""
    return _on(ax, curves.explained_variance, _fitted(pca, "spectrum_"))


def loadings(pca: Any, names: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """The weight of the most important features in the first components."""
    components = _fitted(pca, "components_").components_
    names = getattr(pca, "feature_names_in_", None) if names is None else names
    if names is not None and len(names) != components.shape[1]:
        raise InputError(f"There are {len(names):,} names, but {components.shape[1]:,} features.")
    return _on(ax, spatial.shaded, loadings_table(components, names))


def k_curve(choice: "Choice", *, ax: Axes | None = None) -> Axes:
    """The curve from which `dclust.choose_k` chose."""
    return _on(ax, curves.k_curve, choice.table, choice.criterion, choice.best_k)


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The inertia of `KMeans`, or the likelihood of a mixture, at each iteration over all rows."""
    return _on(ax, curves.convergence, *curves.history_of(_fitted(model, "inertias_", "lower_bounds_")))


def silhouette(X: Any, labels: Any, metric: str = "euclidean", *, ax: Axes | None = None) -> Axes:
    """The sorted silhouettes in each of the largest clusters; beyond 10,000 rows, of a sample."""
    scoring = Scoring(("silhouette",), distance=check_distance(metric), sample_size=10_000)
    scores = drive(scoring.scores(labelled_blocks(X, labels)))
    if (found := scores.silhouette) is None:
        raise InputError(scores.undefined["silhouette"])
    return _on(ax, curves.silhouettes, found.profile, found.score)


def dendrogram(model: Any, names: Sequence[Any] | None = None, *, ax: Axes | None = None) -> Axes:
    """The tree of an `AgglomerativeClustering`. Up to 60 leaves are shown one by one, with their `names`."""
    tree = _fitted(model, "linkage_matrix_").linkage_matrix_
    if not len(tree):
        raise InputError("A dendrogram needs at least two rows.")
    if names is not None and len(names) != len(tree) + 1:
        raise InputError(f"There are {len(names):,} names, but the tree has {len(tree) + 1:,} leaves.")
    return _on(ax, spatial.dendrogram, tree, model.point_values_, None if names is None else list(names))


def u_matrix(som: Any, *, ax: Axes | None = None) -> Axes:
    """How far each unit of a `SelfOrganizingMap` is from its neighbours."""
    return _on(ax, spatial.u_matrix, _fitted(som, "u_matrix_"))


def contingency(labels_true: Any, labels_pred: Any, *, ax: Axes | None = None) -> Axes:
    """The rows in each pair of cluster and known label."""
    table = _contingency(labels_true, labels_pred)
    return _on(ax, spatial.shaded, Agreement.of(table, table.clusters).table())


def comparison(run: "Run", metric: str = "silhouette", *, ax: Axes | None = None) -> Axes:
    """One metric for each clusterer of a run with `[[compare]]`."""
    values = [row["metrics"].get(metric) for row in run.comparison]
    if all(value is None for value in values):
        raise InputError(f"The run {run.run_id} compared no clusterers by {metric!r}.")
    return _on(ax, curves.bars, [row["use"] for row in run.comparison], values, verdict.metric_title(metric))


def trend(runs: Sequence["Run"], *, ax: Axes | None = None) -> Axes:
    """Each cluster's share of the rows over the runs that `dclust.runs` gives."""
    if not (complete := [run for run in runs if run.is_complete and run.cluster_sizes]):
        raise InputError("None of these runs has clusters.")
    return _on(ax, curves.trend, complete)


def step_times(run: "Run", *, ax: Axes | None = None) -> Axes:
    """The seconds that each step of a run took."""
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
