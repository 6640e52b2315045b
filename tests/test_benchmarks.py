from inspect import getmembers, isfunction, signature
from itertools import product

import pytest

import dclust
from benchmarks.interfaces.cells import DTYPES, Cell, balanced_cells, every_cell
from benchmarks.interfaces.inputs import Store
from benchmarks.interfaces.measure import measure
from benchmarks.interfaces.subjects import ESTIMATORS, FUNCTIONS
from benchmarks.interfaces.tables import Result
from dclust import metrics
from dclust.algorithms.registry import ALGORITHMS


@pytest.mark.parametrize("use", ALGORITHMS)
def test_every_method_that_takes_rows_is_timed(use):
    methods = getmembers(getattr(dclust, ALGORITHMS[use]), isfunction)
    offered = {name for name, method in methods if name[0] != "_" and "X" in signature(method).parameters}
    only_two_others = {"fit_predict", "fit_transform"}
    learns_nothing = {"fit"} if use in ("normalize", "log") else set()
    assert offered - only_two_others - learns_nothing == set(ESTIMATORS[use].methods)


def test_every_function_is_timed():
    assert FUNCTIONS.keys() == {"choose_k", *(f"metrics.{name}" for name in metrics.__all__)}


def test_the_grid_is_whole_and_its_sample_has_every_call():
    cells = every_cell()
    assert {(*cell[:3], dtype) for cell, dtype in product(cells, DTYPES)} == set(cells)
    assert {cell.call for cell in balanced_cells()} == {cell.call for cell in cells}


def test_a_cell_that_fails_spares_the_others(tmp_path, capsys):
    good, bad = (Cell(f"pca.{method}", "zarr", "tiny", "uint8") for method in ("inverse_transform", "absent"))
    Store(tmp_path, good.input).write()
    assert list(measure("sklearn", tmp_path, [bad, good])) == [str(good)]
    assert f"{bad} failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "theirs", "is_lost"), [(0.004, 0.001, False), (0.015, 0.01, True), (0.009, 0.01, False)]
)
def test_a_peer_wins_only_where_the_time_can_be_noticed(ours, theirs, is_lost):
    assert Result(Cell("pca.fit", "numpy", "tiny", "uint8"), ours, {"sklearn": theirs}).is_lost == is_lost
