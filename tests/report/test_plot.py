import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix, silhouette_score

import dclust
from dclust import plot
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.passes import reduce
from dclust.metrics.names import METRICS
from dclust.report.sampling import sample_of
from dclust.report.verdict import metric_title
from dclust.report.wording import measure, percent

X, BLOB = make_blobs([150, 100, 50], n_features=4, random_state=0)
FORMULA = r"$\nope{$"


@pytest.fixture
def ax():
    """Whatever is drawn on it must also render."""
    axes = Figure().add_subplot()
    yield axes
    axes.figure.draw_without_rendering()


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def cells(ax):
    return np.reshape([text.get_text() for text in ax.texts], (len(ticks(ax.yaxis)), -1))


def test_a_colour_depends_on_the_id_alone():
    every = plot.colours(np.arange(-2, 1000))
    np.testing.assert_array_equal(plot.colours([700, 3, -1]), every[[702, 5, 1]])
    assert len(np.unique(every.round(2), axis=0)) > 990
    assert every[0, 3] == 0


def test_without_axes_a_figure_is_made():
    pyplot.switch_backend("agg")
    ax = plot.sizes(np.array([0, 0, 2, -1, -2]))
    assert ticks(ax.yaxis) == ["noise", "0", "2"]
    assert [bar.get_width() for bar in ax.patches] == [1, 2, 1]
    pyplot.close(ax.figure)


@pytest.mark.parametrize("form", [np.asarray, lambda rows: da.from_array(rows, (70, -1))])
def test_the_scatter_is_the_principal_plane(ax, form):
    assert plot.scatter(form(X), BLOB, ax=ax) is ax
    points = np.abs(ax.collections[0].get_offsets())
    expected = np.abs(PCA(2).fit_transform(X))
    order, expected_order = points[:, 0].argsort(), expected[:, 0].argsort()
    np.testing.assert_allclose(points[order], expected[expected_order], atol=1e-8)
    found = ax.collections[0].get_facecolors()[order, :3]
    np.testing.assert_array_equal(found, plot.colours(BLOB[expected_order])[:, :3])


def test_far_rows_are_counted_and_left_out(ax):
    plot.scatter(np.vstack([X[:, :2], [1e9, 0]]), ax=ax)
    assert ax.get_xlim()[1] < 100
    assert ax.get_title("right") == "1 far row not shown"


def test_names_are_not_formulas(ax):
    frame = pd.DataFrame(X[:, :2], columns=[FORMULA, "b"])
    plot.scatter(frame, np.array([FORMULA, "b", "c"])[BLOB], ax=ax)
    assert ax.get_xlabel() == FORMULA
    assert {text.get_text() for text in ax.texts} == {FORMULA, "b", "c"}


def test_the_sample_is_even_when_blocks_are_not():
    blocks = Blocks.of(np.arange(2e6).reshape(-1, 1))
    # The first half keeps one row in ten.
    blocks = blocks.then(lambda block: block.where((block.rows[:, 0] >= 1e6) | (block.rows[:, 0] % 10 == 0)))
    rows = drive(reduce(blocks, lambda block: sample_of(5000, ["rows"], block))).columns["rows"]
    assert blocks.layout.n_blocks > 4
    assert len(np.unique(rows)) == 5000
    assert np.mean(rows < 1e6) == pytest.approx(1 / 11, abs=0.015)


def test_centres_are_the_means(ax):
    plot.centres(pd.DataFrame(X, columns=[FORMULA, *"bcd"]), BLOB, ax=ax)
    expected = [*(X[blob == BLOB].mean(axis=0) for blob in range(3)), X.mean(axis=0)]
    np.testing.assert_allclose(cells(ax).astype(float), expected, atol=0.051)
    assert ticks(ax.xaxis)[0] == FORMULA


def test_contingency(ax):
    labels = np.where(np.arange(300) % 7, (BLOB + 1) % 3, 0)
    plot.contingency(BLOB, labels, ax=ax)
    expected = confusion_matrix(labels, BLOB)[list(map(int, ticks(ax.yaxis)))]
    np.testing.assert_array_equal(np.where(cells(ax) == "", "0", cells(ax)).astype(int), expected)
    assert expected.argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "lat", "time")])
def test_a_map_has_north_up_and_skips_an_empty_slice(ax, dims):
    labels = np.random.default_rng(0).integers(5, size=(3, 40, 1300))
    labels[2] = -2
    coords = {
        "time": pd.date_range("2020", periods=3),
        "lat": np.arange(40.0) + 5,
        "lon": np.arange(1300) / 10,
    }
    plot.label_map(xr.DataArray(labels, coords).transpose(*dims).chunk(lon=500, time=1), ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array() / 255, plot.colours(labels[1, :, ::3]), atol=0.003)
    assert ax.images[0].get_extent()[2:] == [44.5, 4.5]
    assert (ax.get_ylim(), ax.get_xlabel()) == ((4.5, 44.5), "lon")


def test_a_bare_map_is_an_image(ax):
    assert plot.label_map(BLOB.reshape(15, 20), ax=ax).get_ylim() == (14.5, -0.5)
    with pytest.raises(dclust.InputError, match="grid"):
        plot.label_map(BLOB, ax=ax)


def test_explained_variance_goes_past_the_cut(ax):
    plot.explained_variance(dclust.PCA(0.5).fit(X), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), PCA().fit(X).explained_variance_ratio_.cumsum())
    assert ax.lines[1].get_xdata()[0] == PCA(0.5).fit(X).n_components_


def test_loadings(ax):
    plot.loadings(dclust.PCA(2).fit(X), list("abcd"), ax=ax)
    np.testing.assert_allclose(cells(ax).astype(float), PCA(2).fit(X).components_.T, atol=0.0051)


def test_convergence_is_the_inertia_of_each_iteration(ax):
    fits = [dclust.KMeans(3, init=X[BLOB == 0][:3], max_iter=n).fit(X) for n in (1, 2, 3)]
    values = plot.convergence(fits[2], ax=ax).lines[0].get_ydata()
    np.testing.assert_allclose(values[1:], [fit.inertia_ for fit in fits[:2]])
    with pytest.raises(dclust.InputError, match="PCA lacks"):
        plot.convergence(dclust.PCA().fit(X), ax=ax)


def test_silhouette(ax):
    plot.silhouette(X, BLOB, ax=ax)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(silhouette_score(X, BLOB))


@pytest.mark.parametrize(
    ("labels", "names", "ids"),
    [
        (np.array(["c", "a", "b"])[BLOB], ["c", "a", "b"], [2, 0, 1]),
        (np.array([7.0, -1, 3])[BLOB], ["7", "noise", "3"], [7, -1, 3]),
        (np.array([0.7, 0.1, 0.5])[BLOB], ["0.7", "0.1", "0.5"], [2, 0, 1]),
    ],
)
def test_labels_of_any_kind_have_one_name_and_colour_in_every_figure(labels, names, ids):
    bands, bars, means, counts, points = Figure().subplots(5)
    expected = plot.colours(ids)
    assert ticks(plot.silhouette(X, labels, ax=bands).yaxis) == names
    np.testing.assert_array_equal(bands.collections[0].get_facecolors(), expected)
    found = dict(zip(ticks(plot.sizes(labels, ax=bars).yaxis), bars.patches, strict=True))
    np.testing.assert_array_equal([found[name].get_facecolor() for name in names], expected)
    assert ticks(plot.centres(X, labels, ax=means).yaxis) == [*names, "All"]
    assert ticks(plot.contingency(BLOB, labels, ax=counts).yaxis) == names
    dots = plot.scatter(X[:, :2], labels, ax=points).collections[0]
    by_position = dots.get_facecolors()[dots.get_offsets()[:, 0].argsort(), :3]
    np.testing.assert_array_equal(by_position, expected[BLOB[X[:, 0].argsort()], :3])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.label_map(np.full((3, 3), 0.5)), "whole numbers"),
        (lambda: plot.label_map(np.full((3, 3), 2**40)), "whole numbers"),
        (lambda: plot.label_map(np.full((3, 3), "a")), "whole numbers"),
        (lambda: plot.scatter(X, np.full(300, -2)), "every one is -2"),
        (lambda: plot.centres(X, np.full(300, -2)), "every one is -2"),
        (lambda: plot.sizes([-2, -2]), "each is -2"),
        (lambda: plot.sizes([]), "no labels"),
        (lambda: plot.ellipses(dclust.KMeans(2).fit(X), X), "KMeans lacks"),
        (lambda: plot.loadings(dclust.PCA(2).fit(X), ["a"]), "1 names, but 4 features"),
        (lambda: plot.dendrogram(dclust.AgglomerativeClustering(1).fit(X[:1])), "two rows"),
    ],
)
def test_what_cannot_be_drawn_is_named(draw, message):
    with pytest.raises(dclust.InputError, match=message):
        draw()


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_lie_two_deviations_out(ax, kind):
    mixture = dclust.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:, :2])
    outline = plot.ellipses(mixture, X[:, :2], ax=ax).collections[1].get_segments()[0]
    top = mixture.weights_.argmax()
    precision = mixture.precisions_ if kind == "tied" else mixture.precisions_[top]
    precision = precision if np.ndim(precision) == 2 else np.eye(2) * precision
    offsets = outline - mixture.means_[top]
    np.testing.assert_allclose((offsets @ precision * offsets).sum(axis=1), 4)


def test_a_small_dendrogram_names_and_colours_its_leaves(ax):
    model, names = dclust.AgglomerativeClustering(3).fit(X[:20]), [f"{FORMULA}{n}" for n in range(20)]
    plot.dendrogram(model, names, ax=ax)
    order = hierarchy.leaves_list(model.linkage_matrix_)
    assert ticks(ax.yaxis) == [names[leaf] for leaf in order]
    np.testing.assert_array_equal(ax.collections[1].get_facecolors(), plot.colours(model.labels_[order]))
    assert np.count_nonzero(model.distances_ > ax.lines[0].get_xdata()[0]) == 2


def test_a_large_dendrogram_counts_its_branches(ax):
    plot.dendrogram(dclust.AgglomerativeClustering(3).fit(X), ax=ax)
    assert sum(map(int, ticks(ax.yaxis))) == len(X)


def test_u_matrix(ax):
    som = dclust.SelfOrganizingMap((3, 4), topology="hexagonal", random_state=0).fit(X)
    np.testing.assert_array_equal(plot.u_matrix(som, ax=ax).collections[0].get_array(), som.u_matrix_.ravel())


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [(1000000.26, 2, "1,000,000.3"), (-0.001, 5, "0.0"), (1.234e-9, 1e-10, "1.23e-09"), (7.0, 0, "7")],
)
def test_a_measure_has_the_digits_that_tell_clusters_apart(value, spread, text):
    assert measure(value, spread) == text


def test_every_metric_has_a_title():
    assert len(set(map(metric_title, METRICS))) == len(METRICS)


def test_a_share_is_never_rounded_to_none_or_all():
    assert list(map(percent, [0, 1e-6, 0.0996, 0.9999, 1])) == ["0%", "<0.1%", "10%", ">99.9%", "100%"]
