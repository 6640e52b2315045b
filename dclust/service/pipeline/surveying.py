"""The stage that gives clusters last night's ids, and centres if they have none. Both share one pass."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dclust.algorithms.base import Cost
from dclust.engine.driver import drive
from dclust.engine.passes import reduce, together
from dclust.service.cluster_totals import means_of
from dclust.service.nightly.id_matching import Matching, assign_ids, match_clusters, overlap_of
from dclust.service.pipeline.stage import Stage, State


def survey_stage(totals_bytes: int, continues: bool) -> Stage:
    return Stage("survey", _survey, Cost(1, totals_bytes), reads_input=continues)


def _survey(state: State) -> None:
    clusterer, last_night, blocks = state.model.steps[-1], state.last_night, state.prepared
    wanted: dict[str, Any] = {} if "distance" in clusterer.arrays else {"means": means_of}
    if last_night:
        blocks = state.prepared_with_input(last_night.labelled_input())
        wanted["overlap"] = overlap_of
    blocks = clusterer.labelled(blocks, training=True)
    passes = (reduce(blocks, partial(summarise, clusterer.n_clusters_)) for summarise in wanted.values())
    found = dict(zip(wanted, drive(together(passes)), strict=True))

    if "means" in found:
        state.model = replace(state.model, member_means=found["means"].values)
    if state.previous is None:
        return
    if last_night is None or found["overlap"].every is None:
        state.monitor.warn("The last run can label none of these rows, so all clusters get new ids.")
        state.matching = Matching(np.full(clusterer.n_clusters_, -1), 1.0)
    else:
        state.matching = match_clusters(found["overlap"], state.previous, last_night.order)
    ids = assign_ids(state.matching.earlier, state.previous.cluster_ids, state.monitor.run.first_cluster_id)
    state.model = replace(state.model, cluster_ids=ids)
