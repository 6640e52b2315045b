"""What `KMeans` and `MiniBatchKMeans` share: their starts, their last pass and their methods."""

from typing import Any

import numpy as np

from dclust.algorithms.base import Cost
from dclust.algorithms.centres.assignment import Members, Metric, assign, in_metric
from dclust.algorithms.centres.base import CentreModel, given_centres
from dclust.algorithms.centres.search import LAST_ROWS_PER_CENTRE, search
from dclust.algorithms.centres.staying import Start, search_from
from dclust.algorithms.parameters import require_rows
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.layout import MAX_BLOCK_BYTES
from dclust.engine.memory import keep
from dclust.engine.sampling import MAX_SAMPLE_BYTES, Sample
from dclust.errors import InputError, warn
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.centres.seeding import plus_plus
from dclust.kernels.rows.norms import unit_rows


class BaseKMeans(CentreModel):
    n_clusters: int
    init: Any
    n_init: Any
    metric: Metric

    def check(self, blocks: Blocks) -> None:
        super().check(blocks)
        require_rows(blocks.layout.n_rows, self.n_clusters)
        if not isinstance(self.init, str):
            self._given_start(blocks.n_features)

    @property
    def _searches(self) -> bool:
        return self._earlier is not None or (isinstance(self.init, str) and self.init == "auto")

    def _kept_in_metric(self, blocks: Blocks) -> Blocks:
        return keep(in_metric(blocks, "cosine")) if self.metric == "cosine" else blocks

    def _n_starts(self, if_random: int) -> int:
        if self.n_init != "auto":
            return self.n_init
        return if_random if not self._searches and isinstance(self.init, str) and self.init == "random" else 1

    def _searched_start(self, sample: Sample, rng: np.random.Generator) -> Start:
        settings = self.n_clusters, self._n_starts(if_random=1), self.metric, rng
        if self._earlier is None:
            return Start(search(sample, *settings))
        return search_from(self._earlier.occupied(), sample, *settings)

    def _given_start(self, n_features: int) -> np.ndarray:
        points = given_centres(self.init, self.n_clusters, n_features)
        if self.metric == "cosine" and not points.any(axis=1).all():
            raise InputError("init holds an all-zero centre, which has no direction for metric='cosine'.")
        return unit_rows(points) if self.metric == "cosine" else points

    def _drawn_start(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        if self.init == "k-means++":
            return sample.rows[plus_plus(sample.rows, sample.weights, self.n_clusters, rng)]
        shares = sample.weights / sample.weights.sum()
        return sample.rows[rng.choice(len(sample), self.n_clusters, len(sample) < self.n_clusters, shares)]

    def _record(self, points: np.ndarray, inertia: float, dtype: np.dtype) -> None:
        """Set the fitted attributes from the final centres and their sum of squared distances."""
        self.cluster_centers_ = points.astype(dtype)
        self.n_clusters_ = len(points)
        self.inertia_ = self._in_metric(inertia)

    def _warn_of_empty_clusters(self, members: Members) -> None:
        n_found = np.count_nonzero(members.weights)
        if n_found < self.n_clusters:
            warn(
                f"Only {n_found} of n_clusters={self.n_clusters} clusters have rows; "
                "the data may have too few distinct rows."
            )

    def _in_metric(self, inertia: float) -> float:
        return inertia / 2 if self.metric == "cosine" else inertia

    def _cost(self, passes: int, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        model_bytes = self.n_clusters * n_features * 8
        row_bytes = n_features * dtype.itemsize + 32
        n_sampled = min(LAST_ROWS_PER_CENTRE * self.n_clusters, MAX_SAMPLE_BYTES // row_bytes)
        n_sampled = max(4 * self.n_clusters, n_sampled)
        sample_bytes = (n_rows if n_rows <= 2 * n_sampled else n_sampled) * row_bytes
        # A summary may wait at each level of the merge tree.
        n_summaries = max(6, (n_rows * row_bytes // MAX_BLOCK_BYTES).bit_length())
        return Cost(passes, n_summaries * model_bytes, driver_bytes=2 * sample_bytes + 10 * model_bytes)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of these rows, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), Table or path
            The rows, in memory, in a Dask or Zarr array, or in a store.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight. A row of weight 2 counts as two copies of it.

        Returns
        -------
        float
            Minus the weighted sum of squared distances to the nearest centres, or of one minus the cosine.

        Examples
        --------
        >>> import dclust
        >>> X = [[0], [2], [10], [12]]
        >>> dclust.KMeans(n_clusters=2, random_state=0).fit(X).score(X)
        -4.0
        """
        blocks = in_metric(self._new_blocks(X, sample_weight), self.metric)
        return -self._in_metric(drive(assign(blocks, Centres(self.cluster_centers_, blocks.dtype))).inertia)
