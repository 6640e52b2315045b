"""Runs and plans in a few lines each."""

import json
from typing import TYPE_CHECKING, Any

from dclust.cli.text import columns, show
from dclust.report.wording import counted, format_duration, number, step_in_words

if TYPE_CHECKING:
    from dclust.service.pipeline.plan import Plan
    from dclust.service.store.record import Run

_MOST_SIZES = 12
_STALLED_SECONDS = 5


def run_as_data(run: "Run") -> dict[str, Any]:
    unstored = {"path": run.path, "up_to_date": run.up_to_date, "stalled_seconds": run.stalled_seconds}
    return json.loads(run.model_dump_json()) | unstored


def show_run(run: "Run", as_json: bool, **more: Any) -> None:
    if as_json:
        print(json.dumps(run_as_data(run) | more))
    elif run.up_to_date:
        show([f"Up to date: the job and its input are as they were for the run {run.run_id}."])
    else:
        show([_headline(run), *columns(_facts(run), "  "), *_comparison(run)])


def _headline(run: "Run") -> str:
    took = f" after {format_duration(run.seconds)}" if run.seconds else ""
    return f"Run {run.run_id} {run.status}{took}" if run.is_over else f"Run {run.run_id} is {run.status}"


def _facts(run: "Run") -> list[tuple[str, str]]:
    facts = [("error", run.error)] if run.error else []
    facts += [("unmet", unmet) for unmet in run.unmet]
    if progress := run.progress:
        tasks = f": {progress.done} of {progress.total} tasks" if progress.total > 1 else ""
        facts.append(("now", f"{progress.stage}{tasks} (as of {run.updated:%H:%M:%S} UTC)"))
    if (stalled := run.stalled_seconds or 0) > _STALLED_SECONDS:
        facts.append(("stalled", f"no progress for {format_duration(stalled)}"))
    if run.is_complete:
        facts += _findings(run)
    facts += [("warning", warning) for warning in run.warnings]
    facts.append(("result", f"{run.path}/result.zarr") if run.is_complete else ("folder", run.path))
    return [*facts, ("report", f"{run.path}/{run.report}")] if run.report else facts


def _findings(run: "Run") -> list[tuple[str, str]]:
    counts = {"missing": run.n_missing_rows, "noise": run.n_noise_rows, "new": run.n_new_rows}
    rows = f"{run.n_rows:,} of {counted(run.n_features or 0, 'feature')}"
    facts = [("rows", rows + "".join(f", {count:,} {kind}" for kind, count in counts.items() if count))]
    facts.append(("steps", ", ".join(map(step_in_words, run.steps))))
    if sizes := list(run.cluster_sizes.values()):
        shown = (
            " ".join(map(number, sizes)) if len(sizes) <= _MOST_SIZES else f"{min(sizes):,} to {max(sizes):,}"
        )
        facts.append(("clusters", f"{len(sizes):,}, with {shown} rows"))
    if run.metrics and not run.comparison:
        facts.append(("metrics", ", ".join(_metric(name, run) for name in run.metrics)))
    if run.outlier_share is not None:
        facts.append(("outliers", f"{run.outlier_share:.1%} of the rows; 1% is usual"))
    if drift := run.drift:
        changes = [
            f"{kind} {drift[f'{kind}_clusters']}" for kind in ("new", "retired") if drift[f"{kind}_clusters"]
        ]
        facts.append(
            ("drift", ", ".join([f"{drift['changed_share']:.1%} of the rows changed cluster", *changes]))
        )
    return facts


def _metric(name: str, run: "Run") -> str:
    details = run.metric_details.get(name, {})
    error = f" +/- {details['standard_error']:.2g}" if details.get("sample_size") else ""
    return f"{name} {number(run.metrics[name])}{error}"


def _comparison(run: "Run") -> list[str]:
    if not (run.is_complete and run.comparison):
        return []
    names = run.job["evaluate"]["metrics"]
    rows = [[row["use"], row["n_clusters"], *map(row["metrics"].get, names)] for row in run.comparison]
    return ["", *columns([["algorithm", "clusters", *names], *rows], "  ")]


def plan_as_data(plan: "Plan") -> dict[str, Any]:
    layout, budget = plan.table.blocks.layout, plan.budget
    return {
        "input": plan.table.description,
        "n_rows": layout.n_rows,
        "n_features": plan.table.blocks.n_features,
        "dtype": plan.table.blocks.dtype.name,
        "n_blocks": layout.n_blocks,
        "block_bytes": plan.table.blocks.block_bytes,
        "n_processes": budget.resources.n_processes,
        "n_threads": budget.resources.n_threads,
        "peak_memory_bytes": budget.peak_bytes,
        "kept_bytes": budget.kept_bytes,
        "kept_share": budget.kept_share,
        "passes": budget.passes,
        "store_reads": round(budget.store_reads, 1),
        "phases": [
            {"name": phase.title, "passes": phase.cost.passes} for phase in plan.stages if phase.cost.passes
        ],
        "job": plan.job.as_data(),
    }


def show_plan(plan: "Plan", as_json: bool) -> None:
    from dask.utils import format_bytes

    data = plan_as_data(plan)
    if as_json:
        print(json.dumps(data))
        return
    phases = "; ".join(f"{phase['name']}: {phase['passes']:,}" for phase in data["phases"])
    kept = f"; {data['kept_share']:.0%} of the rows stay in memory" if plan.job.step else ""
    facts = [
        *(("" if at else "input", line) for at, line in enumerate(data["input"])),
        ("rows", data["n_rows"]),
        ("features", f"{data['n_features']:,}, as {data['dtype']}"),
        ("blocks", f"{data['n_blocks']:,}, of up to {format_bytes(data['block_bytes'])}"),
        ("threads", data["n_threads"]),
        ("memory", f"about {format_bytes(data['peak_memory_bytes'])} at the peak{kept}"),
        ("passes", f"at most {data['passes']:,} ({phases})"),
        ("reads", f"at most {data['store_reads']:g} of the whole store"),
        ("output", f"{', '.join(plan.job.output.arrays or ())} in {plan.job.output.store}"),
    ]
    show(columns(facts))
