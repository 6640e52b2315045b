"""Chooses the format by a file's suffix, and puts the file in place only once it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from dclust.data.storage.folder import folder_at
from dclust.data.storage.locations import Location, check_writable, explained, is_url, object_store, resolve
from dclust.errors import InputError, listed
from dclust.service.exporting.geotiff import write_geotiff
from dclust.service.exporting.netcdf import write_netcdf
from dclust.service.exporting.row_arrays import row_arrays
from dclust.service.exporting.tables import write_csv, write_parquet
from dclust.service.store.result_reader import result_at, run_with_result
from dclust.service.store.run_store import RunStore

_WRITERS = {
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".tif": write_geotiff,
    ".tiff": write_geotiff,
    ".nc": write_netcdf,
}


def export(
    output: Location,
    file: Location,
    run_id: str | None = None,
    *,
    arrays: list[str] | None = None,
    force: bool = False,
) -> str:
    """Write a run's result to a file, a piece at a time.

    Parameters
    ----------
    output : str or path
        A job's output, or one of its runs.
    file : str or path
        A path or a URL that ends in ``.parquet``, ``.csv``, ``.tif`` or ``.nc``.
    run_id : str, optional
        The run to export. By default it is the latest good one.
    arrays : list of str, optional
        The per-row arrays to write. By default they are all written, but a GeoTIFF gets only the labels.
    force : bool, default=False
        Whether to replace a file that exists.

    Returns
    -------
    str
        The file's absolute path or URL.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> table = dclust.open_table(np.array([[0.0], [0.1], [9.0]]))
    >>> job = {"step": [{"use": "kmeans", "n_clusters": 2}], "output": {"store": "out", "report": False}}
    >>> run = dclust.run(job, table=table)
    >>> with open(dclust.export("out", "labels.csv")) as file:
    ...     len(file.readlines())
    4
    """
    target, run = resolve(file), run_with_result(output, run_id)
    if (write := _WRITERS.get(PurePosixPath(target).suffix.lower())) is None:
        raise InputError(f"The suffix of {target} must name its format, as one of {listed(_WRITERS)}.")
    check_writable(target)
    if PurePosixPath(target).is_relative_to(RunStore.naming(output)[0].folder_of("").location):
        raise InputError(f"{target} lies among the runs, which never change. Choose another place.")
    folder, _, name = target.rpartition("/")
    if not force and name in folder_at(folder or "/").names():
        raise InputError(f"{target} exists. Choose another name, or replace it with --force.")

    # NetCDF stores times as the result does. Indexes would load every coordinate.
    result = result_at(
        run.path, chunks=None, create_default_indexes=False, decode_times=write is not write_netcdf
    )
    names = row_arrays(result)
    if unknown := [array for array in arrays or () if array not in names]:
        raise InputError(f"The run {run.run_id} has no array {unknown[0]!r} of rows. It has {listed(names)}.")
    with _staged(folder or "/", name) as path:
        write(result.drop_vars(set(names) - set(arrays or names)), path)
    return target


@contextmanager
def _staged(folder: str, name: str) -> Iterator[Path]:
    """Give a path to write, whose file then takes its name at once. Others beside it are removed."""
    try:
        if not is_url(folder):
            Path(folder).mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".dclust-", dir=None if is_url(folder) else folder)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
    with staging:
        yield (path := Path(staging.name, name))
        if is_url(folder):
            with explained(folder):
                object_store(folder).put(name, path)
            return
        with path.open("rb") as written:
            os.fsync(written.fileno())
        path.replace(Path(folder, name))
