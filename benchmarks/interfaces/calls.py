"""What each library does for a cell. As a script, it is the peer's side of a job."""

import json
import sys
from pathlib import Path

import numpy as np
import zarr

from benchmarks.interfaces.cells import Cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.subjects import ESTIMATORS, FUNCTIONS

JOB_METRICS = [name for name in FUNCTIONS if name.endswith("_score")]
# The peer's sample. dclust's job measures at least four times as many rows.
SILHOUETTE_ROWS = 10_000


def parameters(use: str, store: Store) -> dict:
    subject = ESTIMATORS[use]
    return subject.parameters | ({"eps": store.group.attrs["radius"]} if subject.needs_radius else {})


def makers(cell: Cell) -> dict:
    """Each peer library's estimator, or None for a function."""
    if cell.use not in ESTIMATORS:
        return {"sklearn": None}
    method = "fit" if cell.method == "job" else cell.method
    peers = ESTIMATORS[cell.use].peers
    return {peer.library: peer.make for peer in peers if peer.methods is None or method in peer.methods}


def estimator(library: str, cell: Cell, store: Store):
    if library != "dclust":
        return makers(cell)[library](**parameters(cell.use, store))
    import dclust
    from dclust.algorithms.registry import ALGORITHMS

    return getattr(dclust, ALGORITHMS[cell.use])(**parameters(cell.use, store))


def function(library: str, name: str):
    return FUNCTIONS[name].ours if library == "dclust" else FUNCTIONS[name].peer


def array_names(cell: Cell) -> tuple[str, ...]:
    if cell.call in FUNCTIONS:
        return FUNCTIONS[cell.call].arrays
    return (ESTIMATORS[cell.use].inverts if cell.method == "inverse_transform" else "data",)


def job_file(cell: Cell, store: Store, output: Path) -> str:
    use = "kmeans" if cell.use == "metrics" else cell.use
    tables = {
        "[input]": {"store": str(store.path), "array": "data"},
        "[[step]]": {"use": use} | parameters(use, store),
        "[output]": {"store": str(output)},
    }
    if cell.use == "metrics":
        tables["[input]"]["truth"] = "truth"
        tables["[evaluate]"] = {
            "metrics": [name.removeprefix("metrics.").removesuffix("_score") for name in JOB_METRICS]
        }
    return "\n".join(
        "\n".join([title, *(f"{key} = {json.dumps(value)}" for key, value in table.items())])
        for title, table in tables.items()
    )


def peer_job(library: str, cell: Cell, store: Store, output: Path) -> None:
    rows = store.array("data", "numpy")
    model = estimator(library, cell._replace(call="kmeans.job") if cell.use == "metrics" else cell, store)
    result = model.fit_predict(rows) if hasattr(model, "fit_predict") else model.fit_transform(rows)
    zarr.create_array(output, data=np.asarray(result))
    if cell.use == "metrics":
        arrays = {"data": rows, "truth": store.array("truth", "numpy"), "labels": result}
        for name in JOB_METRICS:
            options = {"sample_size": SILHOUETTE_ROWS} if "silhouette" in name else {}
            function(library, name)(*map(arrays.get, FUNCTIONS[name].arrays), **options)


if __name__ == "__main__":
    job = Cell.named(sys.argv[2])
    peer_job(sys.argv[1], job, Store(Path(sys.argv[3]), job.input), Path(sys.argv[4]))
