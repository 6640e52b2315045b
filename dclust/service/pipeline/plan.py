"""From a job to its stages, checked against its input as far as metadata allows. No chunk is read."""

import os
from dataclasses import dataclass
from pathlib import PurePosixPath

from sklearn.utils import get_tags

from dclust.algorithms.base import Clusterer, Estimator
from dclust.data.storage.locations import check_writable, is_url
from dclust.data.storage.objects import MARKERS
from dclust.data.storage.retries import retrying
from dclust.data.table.opening import table_from_spec
from dclust.data.table.table import Table
from dclust.errors import InputError
from dclust.metrics.names import NEEDS_TRUTH
from dclust.service.job.requirements import check_requirements, metric_names
from dclust.service.job.schema import Job
from dclust.service.job.steps import PlannedStep, plan_steps, use_of
from dclust.service.pipeline.budget import Budget, budget_of
from dclust.service.pipeline.fitting import fit_stages
from dclust.service.pipeline.reading import read_stage
from dclust.service.pipeline.saving import save_stage
from dclust.service.pipeline.scoring import metrics_stage
from dclust.service.pipeline.stage import Stage
from dclust.service.pipeline.surveying import survey_stage
from dclust.service.pipeline.writing import totals_bytes, write_stage
from dclust.service.store.history import is_nightly
from dclust.service.store.model import Model, load_model
from dclust.service.store.run_store import RunStore

_FROM_MIXTURES = ("probabilities", "log_density")
_FROM_FEATURES = ("distance", "distances", "silhouette")


@dataclass(frozen=True)
class Plan:
    job: Job  # with its defaults filled in
    table: Table
    saved_model: Model | None
    continues: bool  # whether the run goes on from the output's last night, if there is one
    stages: list[Stage]
    budget: Budget


def make_plan(job: Job, table: Table | None = None) -> Plan:
    """Plan a job, trying again if storage fails. `table` stands in for the job's `[input]`."""
    return retrying(_plan, job, table)


def _plan(job: Job, table: Table | None) -> Plan:
    steps, rivals = plan_steps(job)
    saved = None if job.model is None else load_model(job.model)
    first, last = (saved.steps[end] if saved else steps[end].estimator for end in (0, -1))
    clusters = isinstance(last, Clusterer)
    check_requirements(job, clusters)
    _check_output(job)
    if table is None:
        job = job if saved is None else _deriving_as(saved, job)
        table = table_from_spec(job.input)
    elif isinstance(table, Table):
        job = job.model_copy(update={"input": type(job.input)()})
    else:
        raise InputError(f"table must come from dclust.open_table; got a {type(table).__name__}.")
    table = table.giving(first.accepts)
    estimators = saved.steps if saved else [step.estimator for step in steps]
    table = table.needing(name for estimator in estimators for name in estimator.needs)

    usual = ["labels" if clusters else "embedding", *(first.arrays & {"filled"})]
    arrays = list(dict.fromkeys(job.output.arrays or usual))
    if "filled" in arrays and "filled" not in usual:
        raise InputError('output.arrays: filled needs a step that fills gaps, use = "fill".')
    metrics = metric_names(job, table.has_truth, clusters)
    _check_results(last, arrays, metrics, job.output.exemplars)
    if "silhouette" in arrays and "silhouette" not in metrics:
        metrics.append("silhouette")
    filled = {
        "step": [step.filled() for step in steps],
        "compare": [step.filled() for step in rivals],
        "evaluate": job.evaluate.model_copy(update={"metrics": metrics}),
        "output": job.output.model_copy(update={"arrays": arrays}),
    }
    job = job.model_copy(update=filled)
    return _staged(job, table, steps, rivals, saved)


def _deriving_as(saved: Model, job: Job) -> Job:
    """Give a job the derived arrays of its model, unless it derives its own or names only stored ones."""
    named = [job.input.array] if isinstance(job.input.array, str) else job.input.array
    if job.input.derive or (named and not saved.derivation.get("derive", {}).keys() & named):
        return job
    unset = {key: value for key, value in saved.derivation.items() if not getattr(job.input, key)}
    return job.model_copy(update={"input": job.input.model_copy(update=unset)})


def _staged(
    job: Job, table: Table, steps: list[PlannedStep], rivals: list[PlannedStep], saved: Model | None
) -> Plan:
    """List the job's stages in their order, and add up what they take."""
    transforms = [step for step in steps if not isinstance(step.estimator, Clusterer)]
    clusterers = [*steps[len(transforms) :], *rivals]
    continues = job.nightly is not None or is_nightly(RunStore.at(job.output.store))
    n_clusters = len(saved.cluster_ids) if saved else clusterers[0].n_clusters if clusterers else 0
    raw = table.blocks

    fits, prepared = fit_stages(transforms, clusterers, raw, continues)
    stages = [read_stage(saved, bool(transforms)), *fits]
    if clusterers and (continues or "distance" not in clusterers[0].estimator.arrays):
        stages.append(survey_stage(totals_bytes(job, raw, n_clusters), continues))
    stages.append(write_stage(job, raw, prepared, n_clusters))
    if job.evaluate.metrics:
        stages.append(metrics_stage(job, prepared, n_clusters))
    stages.append(save_stage())
    budget = budget_of(stages, table, prepared, bool(transforms), bool(clusterers))
    return Plan(job, table, saved, continues, stages, budget)


def _check_output(job: Job) -> None:
    output = RunStore.at(job.output.store)
    check_writable(job.output.store)
    if job.input.store and _real(job.output.store).is_relative_to(_real(job.input.store)):
        raise InputError(f"output.store, {output}, lies in the input store. Choose a place of its own.")
    if set(MARKERS) & set(output.folder.names()):
        raise InputError(
            f"output.store, {output}, is a Zarr store. An output is a folder of runs; choose another."
        )
    output.latest_id()


def _real(location: str) -> PurePosixPath:
    return PurePosixPath(location if is_url(location) else os.path.realpath(location))


def _check_results(last: Estimator, arrays: list[str], metrics: list[str], n_exemplars: int) -> None:
    asked = {f"output.arrays: {name}": name for name in arrays if name not in ("embedding", "filled")}
    asked |= {"output.exemplars": "distance"} if n_exemplars else {}
    asked |= {f"evaluate: {name}": "distance" for name in metrics if name not in NEEDS_TRUTH}
    for setting, name in asked.items():
        if not isinstance(last, Clusterer):
            raise InputError(
                f"{setting} needs clusters, but the last step, {use_of(last)}, gives only embedding."
            )
        if name in _FROM_MIXTURES and name not in last.arrays:
            raise InputError(f'{setting} needs a mixture, use = "gmm", but the last step is {use_of(last)}.')
        if name in _FROM_FEATURES and get_tags(last).input_tags.pairwise:
            raise InputError(f"{setting} needs rows of features, but {use_of(last)} takes precomputed input.")
