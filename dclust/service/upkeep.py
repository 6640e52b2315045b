"""Looking after the runs that an output holds: verifying, promoting and pinning them."""

from dclust.data.storage.locations import Location
from dclust.errors import InputError
from dclust.service.store.history import History, stored_history, update_history
from dclust.service.store.lock import lock_of
from dclust.service.store.manifest import essential, find_damage, require_whole
from dclust.service.store.record import Run
from dclust.service.store.retention import is_discarded, pin_run, unpin_run
from dclust.service.store.run_store import LATEST, RunStore, complete_run
from dclust.service.store.settling import settle


def verify(output: Location, run_id: str | None = None) -> list[str]:
    """Read every file of a run, and name those that are not as they were written.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is `latest`, the last that was published.

    Returns
    -------
    list of str
        A sentence for each file that is lost or changed. It is empty if the run is whole.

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
    >>> dclust.verify("out")
    []
    """
    place, run_id = RunStore.naming(output, run_id)
    history, run_id = stored_history(place), run_id or place.latest_id()
    published = [place.latest_id(), *(history.published if history else ())]
    if run_id is None and any(published):
        return [f"{place}/{LATEST} is missing or names no run"]
    has_lost_record = (run := place.read(run_id or "")) is not None and not run.job
    if run_id is None or not (run_id in published or has_lost_record):
        run_id = complete_run(str(place), run_id).run_id
    folder = place.folder_of(run_id).location
    return [f"{folder}/{name} {fault}" for name, fault in find_damage(place, run_id).items()]


def promote(output: Location, run_id: str) -> Run:
    """Make an earlier or a rejected run `latest`, so that the next night goes on from it.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str
        A run that succeeded or was rejected.

    Returns
    -------
    Run
        Its record.

    Examples
    --------
    >>> import numpy as np, zarr, dclust
    >>> zarr.save("rows.zarr", np.array([[0.0], [1.0], [2.0], [10.0], [11.0]]))
    >>> job = {
    ...     "input": {"store": "rows.zarr"},
    ...     "step": [{"use": "kmeans", "n_clusters": 2}],
    ...     "output": {"store": "out", "report": False},
    ... }
    >>> first, second = dclust.run(job), dclust.run(job)
    >>> run = dclust.promote("out", first.run_id)
    >>> dclust.load_model("out").run_id == first.run_id
    True
    """
    place, run = RunStore.naming(output)[0], complete_run(output, run_id)

    def enter(history: History) -> None:
        history.add(run, is_published=True)
        # Should this run be damaged, the ones that it rolls back are the last resort.
        history.published.sort(key=lambda other: (other == run_id, other < run_id))

    def is_still_held(_: str | None) -> bool:
        lock.confirm()
        return True

    with lock_of(place.folder) as lock:
        settle(place, lock)
        if is_discarded(place, run_id):
            raise InputError(f"The run {run_id} is being removed from {place}.")
        require_whole(run, essential(find_damage(place, run_id)))
        place.point_latest(run_id, is_still_held)
        update_history(place, enter)
    return run


def pin(output: Location, run_id: str | None = None, *, remove: bool = False) -> Run:
    """Spare a run from being removed by a nightly job's `keep`.

    Parameters
    ----------
    output : str or path
        The folder or URL that the job gives as `output.store`.
    run_id : str, optional
        The run. By default it is `latest`, the last that was published.
    remove : bool, default=False
        Stop sparing it.

    Returns
    -------
    Run
        Its record.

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
    >>> dclust.pin("out").run_id == run.run_id
    True
    """
    run = complete_run(output, run_id)
    (unpin_run if remove else pin_run)(RunStore.naming(output)[0], run.run_id)
    return run
