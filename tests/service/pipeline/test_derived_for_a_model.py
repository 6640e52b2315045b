"""A saved model finds derived features by name, so their expressions are compared with the fit's."""

import numpy as np
import pytest
import xarray as xr

import dclust

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:derive")


def test_another_expression_is_reported_and_another_spelling_is_not(job, output, tmp_path):
    values = np.random.default_rng(0).uniform(1, 2, (60, 2))
    xr.Dataset({"data": (("row", "band"), values)}).to_zarr(tmp_path / "in.zarr")

    def run(text, store, **keys):
        source = {"derive": {"chl": text}, "array": "chl"}
        found = dclust.run(job(source=source, results={"store": str(store), "report": False}, **keys))
        return [warning for warning in found.warnings if "derive" in warning]

    run("log(data)", output)
    assert run("log( `data` )", tmp_path / "same", model=str(output)) == []
    assert run("log1p(data - 1)", tmp_path / "other", model=str(output)) == [
        "derive.chl is 'log1p(data - 1)', but the model was fitted on 'log(data)'."
    ]


def test_the_model_derives_a_second_store_as_it_did_the_first(job, output, tmp_path):
    red, nir = np.random.default_rng(0).uniform(1, 2, (2, 6, 10))
    scene = xr.Dataset({"red": (("y", "x"), red), "nir": (("y", "x"), nir)})
    scene.to_zarr(tmp_path / "in.zarr")
    source = {"derive": {"ndvi": "(nir - red) / (nir + red)"}, "array": ["ndvi", "red"]}
    dclust.run(job(source=source, results={"report": False}))
    labels, model = dclust.open_result(output)["labels"].values, dclust.load_model(output)
    again = {
        "input": {"store": tmp_path / "in.zarr"},
        "output": {"store": tmp_path / "again", "report": False},
    }
    assert dclust.run(again | {"model": output}).job["input"]["derive"] == source["derive"]
    for found in (
        dclust.open_result(tmp_path / "again")["labels"],
        *map(model.predict, (scene, tmp_path / "in.zarr")),
    ):
        np.testing.assert_array_equal(found, labels)
