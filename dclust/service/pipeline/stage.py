"""A stage of a job, and the state that each stage hands to the next."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dclust.algorithms.base import Cost
from dclust.data.output.result_writer import ResultWriter
from dclust.data.table.from_arrays import rows_output
from dclust.data.table.table import Table
from dclust.engine.block import Output
from dclust.engine.blocks import Blocks, RowKind
from dclust.metrics.scoring import Scores, Scoring
from dclust.service.cluster_totals import INPUT
from dclust.service.job.schema import Job
from dclust.service.monitor.monitor import Monitor
from dclust.service.nightly.id_matching import Matching
from dclust.service.nightly.last_night import LastNight
from dclust.service.store.model import Model


@dataclass(eq=False)
class State:
    """What a run has worked out so far. The fields are grouped by the stage that sets them."""

    job: Job
    table: Table
    monitor: Monitor
    # read
    raw: Blocks = field(init=False)  # the input, kept as far as it fits
    prepared: Blocks = field(init=False)  # the input after the transforms so far
    model: Model = field(init=False)
    # carry over
    previous: Model | None = None
    last_night: LastNight | None = None
    warm_start: Any = None
    # fit
    awaits_closing: bool = False  # whether the clusterer has left its closing pass to the stage that writes
    rivals: list[Any] = field(default_factory=list)  # the compared clusterers
    rival_steps: list[dict[str, Any]] = field(default_factory=list)  # and their entries in run.json
    # survey
    matching: Matching | None = None
    # write
    writer: ResultWriter = field(init=False)
    collected: dict[str, Any] = field(
        default_factory=dict
    )  # the pass's summaries, by their collectors' names
    # metrics
    scores: list[Scores] = field(default_factory=list)  # of the last step, and then of each rival

    @property
    def is_training(self) -> bool:
        """Whether the model is fitted on these rows, and is not a saved one."""
        return self.job.model is None

    @property
    def rival_columns(self) -> list[str]:
        return [f"compare.{number}" for number in range(len(self.rivals))]

    @property
    def scorings(self) -> list[Scoring]:
        """How the job's metrics score the last step and each rival."""
        names = tuple(self.job.evaluate.metrics or ())
        columns = ["labels", *self.rival_columns] if names else []
        return [Scoring(names, column, self.model.metric, self.job.seed) for column in columns]

    def prepared_with_input(self, raw: Blocks) -> Blocks:
        """Return the prepared rows. Beside them is the column `INPUT`, unless they are the input itself."""
        if not self.model.transformers:
            return raw
        # The column has no gaps, so it is taken after the step that fills them.
        steps, n_filling = self.model.steps, 1 if raw.kind is RowKind.WITH_GAPS else 0
        filling, others = (replace(self.model, steps=part) for part in (steps[:n_filling], steps[n_filling:]))
        whole = filling.prepared(raw, self.is_training)
        return others.prepared(whole.with_column(INPUT, rows_output(whole)), self.is_training)

    def labelled(self, blocks: Blocks) -> Blocks:
        """Add a column for each rival to prepared blocks, and `labels`: positions, and not yet ids."""
        labels = Output.of_column("labels", np.int32)
        for column, rival in zip(self.rival_columns, self.rivals, strict=True):
            blocks = rival.labelled(blocks, training=True).with_column(column, labels)
        clusterer = self.model.clusterer
        return blocks if clusterer is None else clusterer.labelled(blocks, self.is_training)


@dataclass(frozen=True)
class Stage:
    """One part of a job: what it does, and what that takes at most."""

    name: str
    run: Callable[[State], None]
    cost: Cost = field(default_factory=lambda: Cost(passes=0))
    reads_input: bool = False  # and not the prepared rows
    # Where a share of the variance leaves the width of its rows open: the cost if they are narrowest.
    narrowest_cost: Cost | None = None

    @property
    def title(self) -> str:
        return self.name.removeprefix("fit ")

    @property
    def least_cost(self) -> Cost:
        return self.narrowest_cost or self.cost
