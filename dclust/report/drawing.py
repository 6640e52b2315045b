"""Which figures a run gets, and each as SVG."""

import io
import threading
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.layout_engine import ConstrainedLayoutEngine

from dclust.report import curve_figures as curves
from dclust.report import spatial_figures as spatial
from dclust.report.cloud import Cloud
from dclust.report.colours import FAINT, INK
from dclust.report.sketch import Sketch
from dclust.report.wording import choice_in_words

if TYPE_CHECKING:
    from dclust.service.store.model import Model
    from dclust.service.store.record import Run

_WIDTH = 5.0  # inches, at which text is still legible on a phone
_DPI = 180  # two dots for each of the 450 pixels that the page gives a figure
_MOST_RIVALS = 5
_STYLE: Any = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "svg.fonttype": "none",  # text stays text, in the page's font
    "svg.hashsalt": "dclust",
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], FAINT),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
}
# Matplotlib's settings are the whole process's, and several runs may share a worker.
_lock = threading.Lock()


class Drawn(NamedTuple):
    title: str
    caption: str
    svg: Markup


@contextmanager
def page_style() -> Iterator[None]:
    """Draw in the page's style inside, whatever the user's own settings are."""
    defaults: Any = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
    with _lock, matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        yield


def _drawn(
    title: str, caption: str, draw: Callable[[Axes], None], height: float = 3.4, dpi: int = _DPI
) -> Drawn:
    figure = Figure((_WIDTH, height), layout=(layout := ConstrainedLayoutEngine()))
    FigureCanvasSVG(figure)
    draw(figure.add_subplot())
    # Left to `savefig`, the layout would draw every point a second time.
    layout.execute(figure)
    figure.set_layout_engine(None)
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(file := io.StringIO(), format="svg", dpi=dpi, metadata=metadata)
    return Drawn(title, caption, Markup("<svg" + file.getvalue().partition("<svg")[2]))


def overview(run: "Run", model: "Model", sketch: Sketch) -> Iterator[Drawn]:
    if found := sketch.label_map:
        ratio = abs(np.ptp(found.extent[2:]) / np.ptp(found.extent[:2]))
        height = np.clip(0.6 + 4.2 * ratio, 2.4, 5.5)
        caption = f"At {found.note}. " if found.note else ""
        caption += "Blank cells have no label." if run.n_missing_rows else ""
        yield _drawn("Map", caption, partial(spatial.label_map, found=found), height)
    if cloud := sketch.cloud:
        last, count = model.steps[-1], len(cloud.points)
        caption = f"{'All' if count == run.n_valid_rows else 'A random'} {count:,} rows"
        caption += ", in the space that was clustered." if model.clusterer else ", after the last step."
        caption += " Groups that overlap here may lie apart in other directions." if cloud.share < 0.7 else ""
        caption += " Colours are the known labels." if cloud.class_names else ""
        marks: list[Callable[[Axes], None]] = []
        if hasattr(last, "covariances_") and len(cloud.origin) > 1:
            caption += " Ellipses span two standard deviations."
            marks.append(partial(spatial.ellipses, cloud=cloud, mixture=last, ids=model.cluster_ids))
        if hasattr(last, "cluster_centers_indices_") and hasattr(last, "cluster_centers_"):
            caption += " Diamonds are the exemplars."
            marks.append(partial(spatial.exemplars, cloud=cloud, rows=last.cluster_centers_))
        yield _drawn("Rows", caption, partial(_marked_scatter, cloud, marks), 4.3)


def _marked_scatter(cloud: Cloud, marks: list[Callable[[Axes], None]], ax: Axes) -> None:
    spatial.scatter(ax, cloud)
    for mark in marks:
        mark(ax)


def rivals(run: "Run", sketch: Sketch) -> Iterator[Drawn]:
    for row, labels in zip(run.comparison[1 : 1 + _MOST_RIVALS], sketch.rival_labels, strict=False):
        if sketch.cloud:
            cloud = replace(sketch.cloud, labels=labels)
            yield _drawn(row["use"], "", partial(spatial.scatter, cloud=cloud), 4.3, dpi=130)


def details(run: "Run", model: "Model", sketch: Sketch) -> Iterator[Drawn]:
    last: Any = model.steps[-1]
    if choice := run.steps[-1].get("choice"):
        draw = partial(curves.k_curve, table=choice["curve"], criterion=choice["by"], best_k=choice["best_k"])
        yield _drawn("Choice of k", f"{choice_in_words(choice)}.", draw)
    if sketch.silhouettes:
        draw = partial(curves.silhouettes, profile=sketch.silhouettes, score=run.metrics["silhouette"] or 0)
        yield _drawn("Silhouette profile", "Rows below zero are nearer to another cluster.", draw, 4)
    if len(tree := getattr(last, "linkage_matrix_", np.empty(0))):
        # The leaves of a saved model are the rows of its own run.
        names = sketch.row_names if len(sketch.row_names) == len(tree) + 1 and run.job["step"] else None
        labels = model.cluster_ids[last.point_values_]
        n_ends = len(labels) if len(labels) <= spatial.MOST_LEAVES else spatial.MOST_BRANCHES
        caption = "Each colour is a cluster." + (" The leaves are landmarks." if last.approximate_ else "")
        draw = partial(spatial.dendrogram, tree=tree, labels=labels, names=names)
        yield _drawn("Dendrogram", caption, draw, max(3, 0.7 + 0.15 * n_ends))
    if hasattr(last, "u_matrix_"):
        caption = "Dark ridges part groups of similar units."
        yield _drawn("U-matrix", caption, partial(spatial.u_matrix, som=last))
    name, values = curves.history_of(last)
    # After a search on samples there is next to nothing left to gain, and a curve would magnify it.
    if len(values) > 2 and np.ptp(values) > 1e-3 * abs(values[-1]):
        caption = "It converged." if last.converged_ else "It stopped at the limit of iterations."
        yield _drawn("Convergence", caption, partial(curves.convergence, name=name, values=values))
    for step in model.steps:
        if hasattr(step, "spectrum_"):
            caption = "The dashed line is where PCA was cut."
            yield _drawn("Explained variance", caption, partial(curves.explained_variance, pca=step))


def trend(runs: Sequence["Run"]) -> Iterator[Drawn]:
    """Yield the figure of cluster sizes by run, if an id means the same cluster in all of them."""
    keeps_ids = runs[-1].job.get("nightly") is not None or runs[-1].job.get("model")
    if keeps_ids and len(complete := [run for run in runs if run.is_complete and run.cluster_sizes]) > 1:
        yield _drawn("Cluster sizes by run", "", partial(curves.trend, runs=complete))


def thumbnails(pictures: dict[int, np.ndarray]) -> dict[int, str]:
    """Return the pictures as data URLs, on one scale of colours."""
    found, every = {}, np.ma.masked_invalid(list(pictures.values()))
    for cluster, picture in pictures.items():
        imsave(file := io.BytesIO(), picture, every.min(), every.max(), "viridis", "png")
        found[cluster] = "data:image/png;base64," + b64encode(file.getvalue()).decode()
    return found
