"""`inspect` proposes the job that an analyst would write, and that job finds what is there."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import dclust
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options
from dclust.data.inspecting.inspection import inspect_store

RNG = np.random.default_rng(0)
KINDS = np.arange(240) % 8
DEPTHS = RNG.lognormal(0, 0.8, (240, 1))
VECTORS = (RNG.standard_normal((8, 96))[KINDS] + RNG.normal(0, 0.3, (240, 96))) * DEPTHS
COUNTS = RNG.poisson(RNG.lognormal(0, 1.5, (8, 60))[KINDS] * DEPTHS * 2)
CLOUDY = RNG.random((12, 20)) < 0.3
BANDS = {name: (("y", "x"), RNG.normal(900, 50, CLOUDY.shape)) for name in ("B13", "B14")}


def proposed(store):
    return tomllib.loads(inspect_store(store).text())


def uses(job):
    return [step["use"] for step in job["step"]]


def labels_of(job, tmp_path):
    dclust.run(job | {"output": {"store": str(tmp_path / "out")}})
    return dclust.open_result(tmp_path / "out").labels.values


@pytest.mark.parametrize(
    ("name", "clear", "cloud", "attrs"),
    [
        ("CMASK", 0, 1, {}),
        ("CMASK", 127, 255, {}),
        ("cloud", False, True, {}),
        ("SCL", 4, 9, {}),
        ("state", 2, 0, {"flag_values": [0, 2], "flag_meanings": "cloudy clear"}),
    ],
)
def test_a_cloud_mask_chooses_rows_and_is_no_feature(stored, tmp_path, name, clear, cloud, attrs):
    mask = ("y", "x"), np.where(CLOUDY, cloud, clear), attrs
    job = proposed(stored(xr.Dataset(BANDS | {name: mask})))
    assert job["input"]["array"] == list(BANDS)
    np.testing.assert_array_equal(labels_of(job, tmp_path) == -2, CLOUDY)


@pytest.mark.parametrize("name", ["Fmask", "QA60", "QA_PIXEL", "landmask", "sst_error"])
def test_a_mask_of_unknown_meaning_is_only_left_out(stored, name):
    keys = proposed(stored(xr.Dataset(BANDS | {name: (("y", "x"), CLOUDY * 2)})))["input"]
    assert (keys["array"], "where" in keys) == (list(BANDS), False)


def test_a_mask_among_the_bands_is_not_selected(stored):
    image = xr.Dataset(BANDS | {"CMASK": (("y", "x"), CLOUDY)}).to_dataarray("band", "image")
    assert dclust.open_table(**proposed(stored(image.to_dataset()))["input"]).feature_names == tuple(BANDS)


@pytest.mark.parametrize("form", ["parquet", "npy", "csv"])
def test_imported_embeddings_are_compared_by_direction(tmp_path, form):
    path = tmp_path / f"table.{form}"
    if form == "npy":
        np.save(path, VECTORS)
    elif form == "csv":
        pd.DataFrame(VECTORS[:, :32] / np.linalg.norm(VECTORS[:, :32], axis=1, keepdims=True)).to_csv(path)
    else:
        pd.DataFrame({"v": list(VECTORS[:, :32]), "size_kb": DEPTHS[:, 0], "doc_id": range(240)}).to_parquet(
            path
        )
    import_file(path, tmp_path / "t.zarr", Options())
    job = proposed(tmp_path / "t.zarr")
    assert job["input"].get("ids") == ("doc_id" if form == "parquet" else None)
    assert job["step"] == [{"use": "kmeans", "n_clusters": 8, "metric": "cosine"}]
    assert adjusted_rand_score(KINDS, labels_of(job, tmp_path)) == 1


@pytest.mark.parametrize("is_anndata", [True, False])
def test_counts_are_normalised_by_depth(tmp_path, is_anndata):
    root = zarr.create_group(
        tmp_path / "a.zarr", attributes={"encoding-type": "anndata"} if is_anndata else {}
    )
    root.create_array("X", data=COUNTS.astype(np.float32 if is_anndata else np.int32))
    job = proposed(tmp_path / "a.zarr")
    assert uses(job) == ["normalize", "log", "kmeans"]
    assert job["step"][1]["offset"] == pytest.approx(1 / np.median(COUNTS.sum(axis=1)), rel=0.05)
    assert adjusted_rand_score(KINDS, labels_of(job, tmp_path)) > 0.95


def test_pixels_are_neither_counts_nor_embeddings_and_concentrations_are_logged(stored):
    assert proposed(stored(load_digits().data))["step"] == [{"use": "kmeans", "n_clusters": 8}]
    assert uses(proposed(stored(RNG.lognormal(0, 1.5, (500, 3))))) == ["log", "standardize", "kmeans"]
    assert uses(proposed(stored(RNG.uniform(0.01, 9, (500, 3))))) == ["standardize", "kmeans"]


def test_the_manual_gives_anndata_a_categorical_of_strings(anndata, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/inputs.md").read_text()
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "adata.obs" in block
    ]
    kinds = zarr.open_array(anndata[0] / "obs/cell_type/categories")[:2].tolist()
    job = proposed(anndata[0]) | {
        "step": [{"use": "kmeans", "n_clusters": 2}],
        "output": {"store": "out/anndata"},
    }
    job["input"]["where"] = {"obs/cell_type": {"in": kinds}}
    monkeypatch.chdir(tmp_path)
    dclust.run(job)
    adata = SimpleNamespace(obs=pd.DataFrame(index=[f"cell{number}" for number in range(600)]))
    exec(code, {"dclust": dclust, "adata": adata})
    assert adata.obs["cluster"].value_counts().to_dict() == {"0": 200, "1": 200}
    assert adata.obs["cluster"].cat.categories.tolist() == ["0", "1"]
