"""Last night's model and tonight's rows: its view of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dclust.algorithms.centres.warm_start import EARLIER
from dclust.algorithms.preprocessing.affine import Affine
from dclust.data.table.origin import with_origin
from dclust.data.table.spec import plain
from dclust.engine.block import MISSING, NOISE, Block
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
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


def with_new_groups(previous: Model, model: Model) -> Model:
    """Return the previous model with tonight's means for the groups that are new, such as a new month.

    That holds only as far as both chains give their steps rows in the same units.
    """
    steps = list(previous.steps)
    if not np.array_equal(feature_places(previous, model), np.arange(model.n_features)):
        return previous
    for number, (old, new) in enumerate(zip(previous.transformers, model.transformers, strict=False)):
        if type(old) is not type(new) or plain(old.get_params()) != plain(new.get_params()):
            break
        steps[number] = old.knowing_groups_of(new)
        if isinstance(old, Affine) and old.needs_moments:  # each night has a scale, or axes, of its own
            break
    return replace(previous, steps=steps)


def can_prepare(previous: Model, raw: Blocks) -> bool:
    """Tell whether tonight's table has what the previous model's steps ask of it, such as their groups."""
    try:
        _prepared_as_before(raw, previous)
    except InputError:
        return False
    return True


def _prepared_as_before(raw: Blocks, previous: Model) -> Blocks:
    """Return only the stages of the old transforms. They leave out the rows of a group that they lack."""
    start = Blocks(raw.layout, previous.n_features, raw.dtype, stages=(), kind=raw.kind, origin=raw.origin)
    return previous.prepared(with_origin(start, is_strict=False))


def with_previous_rows(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Add the column `previous`: each row in the space that the old model clustered, or NaN."""
    blocks = _prepared_as_before(raw, previous)
    return raw.then(partial(_place_as_before, [stage.function for stage in blocks.stages], order))


def with_previous_labels(raw: Blocks, previous: Model, order: np.ndarray) -> Blocks:
    """Add the columns `previous`, the old model's labels, and `typical`, those of its typical rows."""
    assert previous.clusterer is not None
    blocks = previous.clusterer.labelled(_prepared_as_before(raw, previous))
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
