"""How centres learn from one small batch after another, and when that has stopped helping."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dclust.algorithms.centres.assignment import Members, Metric
from dclust.engine.sampling import Sample
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.distance.direct import distances_to
from dclust.kernels.rows.norms import unit_rows

# Batches over which the inertia is smoothed. A window that grew with the data would delay the stop.
_SMOOTHING_BATCHES = 16
# A batch's inertia is noisy, and an early lucky one would end the fit.
_LEAST_STEPS = 64
_REASSIGN_EVERY = 10
# In a fit, step t weighs as t to this power. A plain mean never forgets the poor early assignments:
# on overlapping clusters it was 1.5% worse after the same steps.
_FORGETTING = 4


@dataclass
class Learner:
    """Centres that learn from batches. Each is the running mean of the rows that it has been given."""

    points: np.ndarray
    counts: np.ndarray  # the weight that each centre has learnt from
    metric: Metric
    reassignment_ratio: float
    n_steps: int = 0

    def forget(self) -> None:
        self.counts = self.counts * ((self.n_steps + 1) / (self.n_steps + 1 + _FORGETTING))

    def learn(self, members: Members) -> None:
        self.counts = self.counts + members.weights
        self.n_steps += 1
        points = self.points + members.offsets / np.where(self.counts > 0, self.counts, 1)[:, None]
        self.points = unit_rows(points) if self.metric == "cosine" else points

    @property
    def is_time_to_reassign(self) -> bool:
        return self.reassignment_ratio > 0 and self.n_steps % _REASSIGN_EVERY == 0

    def reassign(
        self, rows: np.ndarray, weights: np.ndarray, members: Members, rng: np.random.Generator
    ) -> None:
        """Move the centres that are rarely used, and that others could stand in for, to random rows."""
        points, counts = self.points, self.counts
        rare = counts < self.reassignment_ratio * counts.max()
        if not rare.any():
            return
        others = Centres(points[~rare], np.float64)
        squared = distances_to(points[rare], others.points, others.labels(points[rare]))
        # Losing the centre must cost less than an average cluster's inertia.
        average = members.inertia / members.weights.sum() * counts.mean()
        idle = np.flatnonzero(rare)[counts[rare] * squared <= average][: len(rows) // 2]
        points[idle] = rows[rng.choice(len(rows), len(idle), p=weights / weights.sum())]
        counts[idle] = counts[~rare].min()


@dataclass
class Progress:
    patience: int | None
    steps_per_epoch: int
    n_steps: int = 0
    smoothed: float = 0.0
    lowest: float = np.inf
    since_lowest: int = 0

    def has_stalled(self, inertia: float) -> bool:
        self.n_steps += 1
        self.smoothed += (inertia - self.smoothed) / min(
            self.n_steps, self.steps_per_epoch, _SMOOTHING_BATCHES
        )
        if self.n_steps >= min(self.steps_per_epoch, _LEAST_STEPS):
            self.since_lowest = 0 if self.smoothed < self.lowest else self.since_lowest + 1
            self.lowest = min(self.lowest, self.smoothed)
        return self.patience is not None and self.since_lowest >= self.patience


def batches(sample: Sample, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for which in np.array_split(rng.permutation(len(sample)), max(1, round(len(sample) / size))):
        yield sample.rows.take(which, axis=0), sample.row_weights[which]
