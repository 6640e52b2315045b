"""Any set of metrics by name, in as few passes as they allow.

    scoring = Scoring(("silhouette", "adjusted_rand"), seed=seed)
    summary = yield from reduce(blocks, scoring.summarise)  # or as part of a pass that is made anyway
    scores = yield from scoring.scores(blocks, summary)

Only Davies-Bouldin and an exact silhouette need more than the summary. Scorings of several columns of
one `Blocks` object share those passes through `together`.
"""

from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.context import Reserve
from dclust.engine.passes import Fit, reduce, together
from dclust.engine.sampling import MAX_SAMPLE_BYTES
from dclust.errors import OVERFLOW
from dclust.metrics.contingency import Contingency, contingency_of
from dclust.metrics.dispersion import Dispersion, davies_bouldin, directions_of, dispersion_of
from dclust.metrics.labels import UndefinedScore
from dclust.metrics.names import NEEDS_TRUTH
from dclust.metrics.silhouette import Distance, Silhouette, exact_silhouette
from dclust.metrics.silhouette_pairs import BAND_BYTES, rows_in_a_minute
from dclust.metrics.silhouette_sample import Design, Strata, estimate_silhouette, strata_of

_SAMPLE_SIZE = 40_000
_BAND_COPIES = 4  # picked, joined, sorted and packed
_ROW_BYTES = 100  # that the exact silhouette holds for each row


class Summary(NamedTuple):
    """What one pass gathers for the metrics. A part is None unless a metric needs it and it has rows."""

    clusters: Dispersion | None
    strata: Strata | None
    contingency: Contingency | None


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]  # in the order asked for, without those that are undefined
    undefined: dict[str, str]  # the reason for each of those
    silhouette: Silhouette | None = None


@dataclass(frozen=True)
class Scoring:
    """Scores one column of labels. Metrics against known labels also read the column `truth`."""

    names: tuple[str, ...]
    column: str = "labels"
    distance: Distance = "euclidean"  # of the silhouette. Under cosine, all metrics score directions.
    seed: int = 0
    # Of the Euclidean silhouette. By default it is exact unless that could take more than about a minute.
    sample_size: int | None = None

    def is_sampled(self, n_rows: int, n_features: int) -> bool:
        is_quadratic = "silhouette" in self.names and self.distance == "euclidean"
        return is_quadratic and n_rows > (self.sample_size or rows_in_a_minute(n_features))

    def further_passes(self, n_rows: int, n_features: int) -> int:
        """Count the passes after the summary. An exact Euclidean silhouette takes two for each 32 MB."""
        davies_bouldin_passes = 1 if "davies_bouldin" in self.names else 0
        if "silhouette" in self.names and not self.is_sampled(n_rows, n_features):
            return 2 + davies_bouldin_passes if self.distance == "euclidean" else 1
        return davies_bouldin_passes

    def reserve(self, blocks: Blocks, n_clusters: int) -> Reserve:
        """The memory that the Euclidean silhouette takes for its sample and its band."""
        if "silhouette" not in self.names or self.distance != "euclidean":
            return Reserve()
        n_rows, row_bytes, sample_bytes = blocks.layout.n_rows, blocks.row_bytes, 0
        if self.is_sampled(n_rows, blocks.n_features):
            n_rows = self._design(blocks.n_features, row_bytes).most_rows(n_clusters)
            sample_bytes = n_rows * (row_bytes + 16)
        band_bytes = _BAND_COPIES * min(BAND_BYTES, n_rows * row_bytes)
        if sample_bytes:
            return Reserve(3 * sample_bytes, 3 * sample_bytes + band_bytes)
        return Reserve(driver_bytes=_ROW_BYTES * n_rows, whole_bytes=band_bytes)

    def summarise(self, block: Block) -> Summary:
        """The summary of a block that has rows."""
        n_features, clusters, strata, contingency = block.rows.shape[1], None, None, None
        if not all(name in NEEDS_TRUTH for name in self.names):
            clusters = (directions_of if self.distance == "cosine" else dispersion_of)(self.column, block)
        if self.is_sampled(block.layout.n_rows, n_features):
            strata = strata_of(self.column, self._design(n_features, block.rows[0].nbytes), block)
        if any(name in NEEDS_TRUTH for name in self.names):
            contingency = contingency_of("truth", self.column, block)
        return Summary(clusters, strata, contingency)

    def scores(self, blocks: Blocks, summary: Summary | None = None) -> Fit[Scores]:
        if summary is None and self.names:
            summary = yield from reduce(blocks, self.summarise)
        answers = yield from together(self._or_reason(name, blocks, summary) for name in self.names)
        found = dict(zip(self.names, answers, strict=True))
        undefined = {name: found.pop(name) for name in list(found) if isinstance(found[name], str)}
        if (silhouette := found.get("silhouette")) is not None:
            found["silhouette"] = silhouette.score
        return Scores(found, undefined, silhouette)

    def score(self, name: str, blocks: Blocks, summary: Summary) -> Fit[Any]:
        """A number, or a `Silhouette`. It raises where the metric is undefined."""
        if name in NEEDS_TRUTH:
            if summary.contingency is None:
                raise UndefinedScore("No row has both a cluster and a known label.")
            return getattr(summary.contingency, name)()
        clusters = summary.clusters
        if clusters is None:
            raise UndefinedScore("No row has a label: every one is -2 or has a missing value.")
        if not isfinite(clusters.inertia() + clusters.between()):
            raise UndefinedScore(OVERFLOW)
        if name == "davies_bouldin":
            return (yield from davies_bouldin(blocks, self.column, clusters, self.distance == "cosine"))
        if name != "silhouette":
            return getattr(clusters, name)()
        if summary.strata is not None and self.is_sampled(clusters.n_rows, blocks.n_features):
            return estimate_silhouette(summary.strata, self.column, clusters)
        return (yield from exact_silhouette(blocks, self.column, clusters, self.distance))

    def _or_reason(self, name: str, blocks: Blocks, summary: Any) -> Fit[Any]:
        try:
            return (yield from self.score(name, blocks, summary))
        except UndefinedScore as reason:
            return str(reason)

    def _design(self, n_features: int, row_bytes: int) -> Design:
        if self.sample_size is not None:
            return Design(self.sample_size, self.sample_size // 4, self.seed)
        # Several summaries are alive at once while they merge, so each gets half of what a sample may.
        room = min(MAX_SAMPLE_BYTES // 2 // row_bytes, rows_in_a_minute(n_features) // 2)
        size = min(_SAMPLE_SIZE, max(1, room // 2))
        return Design(size, room - size, self.seed)
