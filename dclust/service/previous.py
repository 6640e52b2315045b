"""Last night's model and tonight's rows: the start that it gives, and its view of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from dclust.engine.block import MISSING, NOISE, Block
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.service.model import Model, Profile
from dclust.service.monitor import Monitor
from dclust.service.steps import ChoosingStep, PlannedStep

# By Cantelli's inequality, at least 90% of a cluster's own rows are typical of it.
_TYPICAL_DEVIATIONS = 3


def feature_order(previous: Model, model: Model) -> np.ndarray | None:
    """Where the previous model's features are among tonight's, or None if some are not."""
    if previous.feature_names is None or model.feature_names is None:
        if previous.n_features == model.n_features:
            return np.arange(model.n_features)
    elif previous.feature_names == model.feature_names:
        return np.arange(model.n_features)
    place = {name: number for number, name in enumerate(_names(model))}
    found = [place.get(name) for name in _names(previous)]
    return None if None in found else np.array(found)


def profile_of(model: Model) -> Profile:
    assert model.profile is not None  # every finished model that clusters has one
    return model.profile


def _names(model: Model) -> Sequence[str]:
    return model.feature_names or [f"x{number}" for number in range(model.n_features)]


def start_of(step: PlannedStep, transforms: Model, previous: Model, raw: Blocks, monitor: Monitor) -> Any:
    """An unfitted copy of the step's clusterer, which starts from the previous one where it can."""
    clusterer, order = clone(step.estimator), feature_order(previous, transforms)
    if order is None or previous.profile is None or isinstance(step, ChoosingStep):
        return clusterer
    if step.carries_over and clusterer.can_continue(previous.clusterer):
        monitor.begin("carry over")
        blocks = transforms.prepared(_with_previous_rows(raw, previous, order), training=True)
        return drive(clusterer.continuing(previous.clusterer, blocks, "previous"))
    if hasattr(clusterer, "starting_from") and len(order) == transforms.n_features:
        centres = transforms.prepared_points(previous.profile.centres[:, np.argsort(order)])
        if (placed := np.isfinite(centres).all(axis=1)).any():
            return clusterer.starting_from(centres[placed], previous.profile.sizes[placed])
    return clusterer


def _with_previous_rows(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the column `previous`: each row in the space that the old model clustered, or NaN."""
    blocks = previous.prepared(Blocks(raw.layout, len(order), raw.dtype, stages=()))
    return raw.then(partial(_place_as_before, [stage.function for stage in blocks.stages], order))


def with_previous_labels(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the columns `previous`, the old model's labels, and `typical`, those of its typical rows."""
    assert previous.clusterer is not None
    start = Blocks(raw.layout, len(order), raw.dtype, stages=())
    blocks = previous.clusterer.labelled(previous.prepared(start))
    blocks = blocks.with_column("distance", previous.outputs(blocks.dtype)["distance"])
    profile = profile_of(previous)
    radii = (profile.mean_distances + _TYPICAL_DEVIATIONS * profile.distance_deviations) * (1 + 1e-5)
    functions = [stage.function for stage in blocks.stages]
    return raw.then(partial(_label_as_before, functions, order, np.append(radii, 0)))


def _as_before(functions: list[Callable[[Block], Block]], order: np.ndarray, block: Block) -> Block:
    block = block.with_rows(block.rows.take(order, axis=1))
    for function in functions:
        block = function(block)
    return block


def _place_as_before(functions: list[Callable[[Block], Block]], order: np.ndarray, block: Block) -> Block:
    before = _as_before(functions, order, block)
    return block.with_column("previous", block.compact(before.expand(before.rows, np.nan)))


def _label_as_before(
    functions: list[Callable[[Block], Block]], order: np.ndarray, radii: np.ndarray, block: Block
) -> Block:
    before = _as_before(functions, order, block)
    labels = before.columns["labels"]
    typical = np.where(before.columns["distance"] <= radii[labels], labels, NOISE)
    for name, values in (("previous", labels), ("typical", typical)):
        block = block.with_column(name, block.compact(before.expand(values, MISSING)))
    return block
