"""Going on from an earlier mixture, though the transforms before it have been fitted again."""

from functools import partial

import numpy as np

from dclust.algorithms.mixture import CovarianceType, Mixture, per_row
from dclust.algorithms.mixture_em import (
    RUN_RESPONSIBILITIES,
    Estimate,
    Statistics,
    add_members,
    em,
    maximisation,
    no_statistics,
)
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce, together
from dclust.kernels.gaussians import NEGLIGIBLE

# In mean log-likelihood. A smaller gain is not worth a change of clusters.
_CLEAR_GAIN = 0.01


def carried_over(
    earlier: Mixture, blocks: Blocks, column: str, kind: CovarianceType, reg_covar: float | None
) -> Fit[Estimate | None]:
    """One iteration of EM that expects in the earlier space, which `column` holds, and maximises in this."""
    total, n_rows = (yield from reduce(blocks, _row_sum)) or (0, 0)
    if not n_rows:
        return None
    centres = np.tile(total / n_rows, (len(earlier.means), 1))
    statistics = yield from reduce(blocks, partial(_shared_as_before, earlier, column, kind, centres))
    if not statistics.counts.all():
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        return maximisation(kind, statistics, centres, reg_covar)


def unless_beaten(
    earlier: Estimate, fresh: Estimate, blocks: Blocks, reg_covar: float | None
) -> Fit[Estimate]:
    """EM alone never moves a component to a new group, but a fresh start does."""
    old, new = yield from together(em(blocks, start, reg_covar, 0, 1) for start in (earlier, fresh))
    return fresh if new.lower_bound > old.lower_bound + _CLEAR_GAIN else earlier


def _row_sum(block: Block) -> tuple[np.ndarray, int]:
    return block.rows.sum(axis=0, dtype=np.float64), len(block)


def _shared_as_before(
    earlier: Mixture, column: str, kind: CovarianceType, centres: np.ndarray, block: Block
) -> Statistics:
    before, statistics = block.columns[column], no_statistics(kind, *centres.shape)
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
