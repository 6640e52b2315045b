import numpy as np
import pytest
import zarr

CENTRES = np.array([[0, 0, 0, 0], [20, 0, 0, 20], [0, 20, 20, 0], [50, 40, 40, 50]], float)


@pytest.fixture
def blobs():
    """Rows round the chosen centres, sorted by blob, and each row's blob."""

    def make(*sizes, seed=0, centres=CENTRES):
        truth = np.repeat(np.arange(len(sizes)), sizes)
        noise = np.random.default_rng(seed).normal(size=(len(truth), centres.shape[1]))
        return (centres[truth] + noise).astype(np.float32), truth

    return make


@pytest.fixture
def write_store(tmp_path):
    def write(data, name="in.zarr", chunk_rows=100, **others):
        group = zarr.open_group(tmp_path / name, mode="w")
        for key, values in {"data": data, **others}.items():
            group.create_array(
                key,
                data=values,
                chunks=(chunk_rows, *values.shape[1:]),
                dimension_names=("row", "feature")[: values.ndim],
                config={"write_empty_chunks": True},
            )
        return str(tmp_path / name)

    return write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(tmp_path, output):
    """A job on in.zarr. By default it finds three clusters by k-means."""

    def make(*steps, source=None, results=None, **keys):
        steps = [{"use": step} if isinstance(step, str) else step for step in steps]
        return {
            "input": {"store": str(tmp_path / "in.zarr"), "array": "data"} | (source or {}),
            "step": steps or ([] if "model" in keys else [{"use": "kmeans", "n_clusters": 3}]),
            "output": {"store": str(output)} | (results or {}),
        } | keys

    return make
