import dask.array as da
import numpy as np
import pytest
import zarr

import dclust
from dclust.errors import InputError


def job_on(folder, shape, chunks, **step):
    """Of a store that has no chunk, so a run that went on to read it would fail in another way."""
    zarr.create_array(folder / "in.zarr", shape=shape, chunks=chunks, dtype="f4", fill_value=np.nan)
    stores = {"input": {"store": str(folder / "in.zarr")}, "output": {"store": str(folder / "out")}}
    return stores | {"step": [{"use": "kmeans", **step}]}


@pytest.mark.parametrize(
    ("shape", "chunks", "n_clusters", "message"),
    [
        ((10, 50_000_001), (1, 10**7), 2, "limit is 50,000,000"),
        ((10**9, 2), (10**6, 2), 1_000_001, "n_clusters .*1,?000,?000"),
        ((10**9, 2), (10**6, 2), {"min": 2, "max": 1003}, "1,?000"),
        ((10**9, 2), (10, 2), 2, "limit is 20,000,000"),
        ((10**6, 1536), (2000, 1536), 10_000, "needs .* of memory .* fewer clusters"),
    ],
)
def test_a_job_past_a_limit_is_refused_unread(tmp_path, shape, chunks, n_clusters, message):
    with pytest.raises(InputError, match=message):
        dclust.run(job_on(tmp_path, shape, chunks, n_clusters=n_clusters), memory_limit="2GB")


def test_an_array_with_too_many_features_is_refused():
    with pytest.raises(InputError, match="limit is 50,000,000"):
        dclust.PCA(2).fit(da.zeros((4, 10**9), chunks=(1, -1)))


@pytest.mark.parametrize("workers", [0, 1025, 1.5, "2"])
def test_an_impossible_number_of_workers_is_refused(tmp_path, workers):
    with pytest.raises(InputError, match="workers must be an integer from 1 to 1,024"):
        dclust.run(job_on(tmp_path, (10, 2), (10, 2)), workers=workers)
