"""What each library does for a cell. As a script, it is the peer's side of a job."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import zarr

from benchmarks.interfaces.cells import Cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.subjects import ESTIMATORS, METRICS

JOB_METRICS = [name for name in METRICS if name.endswith("_score")]
SILHOUETTE_ROWS = 10_000


def parameters(use: str, store: Store) -> dict:
    subject = ESTIMATORS[use]
    return subject.parameters | ({"eps": store.group.attrs["radius"]} if subject.needs_radius else {})


def makers(cell: Cell) -> dict:
    """Each peer library's estimator, or None for a metric."""
    if cell.use == "metrics":
        return {"sklearn": None}
    method = "fit" if cell.method == "job" else cell.method
    peers = ESTIMATORS[cell.use].peers
    return {peer.library: peer.make for peer in peers if peer.methods is None or method in peer.methods}


def estimator(library: str, cell: Cell, store: Store):
    if library != "dclust":
        return makers(cell)[library](**parameters(cell.use, store))
    from dclust.algorithms.registry import ALGORITHMS

    return ALGORITHMS[cell.use].load()(**parameters(cell.use, store))


def metric(library: str, name: str):
    score = METRICS[name]
    if library == "dclust":
        return partial(resolve_name(f"dclust.metrics:{name}"), **score.options)
    return partial(score.peer or resolve_name(f"sklearn.metrics.cluster:{name}"), **score.options)


def array_names(cell: Cell) -> tuple[str, ...]:
    if cell.use != "metrics":
        return ("data",)
    return ("data" if METRICS[cell.method].needs_rows else "truth", "labels")


def job_file(cell: Cell, store: Store, output: Path) -> str:
    use = "kmeans" if cell.use == "metrics" else cell.use
    tables = {
        "[input]": {"store": str(store.path), "array": "data"},
        "[[step]]": {"use": use} | parameters(use, store),
        "[output]": {"store": str(output)},
    }
    if cell.use == "metrics":
        tables["[input]"]["truth"] = "truth"
        tables["[evaluate]"] = {"metrics": [name.removesuffix("_score") for name in JOB_METRICS]}
    return "\n".join(
        "\n".join([title, *(f"{key} = {json.dumps(value)}" for key, value in table.items())])
        for title, table in tables.items()
    )


def peer_job(library: str, cell: Cell, store: Store, output: Path) -> None:
    rows = store.array("data", "numpy")
    fitted = cell._replace(call="kmeans.job") if cell.use == "metrics" else cell
    model = estimator(library, fitted, store).fit(rows)
    result = getattr(model, "labels_", getattr(model, "embedding_", None))
    if result is None:
        result = getattr(model, ESTIMATORS[fitted.use].methods[1])(rows)
    zarr.create_array(output, data=np.asarray(result))
    if cell.use == "metrics":
        truth = store.array("truth", "numpy")
        for name in JOB_METRICS:
            function = metric(library, name)
            if name == "silhouette_score":
                function = partial(function, sample_size=SILHOUETTE_ROWS)
            function(rows if METRICS[name].needs_rows else truth, result)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = Cell.named(sys.argv[2])
    peer_job(sys.argv[1], job, Store(Path(sys.argv[3]), job.input), Path(sys.argv[4]))
