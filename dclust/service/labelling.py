"""The last pass over the input. It writes the per-row arrays and collects every summary that is wanted."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from dclust.data.arrays import rows_output
from dclust.data.writing import ResultWriter
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.merging import Span, fold, push
from dclust.engine.passes import Fit, reduce
from dclust.engine.reducing import in_parts
from dclust.errors import InputError
from dclust.service.fitting import Fitted
from dclust.service.manifest import Entry, WriteOnce
from dclust.service.model import Model
from dclust.service.totals import INPUT

Collectors = Mapping[str, Callable[[Block], Any]]


def rival_column(number: int) -> str:
    return f"compare.{number}"


def with_labels(blocks: Blocks, fitted: Fitted) -> Blocks:
    """Prepared blocks with a column for each compared clusterer, and `labels`: positions, not yet ids."""
    for number, rival in enumerate(fitted.rivals):
        blocks = rival.labelled(blocks, training=True).then(partial(_copy_labels, rival_column(number)))
    clusterer = fitted.model.clusterer
    return blocks if clusterer is None else clusterer.labelled(blocks, fitted.training)


def with_input(raw: Blocks, fitted: Fitted) -> Blocks:
    """The prepared rows. Beside them is the column `INPUT`, unless they are the input itself."""
    if not fitted.model.transformers:
        return raw
    return fitted.model.prepared(raw.with_column(INPUT, rows_output(raw)), fitted.training)


def result_outputs(model: Model, blocks: Blocks, names: list[str]) -> dict[str, Output]:
    """The job's `arrays`, as functions of labelled blocks. Clusters come in order of id."""
    outputs = model.outputs(blocks.dtype) | {
        "labels": model.ids_output(),
        "distance": Output.of_column("distance", blocks.dtype),
        "embedding": rows_output(blocks),
        "silhouette": Output.of_column(
            "distance", blocks.dtype
        ),  # for its dtype: the values follow the metrics
    }
    if absent := [name for name in names if name not in outputs]:
        raise InputError(f"output.arrays: the fit found no cluster, so there are no {absent[0]}.")
    order = np.argsort(model.cluster_ids)
    for name, output in outputs.items():
        if output.width and name != "embedding" and (np.diff(order) < 0).any():
            outputs[name] = replace(output, function=partial(_reordered, output, order))
    return {name: outputs[name] for name in names}


class Written(NamedTuple):
    """What a pass has stored. It is counted apart from the collectors, so that each checks the other."""

    n_missing: int
    n_outside: int  # of the missing rows, those for which a step is not defined
    files: list[tuple[str, Entry]]
    losses: np.ndarray | None  # the sum of `Block.losses`


def write_and_collect(
    blocks: Blocks, writer: ResultWriter, outputs: Mapping[str, Output], collectors: Collectors
) -> Fit[dict[str, Any]]:
    """Store the outputs, and return each collector's summary, with a `Written` under the name "written".

    A collector gets each block that has rows, and gives a summary as any pass does.
    """
    visit = partial(_write, writer, outputs, list(collectors.values()))
    parts: list[tuple[Span, Any]] = []
    for span, part in in_parts(blocks).items():
        push(parts, span, (yield from reduce(part, visit, include_empty=True)))
    return dict(zip([*collectors, "written"], fold(parts), strict=True))


def _write(
    writer: ResultWriter,
    outputs: Mapping[str, Output],
    collectors: list[Callable[[Block], Any]],
    block: Block,
) -> tuple[Any, ...]:
    put = replace(cast("WriteOnce", writer.put), files={})
    for name, output in outputs.items():
        replace(writer, put=put).write(block, {name: output(block)})
    written = Written(
        prod(block.region_shape) - len(block), block.n_outside, list(put.files.items()), block.losses
    )
    return *(collect(block) if len(block) else None for collect in collectors), written


def _copy_labels(column: str, block: Block) -> Block:
    return block.with_column(column, block.columns["labels"])


def _reordered(output: Output, order: np.ndarray, block: Block) -> np.ndarray:
    return output(block).take(order, axis=1)
