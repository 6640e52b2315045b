"""Last night's model and tonight's rows: its view of them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dclust.algorithms.centres.warm_start import EARLIER
from dclust.engine.block import MISSING, NOISE, Block
from dclust.engine.blocks import Blocks
from dclust.service.store.model import Model, Profile

# By Cantelli's inequality, at least 90% of a cluster's own rows are typical of it.
_TYPICAL_DEVIATIONS = 3


def feature_places(previous: Model, model: Model) -> np.ndarray:
    """Return where each of the previous model's features is among tonight's, or -1 if it is not."""
    if previous.feature_names is None or model.feature_names is None:
        if previous.n_features == model.n_features:
            return np.arange(model.n_features)
    elif previous.feature_names == model.feature_names:
        return np.arange(model.n_features)
    place = {name: number for number, name in enumerate(_names(model))}
    return np.array([place.get(name, -1) for name in _names(previous)])


def feature_order(previous: Model, model: Model) -> np.ndarray | None:
    """Return where the previous model's features are among tonight's, or None if some are not."""
    places = feature_places(previous, model)
    return places if places.min() >= 0 else None


def profile_of(model: Model) -> Profile:
    assert model.profile is not None  # every finished model that clusters has one
    return model.profile


def _names(model: Model) -> Sequence[str]:
    return model.feature_names or [f"x{number}" for number in range(model.n_features)]


def with_previous_rows(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the column `previous`: each row in the space that the old model clustered, or NaN."""
    blocks = previous.prepared(Blocks(raw.layout, len(order), raw.dtype, stages=(), kind=raw.kind))
    return raw.then(partial(_place_as_before, [stage.function for stage in blocks.stages], order))


def with_previous_labels(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Adds the columns `previous`, the old model's labels, and `typical`, those of its typical rows."""
    assert previous.clusterer is not None
    start = Blocks(raw.layout, len(order), raw.dtype, stages=(), kind=raw.kind)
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
    return block.with_column(EARLIER, block.compact(before.expand(before.rows, np.nan)))


def _label_as_before(
    functions: list[Callable[[Block], Block]], order: np.ndarray, radii: np.ndarray, block: Block
) -> Block:
    before = _as_before(functions, order, block)
    labels = before.columns["labels"]
    typical = np.where(before.columns["distance"] <= radii[labels], labels, NOISE)
    for name, values in ((EARLIER, labels), ("typical", typical)):
        block = block.with_column(name, block.compact(before.expand(values, MISSING)))
    return block
