import pytest

from benchmarks.interfaces.cells import Cell, balanced_cells, every_cell
from benchmarks.interfaces.subjects import ESTIMATORS, METRICS
from benchmarks.interfaces.tables import Result
from dclust import metrics
from dclust.algorithms.registry import ALGORITHMS


def test_every_estimator_and_metric_is_timed():
    assert ESTIMATORS.keys() == ALGORITHMS.keys()
    assert METRICS.keys() == set(metrics.__all__)
    for use, subject in ESTIMATORS.items():
        offered = {name for name in ("fit", "predict", "transform") if hasattr(ALGORITHMS[use].load(), name)}
        assert offered <= set(subject.methods), use
    assert {cell.call for cell in balanced_cells()} == {cell.call for cell in every_cell()}


@pytest.mark.parametrize(
    ("size", "ours", "theirs", "is_lost"),
    [
        ("tiny", 0.004, 0.001, False),
        ("tiny", 0.015, 0.01, False),
        ("tiny", 0.025, 0.01, True),
        ("large", 0.015, 0.01, True),
        ("large", 0.009, 0.01, False),
    ],
)
def test_a_peer_wins_only_beyond_the_allowance(size, ours, theirs, is_lost):
    assert Result(Cell("pca.fit", "numpy", size, "uint8"), ours, {"sklearn": theirs}).is_lost == is_lost
