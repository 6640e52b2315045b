"""Icechunk repositories as input."""

import os
import subprocess
import sys

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import dclust
from dclust.data.inspecting.inspection import inspect_store
from dclust.errors import InputError

ROWS = np.random.default_rng(0).normal(5, 1, (400, 3))


def commit(repository, rows, branch="main", **layout):
    session = repository.writable_session(branch)
    zarr.create_array(session.store, name="g/data", data=rows, chunks=(50, 3), overwrite=True, **layout)
    return session.commit("rows")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "repository")


@pytest.fixture
def repository(path):
    return icechunk.Repository.create(icechunk.local_filesystem_storage(path))


def test_versions_by_branch_tag_and_snapshot(repository, path, rows_of):
    first = commit(repository, ROWS, shards=(200, 3))
    repository.create_tag("v1", first)
    repository.create_branch("trial", first)
    commit(repository, ROWS + 1)
    commit(repository, ROWS + 2, "trial")
    for keys, shift in [({}, 1), ({"branch": "trial"}, 2), ({"tag": "v1"}, 0), ({"snapshot": first}, 0)]:
        np.testing.assert_array_equal(rows_of(dclust.open_table(path, **keys)), ROWS + shift)


def test_a_cube_from_xarray_is_inspected_and_read(repository, path, cube, rows_of):
    session = repository.writable_session("main")
    cube.to_zarr(session.store, consolidated=False)
    session.commit("cube")
    table = dclust.open_table(path, derive={"x": "heat - rain"}, array=["x"], select={"time.month": 2})
    expected = (cube.heat - cube.rain).sel(time="2020-02")
    xr.testing.assert_equal(table.to_xarray(rows_of(table)[..., 0]), expected)
    assert "heat" in inspect_store(path).job["input"]["array"]


def test_workers_read_the_snapshot_that_was_opened(repository, path):
    commit(repository, ROWS)
    table = dclust.open_table(path)
    commit(repository, ROWS + 100)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster):
        np.testing.assert_allclose(dclust.StandardScaler().fit(table).mean_, ROWS.mean(axis=0))
    table.check_unchanged()


def test_a_nightly_job_records_its_snapshot_and_waits_for_a_new_one(repository, path, tmp_path):
    job = {"input": {"store": path}, "step": [{"use": "kmeans", "n_clusters": 2}], "nightly": {}}
    job["output"] = {"store": str(tmp_path / "out"), "report": False}
    first = commit(repository, ROWS)
    assert dclust.run(job).input_snapshot == first
    assert dclust.run(job).up_to_date
    second = commit(repository, ROWS[::-1])
    run = dclust.run(job)
    assert (run.up_to_date, run.input_snapshot) == (False, second)


def test_a_repository_in_a_bucket(s3, rows_of):
    place = {
        "bucket": s3.removeprefix("s3://"),
        "prefix": "a/b",
        "endpoint_url": os.environ["AWS_ENDPOINT_URL"],
    }
    options = {"region": "us-east-1", "allow_http": True, "force_path_style": True, "from_env": True}
    commit(icechunk.Repository.create(icechunk.s3_storage(**place, **options)), ROWS, shards=(200, 3))
    np.testing.assert_array_equal(rows_of(dclust.open_table(f"{s3}/a/b")), ROWS)


def test_faults_are_named(repository, path, stored):
    with pytest.raises(InputError, match="nothing was committed"):
        dclust.open_table(path)
    commit(repository, np.where(np.arange(400)[:, None] < 50, 0, ROWS))
    faults = {
        r"g/data/c/0/0 .* is absent": {},
        "no branch 'mian'. It has: main": {"branch": "mian"},
        "no tag 'v1'": {"tag": "v1"},
        "no snapshot 'abc'": {"snapshot": "abc"},
        "only one of branch and tag": {"branch": "main", "tag": "v1"},
    }
    for message, keys in faults.items():
        with pytest.raises(InputError, match=message):
            dclust.open_table(path, **keys)
    for other in (stored(ROWS), xr.DataArray(ROWS)):
        with pytest.raises(InputError, match=r"tag: .* is not an Icechunk repository"):
            dclust.open_table(other, tag="v1")


def test_a_missing_extra_gives_the_command_that_installs_it(repository, path):
    code = f"import sys; sys.modules['icechunk'] = None; import dclust; dclust.open_table({path!r})"
    assert (
        "pip install icechunk"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    )
