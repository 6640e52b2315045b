"""What the last pass collects for the report, and the sketch that is made of it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from dclust.data.output.result_writer import NO_EXEMPLAR
from dclust.data.table.table import Table
from dclust.engine.block import MISSING, NOISE
from dclust.kernels.rows.norms import unit_rows
from dclust.metrics.contingency import contingency_of
from dclust.metrics.names import NEEDS_TRUTH
from dclust.report.cloud import Cloud
from dclust.report.estimates import estimates
from dclust.report.maps import MapPlan, rises
from dclust.report.sampling import sample_of, sample_size
from dclust.report.sketch import Sketch
from dclust.report.tables import Agreement, Portraits, deviations_within, largest
from dclust.report.wording import class_name
from dclust.service.cluster_totals import INPUT
from dclust.service.job.steps import use_of
from dclust.service.pipeline.stage import State
from dclust.service.store.model import Model

_FEW_ROWS = 100
_MOST_PICTURES, _PICTURE_SIDE = 16, 64


def report_collectors(state: State) -> dict[str, Any]:
    """Return the collectors that the stage that writes runs for the report, by name."""
    if not state.job.output.report:
        return {}
    table = state.table
    columns = ["rows", "labels", "distance", "truth", *state.rival_columns]
    columns += ["positions"] if table.shape[0] <= 100 * _FEW_ROWS else []
    collectors: dict[str, Any] = {
        "sample": partial(sample_of, sample_size(state.prepared.row_bytes), columns)
    }
    if state.model.clusterer is None:
        return collectors
    if state.model.transformers:
        collectors["inputs"] = partial(sample_of, sample_size(state.raw.row_bytes, 2**21), [INPUT, "labels"])
    if map_plan := MapPlan.over(table.grid):
        collectors["map"] = map_plan.tiles_of
    if table.has_truth and not any(name in NEEDS_TRUTH for name in state.job.evaluate.metrics or ()):
        collectors["contingency"] = partial(contingency_of, "truth", "labels")
    return collectors


def sketch_of(state: State) -> Sketch:
    table, model, collected = state.table, state.model, state.collected
    sample = collected["sample"].columns
    rows = unit_rows(sample["rows"], np.float64) if model.metric == "cosine" else sample["rows"]
    cloud = Cloud.of(rows, _axis_names(table, model, rows.shape[1]))
    if model.clusterer is None:
        return Sketch(cloud.by_class(_classes(table, sample["truth"])) if "truth" in sample else cloud)

    id_of = np.append(model.cluster_ids, np.array([MISSING, NOISE], np.int32))
    portraits, label_map = _portraits(state), None
    if map_plan := MapPlan.over(table.grid):
        label_map = map_plan.assembled(collected["map"], table.grid)
        label_map = replace(label_map, labels=id_of[label_map.labels])
    known = collected.get("contingency") or ("labels" in collected and collected["labels"].contingency)
    known = known and replace(known, classes=_classes(table, known.classes))
    silhouette = state.scores[0].silhouette if state.scores else None
    profile = silhouette.profile if silhouette else []
    is_pairwise = get_tags(model.steps[-1]).input_tags.pairwise
    n_clusters = int(np.count_nonzero(collected["totals"].sizes))
    return Sketch(
        cloud=replace(cloud, labels=id_of[sample["labels"]]),
        rival_labels=[sample[column] for column in state.rival_columns],
        row_names=_row_names(table, sample) if len(rows) == collected["n_rows"] <= _FEW_ROWS else [],
        portraits=portraits,
        pictures=_pictures(table, portraits) if portraits else {},
        exemplars=_exemplars(table, model, collected["exemplars"].positions)
        if "exemplars" in collected
        else {},
        label_map=label_map,
        agreement=Agreement.of(known, id_of[known.clusters]) if known else None,
        silhouettes=[each | {"label": int(id_of[each["label"]])} for each in profile],
        estimates={} if is_pairwise else estimates(sample, model.metric, n_clusters, silhouette is not None),
    )


def _axis_names(table: Table, model: Model, n_features: int) -> list[str] | None:
    """Return names for the scatter plot's axes, or None where the rows must be projected."""
    uses = [use_of(step) for step in model.transformers]
    last = next((use for use in reversed(uses) if use in ("pca", "tsne")), None)
    if n_features > 2 and last != "tsne":
        return None
    if last is not None:
        return [f"{'PC' if last == 'pca' else 't-SNE'} {number + 1}" for number in range(n_features)]
    return [f"{name}, after {uses[-1]}" if uses else name for name in table.names_or_numbers]


def _classes(table: Table, truth: np.ndarray) -> np.ndarray:
    """Return known labels by their names. The metrics read stored categories as codes."""
    field = table.reader and table.reader.columns["truth"]
    if not field or field.categories is None or not field.is_stored:
        return truth
    return np.array([*field.categories.tolist(), None, None], object)[truth]  # -2 is no class


def _row_names(table: Table, sample: dict[str, np.ndarray]) -> list[str]:
    if "positions" not in sample:
        return []
    names = _classes(table, sample["truth"]) if "truth" in sample else sample["positions"]
    names = table.grid.ids_at(sample["positions"]) if table.grid.ids else names
    return list(map(class_name, names[np.argsort(sample["positions"])].tolist()))


def _portraits(state: State) -> Portraits | None:
    table, totals = state.table, state.collected["totals"]
    centres = totals.inputs.values
    present = np.isfinite(centres).all(axis=1)
    if not present.any():
        return None
    sample = state.collected.get("inputs", state.collected["sample"]).columns
    within = deviations_within(sample.get(INPUT, sample.get("rows")), sample["labels"], centres)
    ids, names = state.model.cluster_ids, list(table.names_or_numbers)
    return Portraits(ids[present], totals.sizes[present], centres[present], within, names, _units(table))


def _units(table: Table) -> list[str]:
    if (reader := table.reader) is None:
        return [""] * table.shape[1]
    # By the CF conventions, "1" is no unit.
    stated = [str(field.attrs.get("units", "1")) for field in reader.features]
    units = np.repeat(["" if unit == "1" else unit[:40] for unit in stated], reader.widths)
    return (units if reader.kept is None else units[reader.kept]).tolist()


def _pictures(table: Table, portraits: Portraits) -> dict[int, np.ndarray]:
    if len(table.feature_shape) != 2 or min(table.feature_shape) < 4:
        return {}
    shown, step = largest(portraits.sizes, _MOST_PICTURES), -(-max(table.feature_shape) // _PICTURE_SIDE)
    pictures = table.on_feature_grid(portraits.centres[shown])[:, ::step, ::step]
    if rises(table.grid, table.feature_dims[0]):
        pictures = pictures[:, ::-1]
    return dict(zip(portraits.ids[shown].tolist(), pictures, strict=True))


def _exemplars(table: Table, model: Model, positions: np.ndarray) -> dict[int, list[str]]:
    """Name the few rows nearest to each centre, by id or else by position."""
    grid, positions = table.grid, positions[:, :3]
    if grid.ids:
        names = grid.ids_at(np.maximum(positions, 0)).tolist()
    else:
        places = np.stack(np.unravel_index(np.maximum(positions, 0), table.row_shape), axis=-1).tolist()
        names = [[f"row {at[0]}" if len(at) == 1 else tuple(at) for at in row] for row in places]
    counts = (positions != NO_EXEMPLAR).sum(axis=1)
    return {
        int(at): list(map(str, row[:n])) for at, row, n in zip(model.cluster_ids, names, counts, strict=True)
    }
