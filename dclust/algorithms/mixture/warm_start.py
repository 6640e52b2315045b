"""Going on from an earlier mixture, though the transforms before it have been fitted again."""

from functools import partial

import numpy as np

from dclust.algorithms.centres.warm_start import EARLIER
from dclust.algorithms.mixture.components import CovarianceType, Mixture, per_row
from dclust.algorithms.mixture.em import (
    RUN_RESPONSIBILITIES,
    Run,
    Statistics,
    add_members,
    no_statistics,
)
from dclust.algorithms.mixture.search import chance_gain
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce
from dclust.engine.sampling import Sample
from dclust.kernels.single_use.gaussians import NEGLIGIBLE

# In mean log-likelihood. Among overlapping groups, a fresh start often gains some hundredths by luck.
_CLEAR_GAIN = 0.05
# The same, over the rows of one component. Cutting overlapping groups in another way gains less.
_NEW_GROUP_GAIN = 1


def carried_over(
    earlier: Mixture, blocks: Blocks, kind: CovarianceType
) -> Fit[tuple[Statistics, np.ndarray] | None]:
    """Sum the rows as the earlier mixture shares them out. Return the sums and the centres they are about."""
    total, n_rows = yield from reduce(blocks, _row_sum)
    centres = np.tile(total / n_rows, (len(earlier.means), 1))
    statistics = yield from reduce(blocks, partial(_shared_as_before, earlier, kind, centres))
    return (statistics, centres) if statistics.counts.all() else None


def is_clearly_better(fresh: Run, earlier: Run, sample: Sample, n_rows: int) -> bool:
    """Whether a fresh fit is worth a change of clusters: it is much likelier, or has found a new group."""
    new, old = fresh.estimate.mixture, earlier.estimate.mixture
    gain = fresh.lower_bound - earlier.lower_bound - chance_gain(new, n_rows)
    if not gain > 0:
        return False
    float64, rows, weights = np.dtype(np.float64), sample.rows, sample.weights
    labels = per_row("labels", new, new.packed(float64), rows)
    now, before = (per_row("log_density", each, each.packed(float64), rows) for each in (new, old))
    excesses = np.bincount(labels, weights * (now - before - _NEW_GROUP_GAIN))
    return bool(gain > _CLEAR_GAIN or excesses.max() > 0)


def _row_sum(block: Block) -> tuple[np.ndarray, int]:
    return block.rows.sum(axis=0, dtype=np.float64), len(block)


def _shared_as_before(
    earlier: Mixture, kind: CovarianceType, centres: np.ndarray, block: Block
) -> Statistics:
    before, statistics = block.columns[EARLIER], no_statistics(kind, *centres.shape)
    model = earlier.packed(earlier.arithmetic(before.dtype))
    placed, step = np.flatnonzero(np.isfinite(before[:, 0])), max(256, RUN_RESPONSIBILITIES // len(centres))
    for start in range(0, len(placed), step):
        run = placed[start : start + step]
        shares = per_row("probabilities", earlier, model, before[run]).T.astype(np.float64)
        weights = np.ones(len(run)) if block.weights is None else block.weights[run]
        chosen = zip(map(np.flatnonzero, shares > NEGLIGIBLE), shares, strict=True)
        add_members(
            statistics, centres, ((block.rows[run[at]], share[at] * weights[at]) for at, share in chosen)
        )
    return statistics
