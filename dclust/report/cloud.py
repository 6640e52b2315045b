"""A sample of the rows, laid out in a plane."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from dclust.engine.block import NOISE
from dclust.metrics.labels import encode, is_labelled
from dclust.report.wording import class_name, percent


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # (rows, 2)
    axis_names: list[str]
    origin: np.ndarray
    axes: np.ndarray  # (features, 2)
    share: float  # of the variance, that a projection keeps
    labels: np.ndarray | None = None  # cluster ids, or places in `class_names`
    class_names: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rows: np.ndarray, names: Sequence[str] | None) -> Self:
        """Lay rows out along their first two features if those have `names`, else on principal axes."""
        n_features, shares = rows.shape[1], np.ones(1)
        if names is not None:
            origin, axes, axis_names = np.zeros(n_features), np.eye(n_features, 2), [*names, ""][:2]
        else:
            origin = rows.mean(axis=0, dtype=np.float64)
            axes, shares = _principal_axes(rows - origin)
            axis_names = [f"PC {n} ({percent(share)} of the variance)" for n, share in enumerate(shares, 1)]
        points = (rows - origin) @ axes
        if n_features == 1:
            points[:, 1] = np.random.default_rng(0).uniform(size=len(rows))
        return cls(points, axis_names, origin, axes, float(shares.sum()))

    def by_class(self, truth: np.ndarray) -> Self:
        labels, known = np.full(len(truth), NOISE), is_labelled(truth)
        if not known.any():
            return self
        classes, labels[known] = encode(truth[known])
        return replace(self, labels=labels, class_names=list(map(class_name, classes.tolist())))

    def place(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.origin) @ self.axes


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = centred / (np.abs(centred).max() or 1)
    _, values, axes = randomized_svd(centred, 2, n_iter=3, random_state=0)
    shares = values**2 / (np.vdot(centred, centred) or 1)
    return np.pad(axes, [(0, 2 - len(axes)), (0, 0)]).T, np.pad(shares, (0, 2 - len(axes))).round(6)
