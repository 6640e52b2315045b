"""Gives fitted clusters their ids, and centres if they have none. Either takes a pass, which they share."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dclust.engine.driver import drive
from dclust.engine.passes import reduce, together
from dclust.service.fitting import Fitted
from dclust.service.labelling import with_input
from dclust.service.matching import Matching, assign_ids, match_clusters, overlap_of
from dclust.service.model import Model
from dclust.service.monitor import Monitor
from dclust.service.totals import means_of


def name_clusters(fitted: Fitted, previous: Model | None, monitor: Monitor) -> tuple[Fitted, Matching | None]:
    """Also how the clusters continue last night's, where there were any."""
    model, clusterer = fitted.model, fitted.model.clusterer
    if clusterer is None:
        return fitted, None
    n_clusters, dtype = clusterer.n_clusters_, fitted.prepared.dtype
    previous = previous if previous and previous.clusterer else None
    last_night = fitted.last_night

    blocks = fitted.prepared
    wanted: dict[str, Any] = {} if "distance" in clusterer.outputs(dtype) else {"means": means_of}
    if last_night:
        blocks = with_input(last_night.labelled_input(), fitted)
        wanted["overlap"] = overlap_of
    if wanted:
        monitor.begin("survey")
    blocks = clusterer.labelled(blocks, training=True)
    summaries = drive(
        together(reduce(blocks, partial(summarise, n_clusters)) for summarise in wanted.values())
    )
    found = dict(zip(wanted, summaries, strict=True))

    first_id = monitor.run.first_cluster_id
    ids, matching = np.arange(first_id, first_id + n_clusters, dtype=np.int32), None
    if previous:
        if last_night is None or found["overlap"].every is None:
            monitor.warn("The last run can label none of these rows, so all clusters get new ids.")
            matching = Matching(np.full(n_clusters, -1), 1.0)
        else:
            matching = match_clusters(found["overlap"], previous, last_night.order)
        ids = assign_ids(matching.earlier, previous.cluster_ids, first_id)
    means = found["means"].values if "means" in found else None
    return replace(fitted, model=replace(model, cluster_ids=ids, member_means=means)), matching
