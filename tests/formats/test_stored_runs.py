"""What each release stored must open, predict, draw its report and go on as a nightly job."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dclust
from dclust.service.pipeline.report_files import redraw

ARCHIVES = sorted(Path(__file__).parent.glob("version_*.tar.xz"))
WITH_CENTRES = ["kmeans", "cosine", "range", "minibatch_kmeans", "isodata", "gmm", "gmm_diag", "som"]
GATHERED = ["agglomerative", "landmarks", "spectral", "dbscan", "affinity_propagation"]
CLUSTERERS = [*WITH_CENTRES, *GATHERED, "kernel_kmeans", "kernel_landmarks"]

pytestmark = pytest.mark.filterwarnings("ignore::dclust.DclustWarning")


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


def copy_of(output, tmp_path):
    return shutil.copytree(output, tmp_path / "out", symlinks=True)


def next_night(output, store):
    job = dclust.runs(output)[-1].job
    places = {"input": job["input"] | {"store": store}, "output": job["output"] | {"store": output}}
    return dclust.run(job | places | {"output": places["output"] | {"report": False}})


@pytest.mark.parametrize("name", CLUSTERERS)
def test_a_run_opens_predicts_as_it_did_and_draws_its_report(name, stored, tmp_path):
    output, expected = copy_of(stored / name, tmp_path), np.load(stored / "expected.npz")
    run, result = dclust.status(output), dclust.open_result(output).load()
    assert (run.status, run.n_valid_rows, dclust.verify(output)) == ("succeeded", 119, [])
    xr.testing.assert_identical(result, xr.open_zarr(output / "latest/result.zarr"))
    assert np.bincount(result["labels"].values.ravel()[1:]).tolist() == list(run.cluster_sizes.values())
    assert_array_equal(dclust.load_model(output).predict(expected["others"]), expected[name])

    n_figures = (page := Path(run.path, "report.html")).read_text().count("<figure")
    page.unlink()
    assert Path(redraw(output)).read_text().count("<figure") >= n_figures > 0


def test_an_embedding_places_new_rows_as_it_did(stored, tmp_path):
    expected = np.load(stored / "expected.npz")
    assert dclust.open_result(stored / "tsne")["embedding"].shape == (12, 10, 2)
    assert_allclose(dclust.load_model(stored / "tsne").transform(expected["others"]), expected["tsne"], 1e-4)
    assert "<figure" in Path(redraw(copy_of(stored / "tsne", tmp_path))).read_text()


@pytest.mark.parametrize("name", [*CLUSTERERS, "interrupted"])
def test_the_next_night_keeps_the_ids(name, stored, tmp_path):
    output = copy_of(stored / name, tmp_path)
    before = dclust.open_result(output)["labels"].values
    assert dclust.status(output).error_kind == ("died" if name == "interrupted" else None)
    run = next_night(output, stored / "in.zarr")
    assert (run.status, run.n_new_rows, run.drift["changed_share"]) == ("succeeded", 0, 0)
    assert_array_equal(dclust.open_result(output)["labels"], before)
    assert not list(output.glob("runs/*/checkpoints"))


def test_a_history_goes_on_without_reusing_its_retired_id(stored, tmp_path):
    output = copy_of(stored / "history", tmp_path)
    first, second, third = dclust.runs(output)
    assert (second.drift["new_clusters"], len(third.drift["retired_clusters"])) == ([3], 1)
    assert dclust.open_result(output, first.run_id)["size"].values.sum() == 119
    run = next_night(output, stored / "in.zarr")  # the retired group is back, and the added one is gone
    assert (run.drift["new_clusters"], run.drift["retired_clusters"]) == ([4], [3])


@pytest.mark.parametrize("name", ["result.zarr/labels/c/0/0", "model.zarr/model.cluster_ids/c/0"])
def test_damage_is_found(name, stored, tmp_path):
    output = copy_of(stored / "kmeans", tmp_path)
    (path := output / "latest" / name).write_bytes(path.read_bytes()[::-1])
    assert name.partition("/")[0] in dclust.verify(output)[0]
    (output / "latest/result.zarr/labels/c/0/0").unlink()
    with pytest.raises(dclust.DamagedRunError, match="labels/c/0/0 is missing"):
        dclust.open_result(output)
