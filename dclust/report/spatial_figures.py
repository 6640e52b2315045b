"""Figures of where rows and clusters lie. Each draws on the axes that it is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import MaxNLocator

from dclust.engine.block import NOISE
from dclust.report.cloud import Cloud
from dclust.report.colours import ACCENT, FAINT, INK, colours, shades
from dclust.report.maps import LabelMap
from dclust.report.tables import Shaded, cluster_name, largest
from dclust.report.wording import counted, shortened

MOST_LEAVES, MOST_BRANCHES = 60, 24
_MOST_TAGS = 20
_MOST_ELLIPSES = 50


def name_axes(ax: Axes, across: str, up: str) -> None:
    """Label both axes, as plain text: Matplotlib would take a name with two dollar signs for a formula."""
    ax.set_xlabel(shortened(across, 48), parse_math=False)
    ax.set_ylabel(shortened(up, 48), parse_math=False)


def name_ticks(axis: Any, places: Any, names: Sequence[Any], **style: Any) -> None:
    axis.set_ticks(places, [shortened(name, 24) for name in names], parse_math=False, **style)
    axis.set_tick_params(length=0)


def scatter(ax: Axes, cloud: Cloud) -> None:
    points, labels = cloud.points, cloud.labels
    area = float(np.clip(16_000 / len(points), 5, 36))
    colour: Any = ACCENT if labels is None else colours(labels)
    ax.scatter(points[:, 0], points[:, 1], s=area, color=colour, alpha=0.75, linewidths=0, rasterized=True)
    name_axes(ax, *cloud.axis_names)
    ax.locator_params(nbins=5)
    if len(cloud.origin) == 1:
        ax.set_yticks([])
    _leave_out_far_rows(ax, points)
    if labels is not None:
        _tag_clusters(ax, points, labels, cloud.class_names)


def _leave_out_far_rows(ax: Axes, points: np.ndarray) -> None:
    """Fit the axes to all but the far rows, a handful of which would squeeze the others into a corner."""
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    near = ((points >= 2 * low - high) & (points <= 2 * high - low) | (low == high)).all(axis=1)
    if not near.all():
        ax.ignore_existing_data_limits = True
        ax.update_datalim(points[near])
        ax.autoscale_view()
        note = f"{counted(int((~near).sum()), 'far row')} not shown"
        ax.set_title(note, loc="right", size="small", color=FAINT)


def _tag_clusters(ax: Axes, points: np.ndarray, labels: np.ndarray, names: list[str]) -> None:
    """Tag the clusters, largest first, each on a central member unless another tag is in the way."""
    ids, counts = np.unique(labels[labels >= 0], return_counts=True)
    if len(ids) > 2 * _MOST_TAGS:
        return
    lift = 11 if len(points) < 300 else 0  # among few rows, a tag must not hide its own
    spans, taken = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1), np.empty((0, 3))
    for cluster in ids[largest(counts, _MOST_TAGS)]:
        members = points[labels == cluster] / spans
        text = shortened(names[cluster], 20) if names else str(cluster)
        reach = 0.02 + 0.009 * len(text)
        central = np.argsort(np.hypot(*(members - np.median(members, axis=0)).T))
        for x, y in members[central[: 1 + len(members) // 2 : 5]]:
            if not ((abs(taken[:, 0] - x) < taken[:, 2] + reach) & (abs(taken[:, 1] - y) < 0.07)).any():
                taken = np.vstack([taken, (x, y, reach)])
                box = {"boxstyle": "round,pad=0.22", "fc": "white", "ec": colours(cluster), "lw": 1.4}
                tag = ax.annotate(text, (x * spans[0], y * spans[1]), (0, lift), textcoords="offset points")
                tag.set(ha="center", va="center", size="small", color=INK, bbox=box)
                tag.set(parse_math=False, in_layout=False)
                break


def ellipses(ax: Axes, cloud: Cloud, mixture: Any, ids: np.ndarray) -> None:
    """Draw each component's Gaussian as the cloud's plane sees it, out to two standard deviations."""
    angles = np.linspace(0, 2 * np.pi, 61)
    circle, outlines = np.column_stack([np.cos(angles), np.sin(angles)]), []
    shown = largest(mixture.weights_, _MOST_ELLIPSES)
    for component in shown:
        own = mixture.covariances_ if mixture.covariance_type_ == "tied" else mixture.covariances_[component]
        spread = cloud.axes.T @ own if np.ndim(own) == 2 else cloud.axes.T * own
        variances, directions = np.linalg.eigh(spread @ cloud.axes)
        outline = 2 * (circle * np.sqrt(np.maximum(variances, 0))) @ directions.T
        outlines.append(cloud.place(mixture.means_[component]) + outline)
    ax.add_collection(LineCollection(outlines, colors=colours(ids[shown]), linewidths=1.5))


def exemplars(ax: Axes, cloud: Cloud, rows: np.ndarray) -> None:
    x, y = cloud.place(rows).T
    ax.scatter(x, y, s=50, marker="D", facecolors="none", edgecolors=INK)


def label_map(ax: Axes, found: LabelMap) -> None:
    left, right, bottom, top = found.extent
    ratio = abs((top - bottom) / (right - left))
    pixels = (255 * colours(found.labels)).round().astype(np.uint8)
    aspect: Any = "equal" if 1 / 4 < ratio < 4 else "auto"
    ax.imshow(pixels, extent=(left, right, bottom, top), origin="upper", aspect=aspect, interpolation="none")
    ax.set_xlim(*sorted((left, right)))
    if found.upwards:
        ax.set_ylim(*sorted((bottom, top)))
    ax.locator_params(nbins=4)
    name_axes(ax, *found.axis_names)


def dendrogram(ax: Axes, tree: np.ndarray, labels: np.ndarray, names: Sequence[Any] | None) -> None:
    """Draw a tree whose leaves have cluster ids, or the top of a large one with each branch's size."""
    from scipy.cluster import hierarchy

    n_leaves = len(tree) + 1
    # Each node's cluster is that of any leaf beneath it, unless it lies above the cut.
    leaf_of = np.r_[np.arange(n_leaves), tree[:, 0].astype(int)]
    while leaf_of.max() >= n_leaves:
        leaf_of = leaf_of[leaf_of]
    n_uncut = 2 * n_leaves - len(np.unique(labels))
    is_whole = n_leaves <= MOST_LEAVES
    found = hierarchy.dendrogram(
        tree, MOST_BRANCHES, None if is_whole else "lastp", no_plot=True, link_color_func=str
    )
    nodes, ends = np.array(found["color_list"], int), np.array(found["leaves"])
    links = np.stack([found["dcoord"], found["icoord"]], axis=-1)
    link_colours = colours(np.where(nodes < n_uncut, labels[leaf_of[nodes]], NOISE))
    ax.add_collection(LineCollection(list(links), colors=link_colours, linewidths=1.5))
    places = 5 + 10 * np.arange(len(ends))
    end_colours = colours(np.where(ends < n_uncut, labels[leaf_of[ends]], NOISE))
    ax.scatter(np.zeros(len(ends)), places, s=16, color=end_colours, zorder=3)
    if n_leaves < n_uncut < 2 * n_leaves - 1:
        ax.axvline(tree[n_uncut - n_leaves - 1 :][:2, 2].mean(), color=INK, ls="--", lw=1)
    sizes = np.r_[np.ones(n_leaves), tree[:, 3]]
    texts = [(names[end] if names else end) if is_whole else f"{sizes[end]:,.0f}" for end in ends]
    name_ticks(ax.yaxis, places, texts, size="small")
    ax.set_ylim(10 * len(ends), 0)
    name_axes(ax, "Distance at which they merge", "" if is_whole else "Leaves in each branch")


def u_matrix(ax: Axes, som: Any) -> None:
    if som.topology == "hexagonal":
        angles = np.pi / 6 + np.arange(6) * np.pi / 3
        corners = np.column_stack([np.cos(angles), np.sin(angles)]) / 3**0.5
    else:
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
    outlines = list(som.unit_positions_[:, None, ::-1] + corners)
    cells = PolyCollection(outlines, array=som.u_matrix_.ravel(), cmap="bone_r", ec="face", rasterized=True)
    lowest, highest = som.u_matrix_.min(), som.u_matrix_.max()
    cells.set_clim(lowest - 0.1 * (highest - lowest), highest)  # no unit is as white as the page
    ax.add_collection(cells)
    ax.autoscale(tight=True)
    ax.invert_yaxis()
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.figure.colorbar(cells, ax=ax, label="Distance to neighbouring units", ticks=MaxNLocator(4), shrink=0.8)


def shaded(ax: Axes, table: Shaded) -> None:
    ax.imshow(shades(table.shades), aspect="auto", origin="upper", interpolation="none")
    for row, cells in enumerate(table.cells):
        for column, text in enumerate(cells):
            ax.text(column, row, text, ha="center", va="center", size="x-small", color=INK)
    name_ticks(ax.xaxis, range(len(table.columns)), table.columns, rotation=40, ha="right")
    name_ticks(ax.yaxis, range(len(table.rows)), list(map(cluster_name, table.rows)))
    name_axes(ax, "", table.corner)
