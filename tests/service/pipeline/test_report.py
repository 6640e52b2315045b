import html
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import xarray as xr
import zarr
from matplotlib.figure import Figure
from sklearn.metrics import silhouette_score
from typer.testing import CliRunner

import dclust
from dclust.cli import app
from dclust.report import colours
from dclust.service.pipeline.report_files import redraw

MARKUP = r"<b id=x>$\no{$ 雪</b>"


def source_of(run):
    assert not [warning for warning in run.warnings if "report" in warning]
    return Path(run.path, "report.html").read_text()


def text_of(run):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source_of(run).partition("<body>")[2])).split())


def test_the_page_opens_with_the_verdict(blobs, write_store, job):
    rows, truth = blobs(300, 200, 100)
    rows[0] = np.nan
    write_store(rows, kind=truth + 7)
    run = dclust.run(job("standardize", {"use": "kmeans", "n_clusters": 3}, source={"truth": "kind"}))
    text = text_of(run)
    assert text.startswith("succeeded out")
    assert "3 clusters in 599 rows of 4 features" in text
    assert "Adjusted Rand 1.000 A close match" in text
    assert f"≈ {silhouette_score(dclust.load_model(run.path).transform(rows[1:]), truth[1:]):.2f}" in text
    assert re.search(rf"17% 100 100% “9” .*?x1: {rows[truth == 2, 1].mean():.1f}", text)
    assert not re.search(r"<script|(src|href)=\"(?!data:|#)|url\((?!#)", source_of(run))


def test_it_is_drawn_again_without_the_input(blobs, write_store, job, output):
    store = write_store(blobs(100, 100, 100)[0])
    run = dclust.run(job(evaluate={"metrics": ["silhouette"]}, results={"exemplars": 2}))
    first = source_of(run)
    shutil.rmtree(store)
    Path(run.path, "report.html").unlink()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        result = CliRunner().invoke(app, ["report", str(output)])
        assert matplotlib.rcParams["font.size"] == 30
    assert result.output.strip() == f"{run.path}/report.html"
    assert source_of(run) == first
    Path(run.path, "report.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(dclust.InputError, match="damaged"):
        redraw(output)


def test_it_can_be_turned_off(blobs, write_store, job, output):
    write_store(blobs(50, 50, 50)[0])
    run = dclust.run(job(results={"report": False}))
    assert not list(Path(run.path).glob("report*"))
    redraw(output)
    assert "3 clusters in 150 rows" in text_of(run)


def test_a_failure_to_draw_leaves_a_good_run(blobs, write_store, job, output, monkeypatch):
    write_store(blobs(50, 50, 50)[0])
    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", None)
        with pytest.warns(dclust.DclustWarning, match="could not be drawn"):
            dclust.run(job())
    assert dclust.status(output).status == "succeeded"
    assert "<svg" in Path(redraw(output)).read_text()


def test_the_first_drawing_keeps_no_rows_alive(blobs, write_store, job):
    write_store(blobs(50, 50, 50)[0])
    script = f"""
import gc, dclust
from dclust.service.pipeline.stage import State
gc.disable()
assert dclust.run({job()!r}).report
print(sum(type(found) is State for found in gc.get_objects()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_compiled_template_is_cached_where_that_is_possible(tmp_path, is_writable):
    cache = tmp_path / "cache"
    cache.mkdir() if is_writable else cache.touch()
    command = [sys.executable, "-c", "import dclust.report.template"]
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True)
    assert len(list(cache.glob("dclust/page-*"))) == is_writable


def test_names_stay_text(blobs, job):
    rows, truth = blobs(8, 8, 8)
    variables = {
        MARKUP: (("y", "x"), rows[:, 0].reshape(4, 6), {"units": MARKUP}),
        "other": (("y", "x"), rows[:, 1].reshape(4, 6)),
        "kind": (("y", "x"), np.array([MARKUP, "b", "c"])[truth].reshape(4, 6)),
    }
    dataset = xr.Dataset(variables).rename(x=f"x{MARKUP}")
    table = dclust.open_table(dataset, array=[MARKUP, "other"], truth="kind")
    run = dclust.run(job({"use": "agglomerative", "n_clusters": 3}) | {"input": {}}, table=table)
    assert "<b id=x>" not in source_of(run)
    assert text_of(run).partition("Dendrogram")[2].count(MARKUP) == 8


def test_categories_are_shown_by_name(blobs, write_store, job):
    rows, truth = blobs(40, 40, 40)
    kind = zarr.open_group(write_store(rows)).create_group(
        "kind", attributes={"encoding-type": "categorical"}
    )
    kind.create_array("codes", data=np.where(np.arange(120), truth, -1).astype(np.int8))
    kind.create_array("categories", shape=3, dtype=str)[:] = ["oak", "ash", "elm"]
    assert "100% “oak”" in text_of(dclust.run(job(source={"truth": "kind"})))
    assert " elm " in text_of(dclust.run(job("pca", source={"truth": "kind"})))


def test_a_second_night_says_what_changed(blobs, write_store, job, output):
    nightly = job(nightly={"keep": 2}, evaluate={"require": {"changed_share": {"max": 0.1}}})
    write_store(blobs(300, 200, 100)[0])
    first = dclust.run(nightly)
    write_store(blobs(330, 200, 0, 150)[0])
    with pytest.warns(dclust.DclustWarning, match="rejected"):
        second = dclust.run(nightly)
    text, ids = text_of(second), {size: int(cluster) for cluster, size in first.cluster_sizes.items()}
    assert text.startswith("rejected")
    assert "Not published: changed_share" in text
    assert f"New: cluster 3. Retired: cluster {ids[100]}." in text
    assert "330 +10%" in text
    swatch = f'{colours.css(colours.colours(ids[300]))}"></i>{ids[300]}<'
    assert swatch in source_of(first)
    assert swatch in source_of(second)
    assert len(dclust.plot.trend(dclust.runs(output), ax=Figure().add_subplot()).get_xticks()) == 2
    assert len(dclust.plot.step_times(second, ax=Figure().add_subplot()).patches) == 2
    dclust.run(job(nightly={"keep": 2}))
    assert not Path(first.path).exists()


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
@pytest.mark.parametrize(
    ("shape", "steps", "expected"),
    [
        ((1, 3), [{"use": "kmeans", "n_clusters": 1}], "1 cluster in 1 row"),
        ((90, 1), [{"use": "gmm", "n_components": {"max": 3}}], "Choice of k"),
        ((90, 3), [{"use": "dbscan", "eps": 1e-6}], "100% of the rows are noise"),
        ((90, 3), [{"use": "kmeans", "n_clusters": 3, "metric": "cosine"}], "Silhouette ≈"),
        ((90, 3), [{"use": "pca", "n_components": 1}], "Explained variance"),
        ((90, 3), [{"use": "som", "shape": 5}], "U-matrix"),
        ((90, 3), ["affinity_propagation"], "Diamonds"),
        ((3000, 4), [{"use": "kmeans", "n_clusters": 1200}], "990 more of the largest"),
    ],
)
def test_every_kind_of_run_is_drawn(write_store, job, shape, steps, expected):
    write_store(np.random.default_rng(0).normal(size=shape).astype(np.float32), chunk_rows=1000)
    run = dclust.run(job(*steps))
    assert expected in text_of(run)
    assert len(source_of(run)) < 3e6


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
def test_constant_rows_are_drawn(write_store, job):
    write_store(np.full((50, 3), 0.1))
    assert "near the average" in text_of(dclust.run(job()))


def test_a_saved_model_and_rows_that_are_images(job, output, tmp_path):
    images = xr.DataArray(np.random.default_rng(0).normal(size=(60, 5, 8)), dims=("time", "y", "x"))
    table = dclust.open_table(images, features=["y", "x"])
    dclust.run(job() | {"input": {}}, table=table)
    applying = job(model=str(output), results={"store": str(tmp_path / "next")}) | {"input": {}}
    run = dclust.run(applying, table=table)
    assert "Outliers" in text_of(run)
    assert source_of(run).count("<img") == 3
