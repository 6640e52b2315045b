"""The stage that finishes the metrics, for which the stage that writes has collected the first summaries."""

import numpy as np

from dclust.algorithms.base import Cost
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import together
from dclust.metrics.scoring import Scoring
from dclust.service.job.schema import Job
from dclust.service.pipeline.stage import Stage, State
from dclust.service.pipeline.writing import metrics_reserve, write_and_collect


def metrics_stage(job: Job, prepared: Blocks, n_clusters: int) -> Stage:
    passes = Scoring(tuple(job.evaluate.metrics or ())).further_passes(
        prepared.layout.n_rows, prepared.n_features
    )
    passes += 1 if "silhouette" in (job.output.arrays or ()) else 0
    reserve = metrics_reserve(job, prepared, n_clusters)
    return Stage(
        "metrics", _score, Cost(passes, 0, reserve.driver_bytes, reserve.whole_bytes if passes else 0)
    )


def _score(state: State) -> None:
    blocks, scorings = state.labelled(state.prepared), state.scorings
    if scorings[0].further_passes(state.collected["n_rows"], blocks.n_features) > 1:
        blocks = keep(blocks)
    state.scores = drive(
        together(scoring.scores(blocks, state.collected[scoring.column]) for scoring in scorings)
    )
    if "silhouette" in (state.job.output.arrays or ()):
        silhouette = state.scores[0].silhouette
        output = silhouette.per_row if silhouette else Output(_undefined, blocks.dtype)
        write_and_collect(state, blocks, {"silhouette": output}, {})


def _undefined(block: Block) -> np.ndarray:
    return np.full(len(block), np.nan)
