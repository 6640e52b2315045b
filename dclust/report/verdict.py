"""Whether a run's clusters are good, and what has changed, in plain words."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dclust.metrics.names import METRICS
from dclust.report.wording import counted, number, percent

if TYPE_CHECKING:
    from dclust.service.store.record import Run

Scale = Sequence[tuple[float, str, str]]  # the least value for a tone and its words, best first

# The silhouette's bands are those of Kaufman and Rousseeuw (1990).
_SEPARATION: Scale = (
    (0.7, "good", "The clusters are clearly separate."),
    (0.5, "good", "The clusters are fairly separate."),
    (0.25, "fair", "The clusters touch or overlap."),
    (-2, "poor", "No clear gaps between the clusters."),
)
_MATCH: Scale = (
    (0.9, "good", "A close match to the known labels."),
    (0.65, "good", "Mostly matches the known labels."),
    (0.3, "fair", "Partly matches the known labels."),
    (-2, "poor", "Little to do with the known labels."),
)
_SCALES = {"silhouette": _SEPARATION} | dict.fromkeys(
    ["adjusted_rand", "normalized_mutual_info", "adjusted_mutual_info", "v_measure"], _MATCH
)
MOST_AT_A_GLANCE = 16  # clusters
_MOST_NAMED = 6


class Tile(NamedTuple):
    title: str
    value: str
    words: str
    tone: str = ""
    note: str = ""


def metric_title(name: str) -> str:
    return METRICS[name].title


def score(value: float | None) -> str:
    return f"{value:z.3f}" if value is not None and abs(value) < 10 else number(value)


def _metric_tile(name: str, value: float, shown: str, note: str) -> Tile:
    title, meaning = METRICS[name]
    if name not in _SCALES:
        return Tile(title, shown, meaning, note=note)
    tone, words = next((tone, words) for least, tone, words in _SCALES[name] if value >= least)
    return Tile(title, shown, words, tone, note)


def tiles(run: "Run", previous: "Run | None", estimates: Mapping[str, float]) -> list[Tile]:
    change, scores = _change(run, previous), _scores(run, previous, estimates)
    return [change, *scores] if change else scores


def _scores(run: "Run", previous: "Run | None", estimates: Mapping[str, float]) -> list[Tile]:
    found = []
    for name, value in run.metrics.items():
        details, before = run.metric_details.get(name, {}), previous.metrics.get(name) if previous else None
        notes = [f"± {details['standard_error']:.1g}, from a sample"] if details.get("sample_size") else []
        notes += [] if before is None else [f"was {score(before)}"]
        if value is not None:
            found.append(_metric_tile(name, value, score(value), "; ".join(notes)))
    if "silhouette" in estimates:
        value = estimates["silhouette"]
        found.append(_metric_tile("silhouette", value, f"≈ {value:z.2f}", "Estimated for this page."))
    if "explained" in estimates and len(found) < 3:
        words = "of the variance lies between the clusters."
        found.append(Tile("Explained", f"≈ {percent(estimates['explained'])}", words))
    if len(sizes := sorted(run.cluster_sizes.values())) > MOST_AT_A_GLANCE:
        words = f"in the median cluster; from {sizes[0]:,} to {sizes[-1]:,}."
        found.append(Tile("Sizes", counted(sizes[len(sizes) // 2], "row"), words))
    if (share := run.outlier_share) is not None:
        words = "of the rows are far from their centre. In training, 1% were."
        tone = "good" if share < 0.03 else "fair" if share < 0.1 else "poor"
        found.append(Tile("Outliers", percent(share), words, tone))
    return found


def _change(run: "Run", previous: "Run | None") -> Tile | None:
    """Return the tile that tells what has changed since the last run, or None for the first run."""
    title, notes = "Since the last run", []
    if previous is not None:
        more = (run.n_valid_rows or 0) - (previous.n_valid_rows or 0)
        notes += [f"{more:+,} rows"] if more else []
        notes += ["a changed job"] if previous.job_hash != run.job_hash else []
    if drift := run.drift:
        share, events = drift["changed_share"], _events(drift)
        tone = "good" if share < 0.05 and not events else "fair"
        words = " ".join(["of the rows changed cluster.", *(events or ["No cluster came or went."])])
        if (drift["max_centre_shift"] or 0) >= 0.25:
            cluster = max(drift["clusters"], key=lambda key: drift["clusters"][key]["centre_shift"])
            words, tone = f"{words} Cluster {cluster} moved by {drift['max_centre_shift']:.1f} radii.", "fair"
        return Tile(title, percent(share), words, tone, "; ".join(notes))
    if previous is None:
        return None
    is_same = run.input_fingerprint and run.input_fingerprint == previous.input_fingerprint
    words = "The input is the same." if is_same else "The input has changed." if run.input_fingerprint else ""
    if run.n_clusters is None or previous.n_clusters is None:
        return Tile(title, "", words, note="; ".join(notes))
    value = (
        "Same sizes"
        if run.cluster_sizes == previous.cluster_sizes
        else f"{previous.n_clusters:,} → {counted(run.n_clusters, 'cluster')}"
    )
    return Tile(title, value, words, note="; ".join(notes))


def _events(drift: Mapping[str, Any]) -> list[str]:
    events = []
    for kind in ("new", "retired"):
        if ids := drift[f"{kind}_clusters"]:
            named = f"cluster{'s' if len(ids) > 1 else ''} {', '.join(map(str, ids))}"
            events.append(
                f"{kind.title()}: {named if len(ids) <= _MOST_NAMED else counted(len(ids), 'cluster')}."
            )
    return events


def step_times(run: "Run") -> list[tuple[str, float]]:
    times = [(step["use"], step["seconds"]) for step in run.steps]
    if run.comparison:
        times[-1] = ", ".join(row["use"] for row in run.comparison), times[-1][1]
    return [*times, ("labelling, writing, scoring", max(0, (run.seconds or 0) - sum(t for _, t in times)))]
