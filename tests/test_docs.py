"""Runs the examples of each page in order, among the stores that the manual speaks of."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.data.table.derived.parsing import parse
from dclust.data.table.spec import InputSpec

ROOT = Path(__file__).parents[1]
# The commands of other pages need a scheduler, Docker or files of the user's own.
WITH_COMMANDS = ("tutorial.md", "report.md", "jobs.md")
SCENE = """
input = { store = "scene.zarr", array = "reflectance", features = ["band"], truth = "cover" }
step = [{ use = "kmeans", n_clusters = 4 }]
output = { store = "out/scene" }
"""


def examples(page):
    languages = "python|toml" + "|sh" * (page.name in WITH_COMMANDS)
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    cover = rng.integers(4, size=(50, 50))
    bands = rng.normal(size=(6, 50, 50)) + 10 * rng.normal(size=(6, 4))[:, cover]
    scene = xr.Dataset({"reflectance": (("band", "y", "x"), bands), "cover": (("y", "x"), cover)})
    days = {"time": pd.date_range("2020-01-01", periods=100)}
    height = xr.DataArray(rng.normal(size=(100, 5, 6)), days | {"lat": range(5), "lon": range(6)})
    cells = xr.Dataset({"X": (("obs", "var"), rng.normal(size=(30, 3)))})
    written = {
        "scene": scene,
        "next-scene": scene[["reflectance"]],
        "feeds/cube": scene[["reflectance"]].expand_dims(time=days["time"][:1]),
        "reanalysis": height.to_dataset(name="z500"),
        "cells": cells,
        "heights": xr.DataArray(
            height.values, days | {"latitude": range(30, 80, 10), "longitude": range(6)}
        ).to_dataset(name="z"),
        "this_year": height.assign_coords(time=days["time"] + pd.Timedelta("366D")).to_dataset(name="ndvi"),
    }
    for name, dataset in written.items():
        dataset.to_zarr(folder / f"{name}.zarr", zarr_format=2)
    (folder / "scene.toml").write_text(SCENE)
    dclust.run(folder / "scene.toml")
    source, output = {"store": str(folder / "cells.zarr")}, {"store": str(folder / "out/anndata")}
    dclust.run(tomllib.loads(SCENE) | {"input": source, "output": output})
    series = dclust.open_table(height, features=["time"])
    dclust.run(
        tomllib.loads(SCENE) | {"output": {"store": str(folder / "out/crops"), "report": False}}, table=series
    )
    return folder


def run_toml(text):
    """A file that the page goes on to use, a whole job, or a part of a job or of a step."""
    if named := re.match(r"# (\S+\.toml)\n", text):
        Path(named[1]).write_text(text)
        return
    part, job = tomllib.loads(text.replace("s3://", "")), tomllib.loads(SCENE)
    if "input" in part:
        job = part
    elif part.keys() <= InputSpec.model_fields.keys():  # keys of [input], for a store of the reader's own
        for name, expression in InputSpec.model_validate(part).derive.items():
            parse(expression, name)
        return
    elif any(key in part for key in ("step", "compare", "evaluate", "output", "nightly")):
        job |= part
    else:
        job["step"][0] |= part
    assert dclust.run(job | {"output": job["output"] | {"report": False}}).status == "succeeded"


def run_commands(text):
    for line in re.sub(r"--rows \d+", "--rows 20000", text).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("dclust", 0), result.output
        assert "could not be drawn" not in result.output


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, stores, tmp_path, monkeypatch):
    pyplot.switch_backend("agg")
    monkeypatch.chdir(shutil.copytree(stores, tmp_path / "work", symlinks=True))
    shutil.copytree(ROOT / "jobs", "jobs")
    names = {
        "__name__": "builtins",
        "dclust": dclust,
        "job": {key: value for key, value in tomllib.loads(SCENE).items() if key != "input"},
        "other": np.zeros((3, 6)),
        "anomalies": xr.open_zarr("reanalysis.zarr")["z500"],
        "adata": SimpleNamespace(obs=pd.DataFrame(index=range(30))),
    }
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec", dont_inherit=True), names)
        else:
            (run_toml if language == "toml" else run_commands)(text)
    pyplot.close("all")
