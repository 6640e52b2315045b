"""The last stage: completes the result, stores the model, fills in the record and checks its totals."""

from dataclasses import replace
from typing import Any

import numpy as np

from dclust.data.storage.retries import retrying
from dclust.errors import DamagedRunError
from dclust.metrics.scoring import Scores
from dclust.service.cluster_totals import Totals
from dclust.service.nightly.drift import drift
from dclust.service.nightly.new_rows import count_new_rows
from dclust.service.pipeline.stage import Stage, State
from dclust.service.store.manifest import compare, in_words, result_files
from dclust.service.store.run_store import LOG, MODEL, RESULT

# One row in a hundred is beyond the limit in the training data itself.
_SUSPICIOUS_SHARE = 0.1


def save_stage() -> Stage:
    return Stage("save", _save)


def _save(state: State) -> None:
    monitor, run, collected = state.monitor, state.monitor.run, state.collected
    per_cluster = []
    if (totals := collected.get("totals")) is not None:
        exemplars = [collected["exemplars"].positions] if "exemplars" in collected else []
        order = np.argsort(state.model.cluster_ids)
        per_cluster = [values[order] for values in (totals.sizes, totals.inputs.values, *exemplars)]
        if state.is_training:
            state.model = replace(state.model, profile=totals.profile())
    retrying(state.writer.finish, state.table, *per_cluster)
    state.model.save(monitor.attempt.write_once(MODEL))
    retrying(state.table.check_unchanged)

    describe(state)
    _check_totals(state)
    if state.previous is not None and state.matching is not None:
        run.drift = drift(state.model, state.previous, state.matching)
    if state.job.nightly:
        run.n_new_rows = retrying(count_new_rows, run, monitor.previous_run(), state.table.row_dims)


def describe(state: State) -> None:
    """Enter the counts and the scores in the record, and warn of what they show."""
    monitor, run, model, collected = state.monitor, state.monitor.run, state.model, state.collected
    run.n_rows, run.n_features = state.table.shape
    run.n_valid_rows, run.n_missing_rows = collected["n_rows"], collected["written"].n_missing
    if n_outside := collected["written"].n_outside:
        monitor.warn(
            f"{n_outside:,} rows have a value with no logarithm, and count as missing. "
            "Raise the offset of the log step to keep them."
        )
    if model.clusterer is None:
        return
    totals: Totals = collected["totals"]
    sizes = sorted(zip(model.cluster_ids.tolist(), totals.sizes.tolist(), strict=True))
    run.cluster_sizes = {str(cluster): size for cluster, size in sizes if size}
    run.n_clusters, run.n_noise_rows = len(run.cluster_sizes), totals.n_noise
    run.next_cluster_id = max(run.next_cluster_id, int(model.cluster_ids.max(initial=-1)) + 1)
    if "n_outliers" in collected and model.profile is not None:
        run.outlier_share = share = collected["n_outliers"] / collected["n_rows"]
        if share > _SUSPICIOUS_SHARE + model.profile.noise_share:
            monitor.warn(
                f"{share:.1%} of the rows are farther from their centre than 99% of the training rows were. "
                "The input may be in other units, or unlike what the model was fitted on."
            )
    _describe_scores(state)


def _check_totals(state: State) -> None:
    """Refuse to complete a run whose counts disagree, or whose stored files are not those that it wrote."""
    run, attempt, collected = state.monitor.run, state.monitor.attempt, state.collected
    n_valid, n_in_clusters = run.n_valid_rows or 0, sum(run.cluster_sizes.values())
    counts = {"rows": (n_valid + (run.n_missing_rows or 0), run.n_rows)}
    if "totals" in collected:
        counts["labels"] = n_in_clusters + (run.n_noise_rows or 0), n_valid
        counts["distances"] = int(collected["totals"].histogram.counts.sum()), n_in_clusters
    # The log is left out, since the monitor's thread may rewrite it at any moment.
    files = {name: entry for name, entry in attempt.files.copy().items() if name != LOG}
    stored = [name for name in files if name.startswith(RESULT)]
    counts["files of the result"] = len(stored), len(result_files(attempt.folder))
    for name, (found, expected) in counts.items():
        if found != expected:
            raise DamagedRunError(
                f"The run counted {found:,} {name}, where there must be {expected:,}, and so was not "
                "published. Run the job again, and it starts afresh."
            )
    # What earlier attempts wrote has lain there for some time, so it is read back.
    if damage := compare(attempt.folder, files, read_all=bool(run.interruptions)):
        raise DamagedRunError(
            f"In {run.path}, {in_words(damage)}. Every worker must write to the same storage, and nothing "
            "else may change a run's folder."
        )


def _describe_scores(state: State) -> None:
    monitor, run = state.monitor, state.monitor.run
    steps = [run.steps[-1], *state.rival_steps]
    rows: list[dict[str, Any]] = []
    for step, scores in zip(steps, state.scores or [Scores({}, {})] * len(steps), strict=True):
        for name, reason in scores.undefined.items():
            monitor.warn(f"{step['use']} has no {name}: {reason}")
        details = {}
        if (found := scores.silhouette) is not None:
            details["silhouette"] = {"sample_size": found.sample_size, "standard_error": found.standard_error}
        metrics = {name: float(value) for name, value in scores.values.items()}
        rows.append(
            {key: step[key] for key in step if key != "seconds"}
            | {"metrics": metrics, "metric_details": details}
        )
    run.metrics, run.metric_details = rows[0]["metrics"], rows[0]["metric_details"]
    run.comparison = rows if state.rivals else []
