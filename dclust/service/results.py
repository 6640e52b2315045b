"""Reading result.zarr, and checking it before it is published."""

import json
from math import prod
from typing import TYPE_CHECKING

from dclust.data.storage import Location, explained, join, object_store, zarr_store
from dclust.service.errors import IncompleteResultError
from dclust.service.folder import folder_at
from dclust.service.output import RESULT, complete_run

if TYPE_CHECKING:
    import xarray


def open_result(output: Location, run_id: str | None = None) -> "xarray.Dataset":
    """The result of the latest good run in an output, or of `OUTPUT/runs/<run id>`, lazily.

    `latest` is followed once, so the dataset stays that run's when a newer one is published.
    """
    return result_at(complete_run(output, run_id).path)


def result_at(run_location: str) -> "xarray.Dataset":
    import xarray

    location = join(run_location, RESULT)
    with explained(location):
        return xarray.open_zarr(zarr_store(location), zarr_format=3)


def check_complete(run_location: str, arrays: list[str]) -> None:
    """An absent chunk would read as missing rows. A worker may have written it to a disk of its own."""
    location = join(run_location, RESULT)
    for name in arrays:
        with explained(location):
            metadata = json.loads((folder_at(location) / name).read("zarr.json") or "{}")
            pages = object_store(location).list(f"{name}/c", chunk_size=1000)
            n_found = sum(meta["path"].rpartition("/")[2].isdigit() for page in pages for meta in page)
        chunks = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        n_chunks = prod(-(-size // step) for size, step in zip(metadata["shape"], chunks, strict=True))
        if n_found != n_chunks:
            raise IncompleteResultError(
                f"{location}/{name} has {n_found:,} of its {n_chunks:,} chunks. Every worker must write to "
                "the same storage, and nothing else may change a run's folder."
            )
