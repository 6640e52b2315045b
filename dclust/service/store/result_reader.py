"""Opening result.zarr, so that a lost chunk raises and never reads as missing rows."""

from typing import TYPE_CHECKING, Any

from zarr.storage import WrapperStore

from dclust.data.storage.locations import Location, explained, join, zarr_store
from dclust.errors import DamagedRunError
from dclust.service.store.manifest import find_damage, require_whole
from dclust.service.store.record import Run
from dclust.service.store.run_store import RESULT, RunStore, complete_run

if TYPE_CHECKING:
    import xarray


def open_result(output: Location, run_id: str | None = None) -> "xarray.Dataset":
    """Open the labels and the other arrays that a run wrote, lazily.

    `latest` is followed once, so the dataset stays that run's when a newer one is published.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`, or a run's own, `OUTPUT/runs/<run id>`.
    run_id : str, optional
        The run. By default it is `latest`, the last that was published.

    Returns
    -------
    xarray.Dataset
        The arrays, on the input's own dimensions and coordinates.

    Raises
    ------
    DamagedRunError
        If a file of the result is lost, now or by the time that it is read.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> run = dclust.run(job)
    >>> dclust.open_result("out").labels.shape
    (5,)
    """
    return result_at(run_with_result(output, run_id).path)


def run_with_result(output: Location, run_id: str | None) -> Run:
    """Return the record of a complete run, once a listing has shown that its result has lost no file."""
    run = complete_run(output, run_id)
    damage = find_damage(RunStore.naming(output)[0], run.run_id, read_all=False)
    require_whole(run, {name: fault for name, fault in damage.items() if name.startswith(RESULT)})
    return run


def result_at(run_location: str, **options: Any) -> "xarray.Dataset":
    import xarray

    location = join(run_location, RESULT)
    with explained(location):
        store = _EveryChunk(zarr_store(location))
        try:
            return xarray.open_zarr(store, zarr_format=3, **options)
        except ValueError:  # format 1 stored times that xarray cannot decode, such as months since a date
            options["decode_times"] = False
            return xarray.open_zarr(store, zarr_format=3, **options)


class _EveryChunk(WrapperStore[Any]):
    """A result has all of its chunks, but Zarr would read an absent one as the fill value."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.wrapped = store

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._required(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        """Later releases of Zarr may read a disk this way."""
        return self._required(key, self.wrapped.get_sync(key, **options))

    def _required(self, key: str, data: Any) -> Any:
        if data is None and "c" in key.split("/")[1:]:
            raise DamagedRunError(
                f"The chunk {key} of {self.wrapped} is gone. The run was damaged, or pruned after it was "
                "opened; `dclust pin` spares a run."
            )
        return data
