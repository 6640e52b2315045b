"""Shaded tables. The page writes them as HTML, and `dclust.plot` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dclust.engine.block import NOISE
from dclust.metrics.contingency import Contingency
from dclust.report.wording import class_name, measure

_MOST_ROWS, _MOST_COLUMNS = 20, 12
_MOST_CLASSES, _MOST_TRAITS = 20, 3
# In standard deviations from the mean of all rows.
_NOTABLE, _DARKEST = 0.3, 2.5


class Shaded(NamedTuple):
    corner: str  # what the rows are
    rows: list[Any]  # an integer is a cluster's id
    columns: list[str]
    cells: list[list[str]]
    shades: np.ndarray  # from -1 to 1


class Trait(NamedTuple):
    feature: str
    value: str
    usual: str
    unit: str
    is_high: bool


def cluster_name(label: Any) -> str:
    return "noise" if label == NOISE else class_name(label)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` largest values, largest first."""
    return np.argsort(-values, kind="stable")[:count]


def _telling_features(weights: np.ndarray) -> np.ndarray:
    """Return the features to show, in order: each row's weightiest, then each one's second, and so on."""
    in_turn = np.argsort(-np.abs(weights), axis=1, kind="stable")[:, :_MOST_COLUMNS].T.ravel()
    return np.sort(list(dict.fromkeys(in_turn))[:_MOST_COLUMNS])


@dataclass(frozen=True)
class Portraits:
    """The clusters that have rows, in the input's own features."""

    ids: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray
    within: np.ndarray  # each feature's standard deviation about the centres
    names: list[str]
    units: list[str]

    @cached_property
    def mean(self) -> np.ndarray:
        return np.average(self.centres, axis=0, weights=self.sizes)

    @cached_property
    def spread(self) -> np.ndarray:
        between = np.average((self.centres - self.mean) ** 2, axis=0, weights=self.sizes)
        # The centres of a constant feature differ by rounding alone.
        return np.maximum(np.sqrt(between + self.within**2), 1e-12 * np.abs(self.mean))

    @cached_property
    def scores(self) -> np.ndarray:
        return (self.centres - self.mean) / np.where(self.spread > 0, self.spread, 1)

    def traits(self, place: int) -> list[Trait]:
        """Return the features in which one cluster is farthest from the usual."""
        scores = self.scores[place]
        notable = np.flatnonzero(np.abs(scores) >= _NOTABLE)
        traits = []
        for feature in notable[largest(np.abs(scores[notable]), _MOST_TRAITS)]:
            value, usual = (
                measure(float(of[feature]), float(self.spread[feature]))
                for of in (self.centres[place], self.mean)
            )
            traits.append(Trait(self.names[feature], value, usual, self.units[feature], scores[feature] > 0))
        return traits

    def table(self) -> Shaded:
        """Return a table of the largest clusters, in the features that set them apart."""
        places = largest(self.sizes, _MOST_ROWS)
        features = _telling_features(self.scores[places])
        values = np.vstack([self.centres[places], self.mean])[:, features]
        return Shaded(
            "Cluster",
            [*self.ids[places].tolist(), "All"],
            [self.names[f] + (f" ({self.units[f]})" if self.units[f] else "") for f in features],
            [list(map(measure, row, self.spread[features].tolist())) for row in values.tolist()],
            np.pad(self.scores[places][:, features], [(0, 1), (0, 0)]) / _DARKEST,
        )


def deviations_within(rows: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return each feature's deviation about the centres. Labels are places in `centres`, or negative."""
    residuals = (rows - centres[labels])[labels >= 0]
    return np.sqrt(np.nansum(residuals**2, axis=0) / max(1, len(residuals)))


@dataclass(frozen=True)
class Agreement:
    """Clusters against known labels."""

    ids: np.ndarray
    sizes: np.ndarray  # the rows that have a known label
    main_classes: list[str]
    main_counts: np.ndarray
    classes: list[str]  # the largest
    counts: np.ndarray  # (clusters, those classes)

    @classmethod
    def of(cls, table: Contingency, ids: np.ndarray) -> Self:
        """Summarise a contingency table, whose clusters have these `ids`."""
        order = np.lexsort((-table.counts, table.cluster_codes))
        mains = order[np.searchsorted(table.cluster_codes[order], np.arange(len(ids)))]
        shown = np.sort(largest(table.class_sizes, _MOST_CLASSES))
        cells = np.isin(table.class_codes, shown)
        counts = np.zeros((len(ids), len(shown)), np.int64)
        counts[table.cluster_codes[cells], shown.searchsorted(table.class_codes[cells])] = table.counts[cells]
        main, classes = (
            list(map(class_name, table.classes[codes].tolist()))
            for codes in (table.class_codes[mains], shown)
        )
        return cls(ids, table.cluster_sizes, main, table.counts[mains], classes, counts)

    def table(self) -> Shaded:
        """Return a table of clusters by class, in the order that puts a good match on the diagonal."""
        places = largest(self.counts.sum(axis=1), _MOST_ROWS)
        places = places[np.argsort(self.counts[places].argmax(axis=1), kind="stable")]
        cells = [[f"{count:,}" if count else "" for count in row] for row in self.counts[places].tolist()]
        shares = self.counts[places] / self.sizes[places, None]
        return Shaded("Cluster", self.ids[places].tolist(), self.classes, cells, -np.sqrt(shares))


def loadings_table(components: np.ndarray, names: Sequence[str] | None) -> Shaded:
    """Return a table of the first components, on the features that weigh most in them."""
    components = components[:6]
    features = _telling_features(components)
    values = components[:, features].T
    columns = [f"PC {number + 1}" for number in range(len(components))]
    cells = [[f"{value:z.2f}" for value in row] for row in values.tolist()]
    rows = [f"x{feature}" if names is None else str(names[feature]) for feature in features]
    return Shaded("Feature", rows, columns, cells, values / np.abs(values).max())
