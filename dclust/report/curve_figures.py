"""Figures of numbers in a row. Each draws on the axes that it is given."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dclust.engine.block import NOISE
from dclust.report.colours import ACCENT, FAINT, INK, colours, ids_of
from dclust.report.spatial_figures import name_axes, name_ticks
from dclust.report.tables import cluster_name, largest
from dclust.report.wording import counted, percent

if TYPE_CHECKING:
    from dclust.service.store.record import Run

_CRITERIA = {
    "gap": "Gap statistic",
    "elbow": "Inertia",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "bic": "BIC (lower is better)",
}
_MOST_BANDS = 20


def _curve(ax: Axes, steps: Any, values: Any, across: str, up: str) -> None:
    ax.plot(steps, values, color=ACCENT, marker="o" if len(steps) <= 40 else "", markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.locator_params("y", nbins=5)
    name_axes(ax, across, up)


def _mark(ax: Axes, step: int, value: float, text: str) -> None:
    ax.axvline(step, color=FAINT, ls="--", lw=1)
    ax.plot(step, value, "o", color=INK, markersize=8)
    ax.set_title(text, loc="right", size="medium")


def explained_variance(ax: Axes, pca: Any) -> None:
    count = pca.n_components_
    shares = np.cumsum(pca.spectrum_[: max(20, 4 * count)])
    _curve(ax, np.arange(1, len(shares) + 1), shares, "Components", "Variance explained")
    kept = round(float(shares[count - 1]), 9)
    _mark(ax, count, kept, f"{counted(count, 'component')}: {percent(kept)}")
    ax.set_ylim(0, 1.04)
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def k_curve(ax: Axes, table: Sequence[Mapping[str, Any]], criterion: str, best_k: int) -> None:
    """Draw the score of each number of clusters, from the table that `choose_k` gives."""
    ks = [row["k"] for row in table]
    values, errors = (
        np.array([row.get(name) for row in table], float)
        for name in ("inertia" if criterion == "elbow" else "score", "standard_error")
    )
    _curve(ax, ks, values, "Number of clusters", _CRITERIA[criterion])
    if (errors > 0).any():
        ax.fill_between(ks, values - errors, values + errors, color=ACCENT, alpha=0.2, lw=0)
    _mark(ax, best_k, values[ks.index(best_k)], f"k = {best_k}")


def history_of(model: Any) -> tuple[str, Sequence[float]]:
    """Return what an iterative fit improves, and its value at each iteration, if those were kept."""
    if hasattr(model, "lower_bounds_"):
        return "Mean log-likelihood", model.lower_bounds_
    return "Inertia", getattr(model, "inertias_", ())


def convergence(ax: Axes, name: str, values: Sequence[float]) -> None:
    _curve(ax, np.arange(1, len(values) + 1), values, "Iteration", name)


def silhouettes(ax: Axes, profile: Sequence[Mapping[str, Any]], score: float) -> None:
    """Draw a band for each of the largest clusters, as thick as it is large, with its best rows on top."""
    places = largest(np.array([each["size"] for each in profile]), _MOST_BANDS)
    shown, ids = [profile[at] for at in places], ids_of([each["label"] for each in profile])[places]
    heights = np.array([each["size"] for each in shown], float)
    heights = np.maximum(heights / heights.sum(), 0.04)
    tops, outlines = np.cumsum(heights + 0.012) - heights, []
    for each, top, height in zip(shown, tops, heights, strict=True):
        values = each["quantiles"][::-1]
        edge = zip(values, top + np.linspace(0, height, len(values)), strict=True)
        outlines.append([(0, top), *edge, (0, top + height)])
    ax.add_collection(PolyCollection(outlines, facecolors=colours(ids)))
    ax.axvline(score, color=INK, ls="--", lw=1)
    ax.autoscale_view()
    ax.set_ylim(tops[-1] + heights[-1] + 0.012, 0)
    ax.locator_params("x", nbins=6)
    name_ticks(ax.yaxis, tops + heights / 2, [cluster_name(each["label"]) for each in shown], size="small")
    name_axes(ax, f"Silhouette (dashed: the mean, {score:.2f})", "Cluster")


def trend(ax: Axes, runs: Sequence["Run"]) -> None:
    """Draw each cluster's share of the rows in each run, oldest first. Grey is noise and small clusters."""
    peaks: dict[str, float] = {}
    for run in runs:
        for cluster, size in run.cluster_sizes.items():
            peaks[cluster] = max(peaks.get(cluster, 0), size / (run.n_valid_rows or 1))
    ids = sorted(sorted(peaks, key=lambda cluster: -peaks[cluster])[: 2 * _MOST_BANDS], key=int)
    outlines = []
    for at, run in enumerate(runs):
        shares = [run.cluster_sizes.get(cluster, 0) / (run.n_valid_rows or 1) for cluster in ids]
        edges = np.r_[0, np.cumsum(shares), 1]
        outlines += [
            [(at - 0.4, low), (at + 0.4, low), (at + 0.4, high), (at - 0.4, high)]
            for low, high in pairwise(edges)
        ]
    ax.add_collection(PolyCollection(outlines, facecolors=colours([*map(int, ids), NOISE] * len(runs))))
    for cluster, (low, high) in zip(ids, pairwise(edges), strict=False):
        if high - low > 0.045:
            ax.text(len(runs) - 0.57, (low + high) / 2, cluster, va="center", size="small")
    ax.set(xlim=(-0.6, len(runs) - 0.4), ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    named = range(len(runs) - 1, -1, -(1 + (len(runs) - 1) // 5))
    in_one_day = len({run.created.date() for run in runs}) == 1
    name_ticks(
        ax.xaxis, named, [f"{runs[at].created:{'%H:%M:%S' if in_one_day else '%d %b'}}" for at in named]
    )
    name_axes(ax, "Run", "Share of the rows")


def bars(ax: Axes, names: Sequence[Any], values: Sequence[Any], title: str, colour: Any = ACCENT) -> None:
    ax.barh(range(len(names)), np.array(values, float), color=colour)
    named = range(0, len(names), 1 + len(names) // 30)
    name_ticks(ax.yaxis, named, [names[at] for at in named])
    ax.set_ylim(len(names) - 0.4, -0.6)
    name_axes(ax, title, "")
