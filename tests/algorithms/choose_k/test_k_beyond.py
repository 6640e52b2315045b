import warnings

import numpy as np
import pytest

import dclust
from dclust.cli.summaries import show_run

CRITERIA = ["gap", "elbow", "silhouette", "calinski_harabasz", "bic"]
GRID = 12.0 * np.indices((5, 4)).reshape(2, -1).T
SCATTERED = 8 * np.random.default_rng(0).normal(size=(20, 10))


def groups(centres, n_each=60):
    noise = np.random.default_rng(1).normal(size=(n_each * len(centres), centres.shape[1]))
    return np.repeat(centres, n_each, axis=0) + noise


def choose(rows, ks, criterion):
    estimator = (dclust.GaussianMixture if criterion == "bic" else dclust.KMeans)(random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        choice = dclust.choose_k(estimator, rows, ks, criterion)
    said = [str(each.message).split()[5] for each in caught if "best k may lie" in str(each.message)]
    assert said == ([choice.beyond] if choice.beyond else [])
    return choice.best_k, choice.beyond


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("rows", [groups(GRID), groups(SCATTERED, 250)], ids=["grid", "scattered"])
def test_twenty_groups_lie_above_a_range_that_ends_at_eight(rows, criterion):
    assert choose(rows, range(2, 9), criterion)[1] == "above"


@pytest.mark.parametrize("criterion", CRITERIA)
def test_three_groups_lie_below_a_range_that_begins_at_five(criterion):
    assert choose(groups(20 * np.eye(3)), range(5, 9), criterion)[1] == "below"


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("k", "ks", "n_each"),
    [(2, range(2, 6), 60), (4, range(2, 7), 60), (4, range(2, 5), 1000), (4, range(4, 7), 60)],
)
def test_the_right_k_raises_no_alarm_even_at_an_end(k, ks, n_each, criterion):
    assert choose(groups(20 * np.eye(4)[:k], n_each), ks, criterion) == (k, None)


@pytest.mark.parametrize("criterion", ["gap", "bic"])
def test_a_single_group_lies_below_two_and_nothing_below_one(criterion):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 3)) if criterion == "bic" else rng.random((600, 3))
    assert choose(rows, range(2, 6), criterion)[1] == "below"
    assert choose(rows, range(1, 6), criterion) == (1, None)


@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
def test_the_record_the_summary_and_the_report_say_so(tmp_path, capsys):
    step = {"use": "kmeans", "n_clusters": {"min": 2, "max": 8}}
    table = dclust.open_table(groups(SCATTERED))
    run = dclust.run({"step": [step], "output": {"store": str(tmp_path)}}, table=table)
    show_run(run, as_json=False)
    assert dclust.status(tmp_path).steps[-1]["choice"]["beyond"] == "above"
    assert "may lie above the range" in capsys.readouterr().out
    assert "may lie above the range" in (tmp_path / "runs" / run.run_id / run.report).read_text()
