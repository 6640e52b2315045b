"""`derive`, against xarray and NumPy."""

import pickle
from collections import Counter

import numpy as np
import pytest
import xarray as xr
import zarr

import dclust
from dclust.data.chunks.stored_array import StoredArray
from dclust.errors import InputChangedError, InputError
from dclust.service.job.schema import Job
from dclust.service.pipeline.plan import make_plan

EXPRESSIONS = {
    "(heat - rain) / (heat + rain)": lambda d: (d.heat - d.rain) / (d.heat + d.rain),
    "log(heat) + sqrt(rain)": lambda d: np.log(d.heat) + np.sqrt(d.rain),
    "-heat ** 2 + 2 ** -1 * +rain": lambda d: -(d.heat**2) + 0.5 * d.rain,
    "heat * cos(radians(lat)) + kind // 2 - kind % 2": lambda d: (
        d.heat * np.cos(np.radians(d.lat)) + d.kind // 2 - d.kind % 2
    ),
    "where((heat > 0) & ~(cloud >= 0.5), rain, nan)": lambda d: d.rain.where((d.heat > 0) & (d.cloud < 0.5)),
    "0 < heat <= 1 or not kind == 2": lambda d: 1.0 * (((d.heat > 0) & (d.heat <= 1)) | (d.kind != 2)),
    "clip(heat, -1, area)\n + maximum(rain, 0)": lambda d: d.heat.clip(-1, d.area) + np.maximum(d.rain, 0),
    "heat * sin(2 * pi * time.dayofyear / 365)": lambda d: (
        d.heat * np.sin(2 * np.pi * d.time.dt.dayofyear / 365)
    ),
    "`area` * lon * time.month": lambda d: d.area * d.lon * d.time.dt.month,
}


def chunked(cube):
    return cube.chunk(time=7, lat=4)


def values_of(rows_of, source, text, **keys):
    table = dclust.open_table(source, derive={"x": text}, array=["x"], **keys)
    return table.to_xarray(rows_of(table)[..., 0])


@pytest.mark.parametrize("form", ["store", "numpy", "dask"])
def test_expressions_equal_xarray(form, cube, stored, rows_of):
    cube["rain"] = cube.rain.transpose("lon", "time", "lat")
    source = {"store": lambda: stored(chunked(cube)), "numpy": lambda: cube, "dask": lambda: chunked(cube)}[
        form
    ]()
    for text, oracle in EXPRESSIONS.items():
        found = values_of(rows_of, source, text, iselect={"lon": [5, 1, 2]})
        with np.errstate(all="ignore"):
            expected = oracle(cube).isel(lon=[5, 1, 2]).transpose(*found.dims)
        xr.testing.assert_allclose(found, expected.astype(found.dtype), rtol=1e-5, atol=1e-5)


def test_blocks_of_many_tiles(stored, rows_of):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 60000, (2, 700, 1100), np.uint16)
    packed = {"scale_factor": 0.5, "add_offset": 3.0, "_FillValue": np.uint16(7), "valid_max": 50000}
    data = xr.Dataset({"a": (("y", "x"), a), "b": (("x", "y"), b.T, packed)}, {"y": np.arange(700.0)})
    found = values_of(rows_of, stored(data.chunk(y=400, x=600)), "a - b + y")
    expected = a - np.where((b == 7) | (b > 50000), np.nan, b * 0.5 + 3) + np.arange(700)[:, None]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i8", "u8"])
def test_integers_do_not_wrap_round(dtype, stored, rows_of):
    top = np.iinfo(dtype).max
    a, b = np.array([[1, top, 3], [top, top, 5]], dtype)
    store = stored(xr.Dataset({"a": ("row", a), "b": ("row", b)}))
    a, b = a.astype(float), b.astype(float)
    for text, expected in {"a - b": a - b, "a + b": a + b, "-a * b": -a * b, "a ** -1": 1 / a}.items():
        np.testing.assert_allclose(values_of(rows_of, store, text), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 / a", [np.nan, -1, np.nan, 0.5]),
        ("1 / (1 / a)", [np.nan, -1, np.nan, 2]),
        ("log(a) < 5", [np.nan, np.nan, np.nan, 1]),
        ("a != 2", [1, 1, np.nan, 0]),
        ("a ** 0 + 1 ** a", [2, 2, np.nan, 2]),
        ("minimum(exp(1000 * a), 3)", [1, 0, np.nan, np.nan]),
        ("4 // a + 4 % a", [np.nan, -4, np.nan, 2]),
        ("where(a > 0, log2(a), 7)", [7, 7, np.nan, 1]),
        ("isnan(a) or a > 1", [0, 0, 1, 1]),
        ("not isnan(a) and a > 1", [0, 0, 0, 1]),
        ("where(a == 0, 9 ** 9 ** 9 ** 9, a)", [np.nan, -1, np.nan, 2]),
    ],
)
def test_undefined_results_are_missing(text, expected, rows_of):
    data = xr.Dataset({"a": ("row", [0, -1, np.nan, 2])})
    np.testing.assert_array_equal(values_of(rows_of, data, text), expected)


def test_a_derived_array_serves_in_every_role(cube, stored, rows_of):
    derive = {
        "twice": "2 * excess",
        "excess": "heat - rain",
        "w": "cos(radians(lat))",
        "is_clear": "cloud < 0.7",
        "class": "kind * 10 + (heat > 0)",
        "east": "lon > 0.25",
    }
    keys = {"where": {"is_clear": {"in": True}}, "weights": "w", "truth": "class", "iselect": {"lon": "east"}}
    table = dclust.open_table(stored(chunked(cube)), derive=derive, array=["twice", "rain"], **keys)
    part = cube.isel(lon=slice(3, None))
    expected = np.stack([2 * (part.heat - part.rain), part.rain], -1)
    np.testing.assert_array_equal(
        rows_of(table), np.where(part.cloud.values[..., None] < 0.7, expected, np.nan)
    )
    assert table.feature_names == ("twice", "rain")
    reader = pickle.loads(pickle.dumps(table.reader))
    weights = np.cos(np.radians(part.lat)).broadcast_like(part.heat).values.ravel()
    truth = ((part.heat > 0) + part.kind * 10).values.ravel()
    blocks, is_clear = list(map(reader, range(reader.layout.n_blocks))), part.cloud.values.ravel() < 0.7
    order = np.argsort(np.concatenate([block.positions() for block in blocks]))
    np.testing.assert_allclose(
        np.concatenate([b.weights for b in blocks])[order], weights[is_clear], rtol=1e-6
    )
    np.testing.assert_array_equal(
        np.concatenate([b.columns["truth"] for b in blocks])[order], truth[is_clear]
    )


def test_a_step_may_name_a_derived_array(cube, stored):
    table = dclust.open_table(stored(chunked(cube)), derive={"wet": "rain > 0"}, array=["heat"])
    expected = cube.heat.groupby((cube.rain > 0).rename("wet")).map(lambda part: part - part.mean())
    found = np.asarray(dclust.Anomaly(by="wet").fit_transform(table))
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def test_nodata_applies_to_the_sources_and_not_to_the_result(stored, rows_of):
    data = xr.Dataset({"a": ("x_", np.uint8([0, 4, 5])), "b": ("x_", np.uint8([1, 4, 2]))}, {"x_": [2, 0, 1]})
    np.testing.assert_array_equal(values_of(rows_of, stored(data), "a - b + x_", nodata=0), [np.nan, 0, 4])


def test_the_result_keeps_its_place_on_the_map(stored, scene, rows_of):
    store = stored(scene)
    table = dclust.open_table(store, derive={"r": "reflectance / 100"}, array="r", features=["band"])
    plain = dclust.open_table(store, array="reflectance", features=["band"])
    xr.testing.assert_identical(*(each.to_xarray(np.zeros((5, 7), int)) for each in (table, plain)))
    assert table.feature_names == plain.feature_names
    np.testing.assert_allclose(rows_of(table), rows_of(plain) / 100, rtol=1e-6)


def test_sources_are_paired_by_coordinate_and_named_in_backticks(tmp_path, rows_of):
    path = tmp_path / "groups.zarr"
    xr.Dataset({"µ": ("y", [1.0, 2, 3])}, {"y": [10, 20, 30]}).to_zarr(path, zarr_format=2)
    xr.Dataset({"b-8": ("y", [9.0, 300, 200, 100])}, {"y": [40, 30, 20, 10]}).to_zarr(
        path, group="g", zarr_format=2
    )
    np.testing.assert_array_equal(values_of(rows_of, path, "µ + `g/b-8`"), [101, 202, 303])


def test_sparse_counts(anndata, rows_of):
    path, counts = anndata
    table = dclust.open_table(path, derive={"logs": "log1p(X)"}, array="logs", absent_chunks="fill")
    np.testing.assert_allclose(rows_of(table), np.log1p(counts))
    assert table.feature_names[0] == "gene0"


def test_each_source_chunk_is_read_once_for_a_block(cube, stored, monkeypatch):
    derive = {"a": "heat + rain", "b": "a * heat", "c": "abs(rain)", "t": "heat > 0"}
    keys = {"array": ["a", "heat", "b"], "weights": "c", "truth": "t", "where": {"rain": {"min": -1}}}
    table = dclust.open_table(stored(chunked(cube)), derive=derive, **keys)
    fetched, fetch = Counter(), StoredArray.fetch

    def counting(array, numbers):
        for found in fetch(array, numbers):
            fetched[found[0]] += 1
            yield found

    monkeypatch.setattr(StoredArray, "fetch", counting)
    pickle.loads(pickle.dumps(table.reader))(0)
    assert {key.partition("/")[0] for key in fetched} == {"heat", "rain"}
    assert set(fetched.values()) == {1}


def test_integrity_and_the_fingerprint_cover_the_sources(cube, stored, rows_of):
    path = stored(chunked(cube))

    def opened(text="heat * kind", **keys):
        return dclust.open_table(path, derive={"x": text}, array=["x"], **keys)

    table = opened()
    zarr.open_array(path / "rain")[0] = 1
    assert opened().fingerprint() == table.fingerprint() != opened("heat + kind").fingerprint()
    zarr.open_array(path / "heat")[0] = 1
    assert (second := opened().fingerprint()) != table.fingerprint()
    with pytest.raises(InputChangedError, match="heat/c/0"):
        table.check_unchanged()
    with pytest.raises(InputChangedError, match="heat/c/0"):
        rows_of(table)
    zarr.open_array(path / "heat").attrs["scale_factor"] = 2.0
    assert (third := opened().fingerprint()) != second
    zarr.open_array(path / "heat").attrs["valid_max"] = 1.0
    assert opened().fingerprint() != third
    (path / "kind/c/0/0").unlink()
    with pytest.raises(InputError, match=r"kind/c/0/0 .* is absent"):
        opened()
    assert np.isnan(rows_of(opened(absent_chunks="missing"))[:, :4]).all()


def test_a_nightly_job_notices_unwritten_rows_in_a_source(tmp_path):
    array = zarr.create_array(tmp_path / "in", name="a", data=np.arange(1.0, 51), chunks=(100,))
    keys = {"store": str(tmp_path / "in"), "derive": {"x": "a + 1"}, "array": "x"}
    job = {"input": keys, "step": [{"use": "kmeans", "n_clusters": 2}], "nightly": {}}
    job["output"] = {"store": str(tmp_path / "out"), "report": False}
    dclust.run(job)
    assert dclust.run(job).up_to_date
    array.resize((60,))
    with pytest.raises(InputError, match=r"New rows of a .* only the fill"):
        dclust.run(job)
    array[50:] = 7
    assert dclust.run(job).n_valid_rows == 60


def test_the_plan_counts_the_memory_of_the_sources(tmp_path):
    names = [f"b{number}" for number in range(40)]
    for name in names:
        zarr.create_array(
            tmp_path / "in", name=name, shape=10**6, chunks=5 * 10**5, dtype="f4", fill_value=np.nan
        )

    def peak(text):
        keys = {"store": str(tmp_path / "in"), "derive": {"x": text}, "array": "x"}
        job = {"input": keys, "step": [{"use": "kmeans"}], "output": {"store": str(tmp_path / "out")}}
        return make_plan(Job.model_validate(job)).budget.reserve.read_bytes

    assert peak("+".join(names)) - peak("b0") == 39 * 4 * 5 * 10**5


def test_a_chain_of_derived_arrays_does_not_double_at_each_link(rows_of):
    derive = {f"a{n + 1}": f"(a{n} + a{n}) / 2" for n in range(60)}
    table = dclust.open_table(xr.Dataset({"a0": ("row", [1.0, 2])}), derive=derive, array="a60")
    assert rows_of(table).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "has no meaning"),
        ("__import__(`os`)", "unknown function"),
        ("heat.sum()", "holds only arrays"),
        ("heat.__class__", "unknown part of a date"),
        ("heat if rain else kind", "holds only arrays"),
        ("(heat for heat in rain)", "holds only arrays"),
        ("log(x=heat)", "holds only arrays"),
        ("log(*heat)", "holds only arrays"),
        ("heat * 1j", "holds only arrays"),
        ("heat ^ 2", r"written \*\*"),
        ("heat +", "is not an expression"),
        ("", "is not an expression"),
        ("`heat", "between two backticks"),
        ("lg(heat)", "Did you mean 'log'"),
        ("log(heat, 2)", "must be 1, not 2"),
        ("haet * 2", "Did you mean 'heat'"),
        ("heat > 0 & rain < 1", "each in parentheses"),
        ("(kind & 4) == 0", "set and clear"),
        ("x + 1", "x uses x"),
        ("1 + 2", "is one number"),
        ("heat * time", "time.dayofyear"),
        ("heat * lat.month", "not dates"),
        ("heat * 1" + "0" * 400, "too large"),
        ("heat * 0x" + "f" * 3900, "too large"),
        ("heat+" * 1000 + "1", "the limit is 4,000"),
        ("heat+" * 10**5 + "1", "more than 100,000"),
        ("-" * 3900 + "heat", "nested more than"),
        ("heat+" * 700 + "1", "nested more than"),
        ("(" * 1900 + "heat" + ")" * 1900, "nested"),
        ("(0<" * 40 + "heat" + "<1)" * 40, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_expressions_are_refused(text, message, cube):
    with pytest.raises(InputError, match=f"derive.*{message}"):
        dclust.open_table(cube, derive={"x": text}, array=["x"])


def test_names_and_shapes_that_clash_are_refused(cube, tmp_path):
    with pytest.raises(InputError, match="has an array 'heat' already"):
        dclust.open_table(cube, derive={"heat": "rain"}, array=["heat"])
    for name, shape in {"a": (4, 3), "b": (3,)}.items():
        zarr.create_array(tmp_path, name=name, data=np.ones(shape))
    with pytest.raises(InputError, match="does not fit"):
        dclust.open_table(tmp_path, derive={"x": "a * b"}, array="x")
