"""What comes before the first pass over a table: pinning its version, and finding features to drop."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dclust.data.table.table import Table
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks, RowKind
from dclust.engine.context import Observer, using
from dclust.engine.driver import drive
from dclust.engine.layout import Layout
from dclust.engine.merging import merge
from dclust.engine.passes import reduce
from dclust.errors import InputError, listed, warn, warnings_to

if TYPE_CHECKING:
    from dclust.data.table.reader import Census, Cut, Reader

# Where to look for a complete row, as shares of each dimension. Scenes have empty borders.
_PROBES = (0.5, 0.0, 0.25, 0.75, 0.999)
_PROBE_VALUES = 2**16
_SHOWN = 10
_BY_POSITION = (
    " If they correspond in order, as the dates of two years may, "
    'set match = "position" in [input] or dclust.open_table.'
)


def usable_table(table: Table) -> Table:
    """The table without the features that are missing in every row, which a warning names.

    Raises `InputError` if no row is left. It reads little once it has seen a row, and every feature.
    """
    if table.reader is None:
        return table
    if "usable" not in table.known:
        table.known["usable"] = _without_empty_features(table)
    usable = table.known["usable"] or table
    if usable is not table:
        names = listed(usable.dropped_features, _SHOWN)
        warn(f"Dropped the features that are missing in every row: {names}.")
    return usable


def table_for_model(
    table: Table, n_features: int, names: Any, dropped: Collection[str] = (), mask: np.ndarray | None = None
) -> Table:
    """The table with the features that a model was fitted on, matched by name if both have names.

    `dropped` are those that the fit left out, which the table may have or not. `mask` is the
    `feature_mask` of the fit's table.
    """
    found = table.feature_names
    if names is not None and found is None and n_features < table.blocks.n_features:
        found = table.names_or_numbers if table.reader and set(names) < set(table.names_or_numbers) else None
    if table.by_position:
        table = _by_position(table, n_features, len(dropped), mask)
    elif names is None or found is None:
        if table.blocks.n_features != n_features:
            raise InputError(f"The input has {table.shape[1]} features, but the model needs {n_features}.")
    elif tuple(names) != found:
        table = _by_name(table, names, dropped)
    is_known_usable = "usable" in table.known and table.known["usable"] is None
    if table.reader is not None and not is_known_usable:
        pin(table)
        if (census := _census_unless(_has_rows, table)) is not None:
            raise _no_complete_row(table, census)
    return table


def _by_position(table: Table, n_features: int, n_dropped: int, mask: np.ndarray | None) -> Table:
    if mask is None and n_dropped:
        raise InputError(
            'match = "position": the model does not say where its dropped features lay. Fit it again.'
        )
    shapes = table.feature_shape, (n_features,) if mask is None else mask.shape
    ours, theirs = ([size for size in shape if size > 1] for shape in shapes)
    # A flat list of features has no shape to disagree with.
    if prod(ours) != prod(theirs) or (ours != theirs and min(len(ours), len(theirs)) > 1):
        found, wanted = (" x ".join(f"{size:,}" for size in shape) for shape in shapes)
        raise InputError(
            f'match = "position" pairs the features one by one, but the input has {found} '
            f"({listed(table.feature_dims)}) and the model was fitted on {wanted}. Select as many, in order."
        )
    return table if mask is None or mask.all() else table.with_features(np.flatnonzero(mask))


def _by_name(table: Table, names: Sequence[str], dropped: Collection[str]) -> Table:
    found = table.names_or_numbers
    absent, unknown = sorted(set(names) - set(found)), sorted(set(found) - {*names, *dropped})
    if unknown and not absent:  # those that hold nothing here either are no other features
        with warnings_to(None):
            unknown = sorted(set(unknown) - set(usable_table(table).dropped_features))
    if absent or unknown:
        raise InputError(
            "The input's features are not those that the model was fitted on. "
            f"Absent: {absent[:_SHOWN] or 'none'}. Unknown to the model: {unknown[:_SHOWN] or 'none'}."
            + (_BY_POSITION if absent and unknown else "")
        )
    if len(set(found)) < len(found) or len(set(names)) < len(names):
        raise InputError("The input's features differ from the model's, and names that repeat cannot match.")
    place = {name: number for number, name in enumerate(found)}
    return table.with_features(np.array([place[name] for name in names]))


def pin(table: Table) -> None:
    """Record the digests of the chunks that an append would rewrite. See `dclust.data.chunks.versions`."""
    unpinned = [(a, a.versions) for a in table.stored_arrays if a.versions and not a.versions.digests]
    items = [
        (array, cell) for array, versions in unpinned for cell in versions.cells(versions.guarded(array))
    ]
    if not items:
        return
    layout = Layout((len(items),), (1,))
    blocks = Blocks.from_reader(partial(_digests, layout, items), layout, 1, np.dtype(np.float32))
    # Digests are no part of a fit, so they are neither shown as a pass nor kept in a checkpoint.
    with using(observer=Observer()):
        found = drive(reduce(blocks, _findings, include_empty=True))
    for (array, _), digests in zip(items, found, strict=True):
        assert array.versions is not None
        array.versions.digests |= digests


def _without_empty_features(table: Table) -> Table | None:
    """Return the table without its empty features, or None if it has none."""
    pin(table)
    if (census := _census_unless(_has_every_feature, table)) is None:
        return None
    empty = census.n_missing == census.n_rows
    if empty.all() or not empty.any():
        raise _no_complete_row(table, census)
    names = table.names_or_numbers
    usable = table.with_features(np.flatnonzero(~empty))
    usable = replace(usable, dropped_features=tuple(names[i] for i in np.flatnonzero(empty)))
    if census.n_missing[~empty].sum() >= census.n_rows and (census := _census_unless(_has_rows, usable)):
        raise _no_complete_row(usable, census)
    usable.known["usable"] = None
    return usable


def _has_rows(census: "Census") -> bool:
    return census.n_kept > 0


def _has_every_feature(census: "Census") -> bool:
    return census.n_kept > 0 and (census.n_missing < census.n_rows).all()


def _census_unless(is_enough: Callable[["Census"], bool], table: Table) -> "Census | None":
    """Return the census of all rows, or None if it is enough. A few probes usually show that it will be."""
    reader, seen = table.reader, None
    assert reader is not None
    if not reader.can_leave_rows_out:
        return None
    for cut in _probes(table):
        pieces = [np.asarray(source.array[cut]) for source in table.blocks.stages[0].inputs]
        if is_enough(seen := merge(seen, reader.census(cut, pieces))):
            return None
    counting = replace(table.blocks.stages[0], function=partial(_count, reader))
    census = drive(reduce(replace(table.blocks, stages=(counting,)), _findings, include_empty=True))
    return None if is_enough(census) else census


def _probes(table: Table) -> Iterator["Cut"]:
    """Yield the small regions in which to look first. Each lies within one block."""
    layout = table.blocks.layout
    cells = dict.fromkeys(tuple(int(share * size) for size in layout.grid) for share in _PROBES)
    lazy = any(source.is_lazy for source in table.blocks.stages[0].inputs)
    # Any part of a Dask array may depend on all of it, as an anomaly does on the mean.
    for cell in list(cells)[: 1 if lazy else None]:
        cut, rows = [], max(1, _PROBE_VALUES // table.blocks.n_features)
        for whole in reversed(layout.region(int(np.ravel_multi_index(cell, layout.grid)))):
            cut.append(slice(whole.start, min(whole.stop, whole.start + rows)))
            rows = max(1, rows // (cut[-1].stop - cut[-1].start))
        yield tuple(reversed(cut))


def _no_complete_row(table: Table, census: "Census") -> InputError:
    if not census.n_rows:
        return InputError("No complete row is left: where, or a missing weight, excludes every row.")
    limited = [field.name for field in table.reader.features if field.valid] if table.reader else []
    hint = f' The valid range of {listed(limited)} applies, unless valid_range = "ignore".' if limited else ""
    if table.blocks.kind is RowKind.WITH_GAPS:
        return InputError(f"No row is left to fill: every value is missing, or masked by where.{hint}")
    names, worst = table.names_or_numbers, np.argsort(-census.n_missing, kind="stable")[:5]
    shares = [f"{names[i]} ({census.n_missing[i] / census.n_rows:.0%})" for i in worst if census.n_missing[i]]
    return InputError(
        f"No complete row is left: each of the {census.n_rows:,} rows lacks a feature. Most often missing: "
        f"{', '.join(shares)}. Leave such features out with array or select, or fill their gaps first, "
        f'as with a fill step: incomplete_rows = "drop" would keep none.{hint}'
    )


def _carrying(layout: Layout, index: int, findings: Any) -> Block:
    return Block(layout, index, np.empty((0, 1), np.float32), columns={"findings": findings})


def _digests(layout: Layout, items: list[Any], index: int) -> Block:
    array, cell = items[index]
    return _carrying(layout, index, [array.versions.digests_of(array, cell)])


def _count(reader: "Reader", index: int, *pieces: np.ndarray) -> Block:
    return _carrying(reader.layout, index, reader.census(reader.layout.region(index), pieces))


def _findings(block: Block) -> Any:
    return block.columns["findings"]
