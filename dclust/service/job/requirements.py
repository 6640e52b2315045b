"""`[evaluate]`: which metrics a job gets, and whether a run meets `require`."""

from typing import Any

from dclust.data.key_errors import unknown
from dclust.errors import InputError
from dclust.metrics.names import METRICS, NEEDS_TRUTH
from dclust.service.job.schema import Job
from dclust.service.store.record import Run

_ROW_COUNTS = ("n_rows", "n_missing_rows", "n_valid_rows", "n_features")
_CLUSTER_COUNTS = ("n_clusters", "n_noise_rows", "cluster_sizes")
_DRIFT = ("changed_share", "new_clusters", "retired_clusters", "max_centre_shift", "max_size_change")
_WITH_TRUTH = ["adjusted_rand", "adjusted_mutual_info"]
_FOR_COMPARING = ["silhouette", "calinski_harabasz", "davies_bouldin"]


def metric_names(job: Job, has_truth: bool, clusters: bool) -> list[str]:
    """Return the job's metrics: those asked for, or the defaults, and those that `require` tests."""
    names = job.evaluate.metrics
    if names is None and clusters:
        names = [*(_WITH_TRUTH if has_truth else ()), *(_FOR_COMPARING if job.compare else ())]
    names = list(dict.fromkeys([*(names or ()), *(name for name in job.evaluate.require if name in METRICS)]))
    for name in names:
        if name not in METRICS:
            raise InputError(f"evaluate.metrics: {unknown('metric', name, METRICS)}")
        if not clusters:
            raise InputError(f"evaluate: {name} scores clusters, but the last step does not cluster.")
        if name in NEEDS_TRUTH and not has_truth:
            raise InputError(f"evaluate: {name} needs known labels; name their array with truth in [input].")
    return names


def check_requirements(job: Job, clusters: bool) -> None:
    needs = {
        **dict.fromkeys([*METRICS, *_ROW_COUNTS], (True, "")),
        **dict.fromkeys(_CLUSTER_COUNTS, (clusters, "a step that clusters")),
        **dict.fromkeys(
            _DRIFT, (bool(job.nightly and job.step and clusters), "[nightly] and a step that clusters")
        ),
        "n_new_rows": (job.nightly is not None, "[nightly]"),
        "outlier_share": (job.model is not None and clusters, "a saved model that clusters"),
    }
    for name in job.evaluate.require:
        if name not in needs:
            raise InputError(f"evaluate.require: {unknown('metric or count', name, needs)}")
        if not needs[name][0]:
            raise InputError(f"evaluate.require: {name} exists only in a job with {needs[name][1]}.")


def unmet_requirements(job: Job, run: Run) -> list[str]:
    unmet = []
    for name, bounds in job.evaluate.require.items():
        # Whoever forces a run knows that the input may be as it was.
        values = [] if name == "n_new_rows" and run.forced else _values(name, run)
        if None in values:
            unmet.append(f"{name} is undefined for this run")
            continue
        if values and bounds.min is not None and not min(values) >= bounds.min:
            unmet.append(f"{name} is {min(values):,.10g}, below the required {bounds.min:,.10g}")
        if values and bounds.max is not None and not max(values) <= bounds.max:
            unmet.append(f"{name} is {max(values):,.10g}, above the allowed {bounds.max:,.10g}")
    return unmet


def _values(name: str, run: Run) -> list[Any]:
    if name in METRICS:
        return [run.metrics.get(name)]
    if name == "cluster_sizes":
        return list(run.cluster_sizes.values()) or [0]
    if name not in _DRIFT:
        return [getattr(run, name)]
    if run.drift is None:  # on the first night nothing can have drifted
        return []
    return [len(value) if isinstance(value := run.drift[name], list) else value]
