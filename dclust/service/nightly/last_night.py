"""What last night's run offers tonight's fit: its clusters, found among tonight's rows."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dclust.algorithms.centres.assignment import Metric, in_metric
from dclust.algorithms.centres.base import CentreModel
from dclust.algorithms.centres.warm_start import EARLIER, EarlierCentres
from dclust.data.table.from_arrays import rows_output
from dclust.data.table.table import Table
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.mapping import map_rows
from dclust.engine.passes import Fit, reduce
from dclust.engine.sampling import draw_sample, largest_sample
from dclust.kernels.rows.norms import unit_rows
from dclust.service.cluster_totals import Means
from dclust.service.nightly.previous_model import (
    can_prepare,
    feature_order,
    profile_of,
    with_new_groups,
    with_previous_labels,
    with_previous_rows,
)
from dclust.service.nightly.shared_rows import StoredLabels
from dclust.service.store.model import Model

_PAIRED_ROWS = 1024
# Of the variance. With more left over, tonight's space is no linear image of last night's.
_MOST_UNEXPLAINED = 0.01


@dataclass(eq=False)
class LastNight:
    """An `Earlier` for a nightly job. Where the last model cannot label the rows, its stored labels do."""

    model: Model
    transforms: Model  # tonight's
    metric: Metric  # tonight's
    raw: Blocks
    order: np.ndarray | None  # of the last model's features among tonight's, if it can label the rows
    stored: StoredLabels | None
    _centres: EarlierCentres | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        model: Model,
        run_location: str | None,
        transforms: Model,
        metric: Metric,
        table: Table,
        raw: Blocks,
    ) -> Self | None:
        """Return None if neither the model nor its run's result can label any of the rows."""
        model = with_new_groups(model, transforms)
        can_label = "labels" in model.outputs(raw.dtype) and can_prepare(model, raw)
        order = feature_order(model, transforms) if can_label else None
        stored = (
            StoredLabels.find(run_location, model.cluster_ids, table)
            if run_location and order is None
            else None
        )
        return (
            None if order is None and stored is None else cls(model, transforms, metric, raw, order, stored)
        )

    @property
    def clusterer(self) -> Any:
        return self.model.clusterer

    def labelled_input(self) -> Blocks:
        """Return the input with the columns that `with_previous_labels` adds."""
        if self.order is not None:
            return with_previous_labels(self.raw, self.model, self.order)
        assert self.stored is not None
        return self.raw.then(partial(_label_as_stored, self.stored))

    def placed(self) -> Blocks:
        """Return the prepared rows and their last places. A stored label stands for its cluster's centre."""
        if self.order is not None:
            blocks = with_previous_rows(self.raw, self.model, self.order)
        else:
            centres = self.model.prepared_points(profile_of(self.model).centres)
            blocks = self.labelled_input().then(partial(_place_at_centres, centres))
        return self.transforms.prepared(blocks, training=True)

    def centres(self) -> Fit[EarlierCentres]:
        """Find last night's own centres in tonight's space, or failing that the means of their members."""
        if self._centres is None:
            self._centres = (yield from self._own_centres()) or (yield from self._member_means())
        return self._centres

    def _own_centres(self) -> Fit[EarlierCentres | None]:
        """Map the centres as the rows are mapped. Their members' means would be one of Lloyd's steps away."""
        order, raw, sizes = self.order, self.raw, profile_of(self.model).sizes
        is_alike = isinstance(self.clusterer, CentreModel) and self.model.metric == self.metric
        if not is_alike or order is None or len(order) < raw.n_features:
            return None
        if not all(
            step.maps_rows_alike for step in [*self.model.transformers, *self.transforms.transformers]
        ):
            return None
        points = self.clusterer.cluster_centers_.astype(np.float64)
        if not (self.model.transformers or self.transforms.transformers):
            return EarlierCentres(points[:, np.argsort(order)], sizes)
        # As many rows may be missing as were last night.
        size = min(largest_sample(raw), _PAIRED_ROWS * max(1, raw.layout.n_rows // int(sizes.sum())))
        rows = (yield from draw_sample(raw, size, seed=0, enough=0))[0].thinned(_PAIRED_ROWS).rows
        if len(rows) < 2:
            return None
        old, new = self._in_space(self.model, rows[:, order]), self._in_space(self.transforms, rows)
        both = np.isfinite(old[:, 0] + new[:, 0])
        mapped = _mapped_alike(points, old[both], new[both]) if both.sum() > 1 else None
        return None if mapped is None else self._found(mapped, sizes)

    def _in_space(self, model: Model, rows: np.ndarray) -> np.ndarray:
        sample = replace(Blocks.of(np.ascontiguousarray(rows, np.float64)), kind=self.raw.kind)
        blocks = in_metric(model.prepared(sample), self.metric)
        return map_rows(blocks, rows_output(blocks))

    def _member_means(self) -> Fit[EarlierCentres]:
        blocks = in_metric(self.transforms.prepared(self.labelled_input(), training=True), self.metric)
        means = yield from reduce(blocks, partial(_means_by_earlier, len(self.model.cluster_ids)))
        present = np.isfinite(means.values).all(axis=1)
        return self._found(means.values[present], profile_of(self.model).sizes[present])

    def _found(self, points: np.ndarray, sizes: np.ndarray) -> EarlierCentres:
        return EarlierCentres(unit_rows(points) if self.metric == "cosine" else points, sizes)


def _mapped_alike(points: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """Return the points under the affine map that takes the old rows to the new, if there is one."""
    old_mean, new_mean = old.mean(axis=0), new.mean(axis=0)
    points, old, new = points - old_mean, old - old_mean, new - new_mean
    # In directions that few rows of many features do not span, the points stay as they are.
    kept_points, kept_rows = (points, old) if old.shape == new.shape else (0, 0)
    scale = np.where((deviations := old.std(axis=0)) > 0, deviations, 1)
    left, lengths, right = np.linalg.svd(old / scale, full_matrices=False)
    real = lengths > 1e-6 * lengths[0]
    change = new - kept_rows
    explained = left[:, real].T @ change
    if np.square(change).sum() - np.square(explained).sum() > _MOST_UNEXPLAINED * np.square(new).sum():
        return None
    return new_mean + kept_points + (points / scale @ right[real].T / lengths[real]) @ explained


def _label_as_stored(stored: StoredLabels, block: Block) -> Block:
    labels = stored(block)
    return block.with_column(EARLIER, labels).with_column("typical", labels)


def _place_at_centres(centres: np.ndarray, block: Block) -> Block:
    labels = block.columns[EARLIER]
    return block.with_column(EARLIER, np.where(labels[:, None] >= 0, centres[np.maximum(labels, 0)], np.nan))


def _means_by_earlier(n_clusters: int, block: Block) -> Means:
    return Means.of(block.rows, block.weights, np.maximum(block.columns[EARLIER], -1), n_clusters)
