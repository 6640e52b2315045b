import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dclust import InputError, SelfOrganizingMap
from dclust.algorithms.som.lattice import Lattice
from dclust.algorithms.som.training import OnlineTraining
from dclust.engine.block import Block
from dclust.engine.layout import Layout

SQUARE = np.random.default_rng(0).random((2000, 2))
ALGORITHMS = ["batch", "online"]
TOPOLOGIES = ["rectangular", "hexagonal"]


def neighbourhood(places, sigma):
    return np.exp(-cdist(places, places, "sqeuclidean") / (2 * sigma**2))


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("shape", [(4, 5), (1, 7), (3, 1)])
def test_batch_epochs_are_the_formula(shape, topology):
    rng = np.random.default_rng(0)
    rows, units = rng.normal(size=(300, 3)), rng.normal(size=(np.prod(shape), 3))
    model = SelfOrganizingMap(shape, topology=topology, init=units, n_epochs=5, sigma=2).fit(rows)
    for sigma in np.geomspace(2, 0.5, 5):
        pulls = neighbourhood(model.unit_positions_, sigma)[:, cdist(rows, units).argmin(axis=1)]
        units = pulls @ rows / pulls.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.cluster_centers_, units, atol=1e-12)


@pytest.mark.parametrize("hexagonal", [False, True])
def test_online_steps_are_kohonens_rule(hexagonal):
    rng, lattice = np.random.default_rng(0), Lattice(5, 7, hexagonal)
    rows, units = rng.normal(size=(100, 3)), rng.normal(size=(35, 3))
    trained = OnlineTraining(units, lattice, 1, (2, 0.5), (0.5, 0.01), seed=1)(
        Block(Layout((100,), (100,)), None, rows)
    )
    shown = rows[np.random.default_rng(1).permutation(100)]
    for row, sigma, rate in zip(shown, np.geomspace(2, 0.5, 100), np.geomspace(0.5, 0.01, 100), strict=True):
        pull = neighbourhood(lattice.places, sigma)[cdist([row], units).argmin()]
        units = units + rate * pull[:, None] * (row - units)
    np.testing.assert_allclose(trained, units, atol=1e-5)


@pytest.mark.parametrize(("topology", "n_touching"), [("rectangular", 8), ("hexagonal", 6)])
def test_diagnostics_are_their_definitions(topology, n_touching):
    rows = np.random.default_rng(0).normal(size=(500, 5))
    model = SelfOrganizingMap((5, 6), topology=topology).fit(rows)
    units, distances = model.cluster_centers_, cdist(rows, model.cluster_centers_)
    touching = (cdist(model.unit_positions_, model.unit_positions_) < 1.5) & ~np.eye(30, dtype=bool)
    assert touching.sum(axis=1).max() == n_touching
    first, second = distances.argsort(axis=1)[:, :2].T

    np.testing.assert_array_equal(model.labels_, first)
    np.testing.assert_allclose(model.transform(rows), distances)
    np.testing.assert_array_equal(model.hits_, np.bincount(first, minlength=30).reshape(5, 6))
    np.testing.assert_allclose(model.u_matrix_.ravel(), cdist(units, units).mean(axis=1, where=touching))
    assert model.quantization_error_ == pytest.approx(distances.min(axis=1).mean())
    assert model.quantization_error(rows[:50]) == pytest.approx(distances[:50].min(axis=1).mean())
    assert model.topographic_error_ == pytest.approx(1 - touching[first, second].mean())
    assert model.topographic_error(rows[:50]) == pytest.approx(1 - touching[first, second][:50].mean())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("init", ["pca", "random"])
def test_the_map_unfolds_over_a_square(algorithm, topology, init):
    model = SelfOrganizingMap((8, 8), algorithm=algorithm, topology=topology, init=init, random_state=0)
    model.fit(SQUARE)
    assert model.topographic_error_ < 0.05
    # The centres of 8 x 8 equal cells would give 0.048.
    assert model.quantization_error_ < 0.052


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_chain_orders_itself_along_a_line(algorithm):
    model = SelfOrganizingMap(12, algorithm=algorithm, init="random", random_state=0).fit(SQUARE[:, :1])
    assert abs(np.sign(np.diff(model.cluster_centers_[:, 0])).sum()) == 11


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e25, 0), (1, 1e4)])
def test_units_do_not_matter(algorithm, factor, offset):
    model = SelfOrganizingMap((5, 5), algorithm=algorithm, random_state=0)
    expected = model.fit(SQUARE).quantization_error_
    found = model.fit((SQUARE * factor + offset).astype(np.float32)).quantization_error_
    assert found / factor == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("rows", [np.ones((1, 3)), np.ones((40, 3)), np.eye(3)])
def test_more_units_than_distinct_rows(algorithm, rows):
    model = SelfOrganizingMap((2, 60), algorithm=algorithm, random_state=0).fit(rows)
    assert np.isfinite(model.cluster_centers_).all()
    assert model.quantization_error_ < 0.1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_cluster_gives_the_same_map_of_sorted_rows(client, algorithm):
    shuffled = np.random.default_rng(0).random((60_000, 4))
    rows = shuffled[shuffled[:, 0].argsort()]
    parameters = {"algorithm": algorithm, "n_epochs": 5, "random_state": 0}
    local = SelfOrganizingMap((4, 4), **parameters).fit(rows)
    remote = SelfOrganizingMap((4, 4), **parameters).fit(da.from_array(rows, chunks=(7000, 4)))
    np.testing.assert_array_equal(remote.labels_.compute(), local.labels_)
    assert remote.hits_.sum() == 60_000
    assert remote.quantization_error_ == pytest.approx(local.fit(shuffled).quantization_error_, rel=0.03)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({"learning_rate": 0.1}, SQUARE, "no learning rate"),
        ({"sigma": 0.1}, SQUARE, "at least sigma_final"),
        ({"init": np.zeros((3, 2))}, SQUARE, r"\(100, 2\)"),
        ({"algorithm": "online"}, da.zeros((10**10, 4), chunks=(10**7, 4)), "hours.*algorithm='batch'"),
    ],
)
def test_refusals(parameters, rows, message):
    with pytest.raises(InputError, match=message):
        SelfOrganizingMap(**parameters).fit(rows)
