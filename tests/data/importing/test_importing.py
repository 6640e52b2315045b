import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from dclust import InputError, open_table
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options
from dclust.data.output.examples import write_example
from dclust.data.output.new_stores import write_store

CLEAN = "length,mass,kind\n1.5,20,oak\n-2.25,1300,elm\n3e-1,7,oak\n"
DATA = [[1.5, 20], [-2.25, 1300], [0.3, 7]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def imported(tmp_path):
    def run(content, name="table.csv", force=True, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = import_file(tmp_path / name, tmp_path / "out.zarr", Options(**options), force)
        return source, xr.open_zarr(tmp_path / "out.zarr").load()

    return run


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "mark and carriage returns": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("oak\n", "oak\n\n,,\n  \n"),
    "title": "Trees of 2024\n\n" + CLEAN,
    "padded title": "Trees, 2024;;\n;;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "padded cells": CLEAN.replace(",", " ,  "),
    "quoted": '"length","mass","kind"\n"1,5","20","oak"\n"-2,25","1300","elm"\n"0,3","+7","oak"\n',
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row numbers": ",length,mass,kind\n0,1.5,20,oak\n1,-2.25,1300,elm\n2,0.3,7,oak\n",
    "padded and quoted": CLEAN.replace("20,oak", ' "20", "oak"'),
    "aligned": "length mass kind\r\n   1.5   20 oak \r\n -2.25 1300 elm\r\n  3e-1    7 oak  ",
    "from NumPy": "# " + CLEAN.replace(",", " "),
    "minus sign": CLEAN.replace("-2", "\N{MINUS SIGN}2"),
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_spreadsheets_save_them_give_the_same_store(imported, form):
    source, store = imported(SAME[form], truth="kind")
    assert store["data"].values.tolist() == DATA
    assert store.truth.values.tolist() == ["oak", "elm", "oak"]
    assert source.taken == store.feature.values.tolist() == ["length", "mass"]


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.replace("oak", "ök").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("1300", '"1,300"'), "Line 3 .* '1,300' .*--thousands", {"thousands": ","}),
        (EUROPEAN.replace("1300", "1.300"), "Line 3 .* '1.300' .*--thousands", {"thousands": "."}),
        (CLEAN.replace("length,mass", "400,500"), "--header", {"header": True}),
        (CLEAN.replace("length,mass", "2020,2019"), "--header", {"header": True}),
        ("Trees, by hand, in May\n" + CLEAN, "--skip-rows 1", {"skip_rows": 1}),
        (CLEAN.replace("kind\n", "kind\nm,kg,\n"), "Line 2 .* units", {"skip_rows": 1}),
    ],
)
def test_what_is_unclear_is_asked_and_the_option_settles_it(imported, content, message, options):
    with pytest.raises(InputError, match=message):
        imported(content)
    assert imported(content, **options)[1]["data"].values.tolist() == DATA


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\nx,y\nz,w\n", "no column of numbers"),
        ("a;b\n1,234;5\n2,500;6\n", "--decimal ',' or --thousands"),
        ("mass\n1,5\n2,5\n", "--decimal"),
        ("a b c\n1 2 3\n4  6\n7 8 9\n", "Line 3 .* has 2 cells.*--delimiter"),
        ("a,b,c\n1,2\n3,4\n", "Line 1 .* 3 cells filled"),
        (CLEAN + "4.5\n", "Line 5 .* has 1 cells"),
        (CLEAN + "Total,1327,\n", "Line 5 .* 'Total'"),
        (CLEAN.replace("20,oak", '20,"oak'), "Line 2 .* quote"),
        (CLEAN.replace("20", "20%").replace("1300", "13%").replace(",7", ",7%"), "plain numbers"),
    ],
)
def test_a_faulty_file_is_refused_and_nothing_is_stored(imported, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        imported(content)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


@pytest.mark.parametrize(
    "content",
    [
        "id,400,410,420\na,12,13,19\nb,14,15,17\nc,9,14,17\n",
        "4000,3998,3996\n0.12,0.13,0.9\n0.14,0.11,0.1\n",
        "land,2019,2020\na,15,25\nb,25,15\nc,11,12\n",
        "0,1,2\n1,5,7\n2,3,9\n",
        "?,1.5\n2,3\n5,6\n",
    ],
)
def test_a_first_row_that_may_be_names_or_data_is_asked_about(imported, content):
    with pytest.raises(InputError, match="--header or --no-header"):
        imported(content)


@pytest.mark.parametrize("content", ["1,2,3\n4,5,6\n7,8,9\n", "5,3\n1.5,2.5\n7,0.5\n", "NA,NA\n2,3\n5,6\n"])
def test_a_first_row_of_data_is_kept(imported, content):
    assert imported(content)[0].shape[0] == 3


MEASURED = np.random.default_rng(0).uniform(1, 9, (30, 3)).round(2)


def with_labels(rows, labels):
    return "".join(f"{label},{','.join(map(str, row))}\n" for label, row in zip(labels, rows, strict=True))


SAMPLES = "name,a,b,c\n" + with_labels(MEASURED, [f"s{number}" for number in range(30)])


@pytest.mark.parametrize(
    "footer",
    [
        "Mean,5,5,5\n",
        "AVERAGE:,5,,\n\n",
        "Std. dev.,2,2,2\nMax,9,9,9\nSource: us,,,\n",
        "Grand Total,1,2,3\n",
        ",,Total,7\n",
        with_labels([MEASURED.mean(axis=0).round(3)], ["Mittelwert"]),
        with_labels([MEASURED.mean(axis=0), MEASURED.std(axis=0)], ["", ""]),
        with_labels([MEASURED.sum(axis=0).round(1)], [""]),
    ],
)
def test_rows_that_sum_up_the_table_are_asked_about(imported, footer):
    with pytest.raises(InputError, match=r"Line 32 .* --last-line 31 "):
        imported(SAMPLES + footer)
    source, store = imported(SAMPLES + footer + "A remark\n", last_line=31)
    np.testing.assert_array_equal(store["data"], MEASURED)
    assert source.notes == []


def test_a_row_that_only_looks_like_a_summary_is_kept_and_named(imported):
    source, _ = imported(SAMPLES + "mean,5,5,5\n", last_line=32)
    assert source.shape == (31, 3)
    assert source.notes == ["Line 32 is labelled 'mean', and was taken as data."]


def test_subtotals_are_not_left_behind_by_cutting_off_the_total(imported):
    with pytest.raises(InputError, match=r"Line 4 .* 'oak Total'.* Remove every such row"):
        imported(SAMPLES.replace("s2,", "oak Total,") + "Grand Total,1,2,3\n")


@pytest.mark.parametrize("n_groups", [1, 2, 10])
def test_the_average_of_each_group_is_not_taken_for_a_grade(imported, n_groups):
    groups = [[*rows, rows.mean(axis=0).round(1), rows.std(axis=0)] for rows in np.split(MEASURED, 10)]
    content = "".join(with_labels(rows, [*"abc", "Average", "SD"]) for rows in groups[:n_groups])
    with pytest.raises(InputError, match=r"Line 4 .* 'Average'"):
        imported(content, header=False)


@pytest.mark.parametrize(
    "content",
    [
        with_labels(MEASURED, ["good", "average", "average"] * 10),
        with_labels(MEASURED, ["low", "average", "high"] * 10),
        with_labels(MEASURED[:5], ["Average", "Good", "Poor", "Good", "Average"]),
        with_labels(MEASURED, ["good"] * 27 + ["below average", "good", "Above Average"]),
        with_labels(MEASURED, [*"abcdefghijklmnopqrstuvwxyz", "Mean Girls", "SD", "Min", "Max"]),
        "1000," * 20 + "900\n" + ("0," * 20 + "0\n") * 5000,
        "1.5,2.5\n" * 20,
    ],
    ids=["grades", "grades in turn", "few grades", "rare grades", "names", "counts", "constant"],
)
def test_data_is_not_taken_for_a_summary(imported, content):
    assert imported(content, header=False)[0].shape[0] == content.count("\n")


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_data_frame_without_names_gives_its_values(imported, width):
    values = np.arange(4 * width).reshape(4, width) ** 2
    np.testing.assert_array_equal(imported(pd.DataFrame(values).to_csv())[1]["data"], values)


def test_a_number_for_no_value_is_found_in_any_spelling(imported):
    content = "a;b;kind\n1,5;-999,00;None\n-999;4,5;?\n2;3;\n4;5;oak\n"
    source, store = imported(content, missing=["-999", "?"], truth="kind")
    np.testing.assert_array_equal(store["data"], [[1.5, np.nan], [np.nan, 4.5], [2, 3], [4, 5]])
    assert store.truth.values.tolist() == ["None", "", "", "oak"]
    assert "The column 'kind' is blank in 2 of the rows." in source.notes


def test_no_two_features_share_a_name(imported):
    assert imported("a,a,a.1\n1,2,3\n")[0].taken == ["a.0", "a.1.1", "a.1.2"]


def test_one_bad_cell_far_down_is_named_and_never_costs_its_column(imported):
    values = np.random.default_rng(0).normal(size=(150_000, 2))
    lines = [f"{a!r},{b!r}" for a, b in values.tolist()]
    lines[140_000], values[140_000] = "1,oops", (1, np.nan)
    content = "a,b\n \n" + "\n".join(lines)
    with pytest.raises(InputError, match=r"Line 140003 .* 'oops' in the column 'b'"):
        imported(content)
    source, store = imported(content, missing=["oops"])
    np.testing.assert_array_equal(store["data"], values)
    assert source.notes == ["The column 'b' is blank in 1 of the rows."]


def test_it_says_what_it_left_and_keeps_ids_as_they_are_written(imported):
    content = "code,a,b,note,class,spare\n007,1,NA,fine,2,\n010,2,5,,,\n"
    source, store = imported(content, ids="code", truth="class", drop=["a"])
    assert source.left == {"a": "--drop", "note": "text, such as 'fine'", "spare": "empty"}
    assert (store.ids.values.tolist(), store.truth.values.tolist()) == (["007", "010"], [2, -2])
    with pytest.raises(InputError, match="Did you mean 'class'"):
        imported(content, truth="Class")


def test_a_compressed_file_without_a_header_keeps_its_first_row(imported):
    _, store = imported(gzip.compress(b"1.5 20\n-2.25 1300\n0.3 7\n"), "table.txt.gz")
    assert store["data"].values.tolist() == DATA


def test_a_long_file_of_aligned_columns_keeps_its_cells_in_place(imported):
    values = np.random.default_rng(0).integers(0, 1200, (200_000, 2))
    _, store = imported("".join(f'{a:4d} {b:4d} "a  b"\n' for a, b in values.tolist()), ids="x2")
    np.testing.assert_array_equal(store["data"], values)
    assert set(store.ids.values.tolist()) == {"a  b"}


@pytest.mark.parametrize(("gap", "options"), [("  ", []), (",", ["--encoding", "cp1252"])])
def test_a_fault_early_in_a_long_file_ends_the_command_cleanly(tmp_path, gap, options):
    (tmp_path / "t.txt").write_text(("a b\n1 7\n1 2 3\n" + f"9.{'0' * 200} 3\n" * 100_000).replace(" ", gap))
    command = [sys.executable, "-m", "dclust", "import", tmp_path / "t.txt", tmp_path / "t.zarr", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2, done.stderr
    assert "Line 3" in done.stderr


def test_a_store_is_replaced_only_when_asked_and_only_by_a_whole_one(imported, tmp_path):
    imported(CLEAN)
    with pytest.raises(InputError, match="--force"):
        imported("a\n1\n", force=False)
    with pytest.raises(InputError):
        imported(CLEAN + "x,y,z\n")
    assert zarr.open_array(tmp_path / "out.zarr/data")[...].tolist() == DATA
    assert imported("a\n1\n")[1]["data"].shape == (1, 1)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").touch()
    with pytest.raises(InputError, match="not a Zarr store"):
        write_example("iris", tmp_path / "photos", force=True)


def test_what_appears_while_a_store_is_written_is_kept(tmp_path):
    def batches():
        write_example("iris", tmp_path / "new")
        yield {"data": np.ones((2, 2))}

    with pytest.raises(InputError, match="--force"):
        write_store(tmp_path / "new", batches(), 2)
    assert open_table(tmp_path / "new").shape == (150, 4)


def test_the_working_directory_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="in use"):
        write_example("iris", ".")


def test_parquet_with_lists_and_categories(imported, tmp_path):
    vectors = [np.float32([1, 2]), None, np.float32([5, 6])]
    columns = {"v": vectors, "w": np.float32([7, 8, 9]), "kind": pd.Categorical(["a", "b", "a"]), "text": "x"}
    pd.DataFrame(columns, index=[5, 3, 9]).to_parquet(tmp_path / "t.parquet")
    source, store = imported(None, "t.parquet", truth="kind")
    np.testing.assert_array_equal(
        store["data"], np.float32([[1, 2, 7], [np.nan, np.nan, 8], [5, 6, 9]]), strict=True
    )
    assert store.feature.values.tolist() == ["v[0]", "v[1]", "w"]
    assert store.truth.values.tolist() == ["a", "b", "a"]
    assert set(source.left) == {"text", "__index_level_0__"}


def test_npy_keeps_its_type_and_never_unpickles(imported, tmp_path):
    values = np.asfortranarray(np.arange(12, dtype=">i2").reshape(4, 3))
    np.save(tmp_path / "a.npy", values)
    np.testing.assert_array_equal(imported(None, "a.npy")[1]["data"], values.astype("i2"), strict=True)
    with pytest.raises(InputError, match="--truth does not apply"):
        imported(None, "a.npy", truth="0")
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(InputError, match="plain numbers"):
        imported(None, "a.npy")


@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "t.csv.gz"])
def test_a_file_of_another_kind_than_its_name_is_refused(imported, name):
    with pytest.raises(InputError, match=name):
        imported(CLEAN, name)


def test_examples(tmp_path, rows_of):
    from sklearn.datasets import load_iris

    write_example("iris", tmp_path / "iris")
    np.testing.assert_array_equal(rows_of(open_table(tmp_path / "iris")), load_iris().data)
    assert write_example("blobs", tmp_path / "blobs", 70_000, 40, 7) == (70_000, 40, 7)
    blobs = xr.open_zarr(tmp_path / "blobs").load()
    assert np.bincount(blobs.truth).tolist() == [10_000] * 7
    np.testing.assert_allclose(blobs["data"].groupby(blobs.truth).std(), 1, atol=0.05)
    with pytest.raises(InputError, match="--rows applies only to blobs"):
        write_example("digits", tmp_path / "digits", rows=5)
