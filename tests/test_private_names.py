"""The private names of other libraries are each in one file, and still mean what dclust takes them to."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.task_spec import GraphNode

import dclust
from dclust.data.catalogue.xarray_objects import is_loaded
from dclust.engine.execution.dask_internals import new_task, tasks_of

PACKAGE = Path(dclust.__file__).parent


@pytest.mark.parametrize(
    ("names", "home"),
    [
        (r"(dask|distributed)[\w.]*(\.| import )_[a-z]|_data_producer|\._meta\b", "dask_internals.py"),
        (r"numba[\w.]*(\.| import )_[a-z]|numba\.core\.|\b_nrt\b", "numba_internals.py"),
        (r"xarray[\w.]*(\.| import )_[a-z]|xarray\.core|\._in_memory", "xarray_objects.py"),
        (r"zarr[\w.]*(\.| import )_[a-z]|zarr\.core|\._store\b", "icechunk.py"),
    ],
)
def test_a_librarys_private_names_stay_in_one_file(names, home):
    assert {file.name for file in PACKAGE.rglob("*.py") if re.search(names, file.read_text())} <= {home}


def test_dask_turns_a_graph_of_tuples_into_tasks():
    graph = {"one": 1, ("x", 0): (np.full, 2, "one")}
    tasks = tasks_of(da.Array(graph, "x", ((2,),), dtype=int))
    assert all(isinstance(task, GraphNode) for task in tasks.values())
    assert tasks["x", 0].dependencies == {"one"}


@pytest.mark.parametrize("reads", [True, False])
def test_dask_marks_a_task_that_reads_and_does_not_pass_the_mark_on(reads):
    task = new_task("key", dict, reads=reads)
    assert (task.data_producer, task()) == (reads, {})


def test_xarray_tells_whether_a_variable_is_loaded(tmp_path):
    xr.Dataset({"a": ("x", np.arange(3.0))}).to_zarr(tmp_path / "a.zarr", consolidated=False)
    variable = xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False)["a"].variable
    assert not is_loaded(variable)
    assert is_loaded(variable.load())
