"""report.html: one file that runs no script and fetches nothing."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dclust.engine.block import NOISE
from dclust.metrics.names import LOWER_IS_BETTER
from dclust.report import drawing, verdict, wording
from dclust.report.colours import colours, css
from dclust.report.sketch import Sketch
from dclust.report.tables import Shaded, Trait, loadings_table
from dclust.report.template import PAGE

if TYPE_CHECKING:
    from dclust.service.store.model import Model
    from dclust.service.store.record import Run

_FEW_LISTED, _MOST_LISTED = 10, 1000  # of many clusters: at first, and when the list is opened


class Listed(NamedTuple):
    id: int
    size: int
    colour: str
    traits: list[Trait] | None
    main_class: tuple[str, float] | None  # and its share
    change: str


def page(run: "Run", model: "Model", sketch: Sketch, earlier: Sequence["Run"]) -> str:
    """Return a run's report as HTML. `earlier` are the runs before it, newest first."""
    previous = next((other for other in earlier if other.status == "succeeded"), None)
    with drawing.page_style():
        figures = {
            "overview": list(drawing.overview(run, model, sketch)),
            "rivals": list(drawing.rivals(run, sketch)),
            "details": list(drawing.details(run, model, sketch)),
            "trend": list(drawing.trend([*reversed(earlier), run])),
            "thumbnails": drawing.thumbnails(sketch.pictures),
        }
    clusters = _listed(run, sketch)
    return PAGE.render(
        run=run,
        runs=[run, *earlier],
        sketch=sketch,
        steps=list(map(wording.step_in_words, run.steps)),
        tiles=verdict.tiles(run, previous, sketch.estimates),
        clusters=clusters,
        n_open=len(clusters) if (run.n_clusters or 0) <= verdict.MOST_AT_A_GLANCE else _FEW_LISTED,
        loadings=_loadings(model),
        best=_best_scores(run),
        times=verdict.step_times(run),
        job=json.dumps(run.job, indent=2, ensure_ascii=False)[:20_000],
        **figures,
    )


def _listed(run: "Run", sketch: Sketch) -> list[Listed]:
    """Return the entries of the list of clusters: largest first, and then the noise."""
    sizes = sorted(((int(key), size) for key, size in run.cluster_sizes.items()), key=lambda pair: -pair[1])
    sizes = sizes[:_MOST_LISTED] + ([(NOISE, run.n_noise_rows)] if run.n_noise_rows else [])
    portraits, main_classes = sketch.portraits, {}
    places = {cluster: at for at, cluster in enumerate(portraits.ids.tolist())} if portraits else {}
    if known := sketch.agreement:
        shares = (known.main_counts / known.sizes).tolist()
        main_classes = dict(
            zip(known.ids.tolist(), zip(known.main_classes, shares, strict=True), strict=True)
        )
    return [
        Listed(
            cluster,
            size,
            css(colour),
            portraits.traits(places[cluster]) if portraits and cluster in places else None,
            main_classes.get(cluster),
            _change(run.drift, cluster),
        )
        for (cluster, size), colour in zip(sizes, colours([cluster for cluster, _ in sizes]), strict=True)
    ]


def _change(drift: dict[str, Any] | None, cluster: int) -> str:
    if drift is None or cluster == NOISE:
        return ""
    if (kept := drift["clusters"].get(str(cluster))) is None:
        return "new"
    return f"{kept['size_change']:+.0%}" if abs(kept["size_change"]) >= 0.01 else ""


def _loadings(model: "Model") -> Shaded | None:
    """Return the first PCA's loadings, by the input's names if the steps before it keep the features."""
    names = model.feature_names
    for step in model.transformers:
        if (components := getattr(step, "components_", None)) is not None:
            return loadings_table(components, names)
        names = None if hasattr(step, "embedding_") else names
    return None


def _best_scores(run: "Run") -> dict[str, float]:
    names = dict.fromkeys(name for row in run.comparison for name in row["metrics"])
    values = {name: np.array([row["metrics"].get(name) for row in run.comparison], float) for name in names}
    return {name: (np.nanmin if name in LOWER_IS_BETTER else np.nanmax)(values[name]) for name in names}
