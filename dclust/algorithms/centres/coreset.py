"""A weighted sample on which k-means costs about what it does on all rows.

Half of it is drawn in proportion to squared distance from a rough solution, so that it holds small,
distant clusters (Bachem, Lucic and Krause, "Scalable k-means clustering via lightweight coresets", 2018).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dclust.algorithms.parameters import require_rows
from dclust.engine.block import Block
from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit, reduce, together
from dclust.engine.sampling import Drawn, Sample, draw_sample, is_bulky, largest_sample, sample_block
from dclust.kernels.centres.nearest import Centres
from dclust.kernels.centres.seeding import plus_plus
from dclust.kernels.distance.direct import distances_to

ROWS_PER_CENTRE = 500
MIN_ROWS = 4096
_PILOT_ROWS = 2048
_FEWEST_PILOT_ROWS = 16
_ROUGH_CENTRES = 8
_CERTAIN = 1e100


def sample_size(blocks: Blocks, n_clusters: int, rows_per_centre: int = ROWS_PER_CENTRE) -> int:
    return max(4 * n_clusters, min(max(MIN_ROWS, rows_per_centre * n_clusters), largest_sample(blocks)))


class Pilot(NamedTuple):
    """The uniform sample that the rough solution comes from."""

    sample: Sample
    n_rows: int  # in all
    weight: float  # of all rows
    seed: int

    def at_most(self, rate: float) -> Self:
        """The rows that a lower rate would have drawn, unless they are too few."""
        drawn = self.sample.take(np.flatnonzero(self.sample.draws < rate))
        lower = replace(drawn, rates=np.minimum(drawn.rates, rate))
        return self._replace(sample=lower) if len(lower) >= _FEWEST_PILOT_ROWS else self


def _draw_pilot(blocks: Blocks, size: int, seed: int) -> Fit[Pilot]:
    """Draw, in one pass, the pilot for a sample of `size` rows."""
    fits = [draw_sample(blocks, _pilot_size(blocks, size), seed, enough=_FEWEST_PILOT_ROWS)]
    weighing = [reduce(blocks, _weight)] if blocks.weighted else []
    (sample, n_rows), *weight = yield from together(fits + weighing)
    return Pilot(sample, n_rows, weight[0] if weight else n_rows, seed)


def early_pilot(blocks: Blocks, size: int, rng: np.random.Generator) -> Fit[Pilot | None]:
    """Draw the pilot that `weighted_sample` would, unless that takes all the rows in one pass anyway."""
    return (
        None if takes_all(blocks, size) else (yield from _draw_pilot(blocks, size, int(rng.integers(2**62))))
    )


def takes_all(blocks: Blocks, size: int) -> bool:
    return blocks.layout.n_rows <= 2 * size


def _pilot_size(blocks: Blocks, size: int) -> int:
    n_rows = blocks.layout.n_rows
    # Rows that the pilot misses may all be drawn, so it grows with the input to keep them few.
    return n_rows if takes_all(blocks, size) else min(size, max(_PILOT_ROWS, 20 * n_rows // size))


def weighted_sample(
    blocks: Blocks, size: int, n_clusters: int, rng: np.random.Generator
) -> Fit[tuple[Sample, int]]:
    """About `size` rows, or all, and the number of rows in all.

    It takes two passes, or one if the input is small or an earlier pass has drawn the pilot.
    """
    seed = int(rng.integers(2**62))
    if blocks.pilot is None or blocks.pilot.seed != seed or takes_all(blocks, size):
        pilot, n_rows, weight, _ = yield from _draw_pilot(blocks, size, seed)
    else:
        pilot, n_rows, weight, _ = blocks.pilot.at_most(_pilot_size(blocks, size) / blocks.layout.n_rows)
    require_rows(n_rows, n_clusters)
    if len(pilot) == n_rows:
        return pilot, n_rows
    seeds = plus_plus(pilot.rows, pilot.weights, min(n_clusters, _ROUGH_CENTRES), rng)
    rough = Centres(pilot.rows[seeds], blocks.dtype)
    inertia = pilot.weights @ distances_to(pilot.rows, rough.points, rough.labels(pilot.rows))
    per_weight = np.inf if n_rows <= 2 * size else size / 2 / weight
    per_inertia = size / 2 / inertia if inertia > 0 else 0.0
    draw = partial(
        _sample_by_distance, rough, per_weight, per_inertia, size / 4 / n_rows, int(rng.integers(2**62))
    )
    return Sample.joined((yield from reduce(blocks, draw, bulky=is_bulky(blocks, size))).parts), n_rows


def _weight(block: Block) -> float:
    return float(block.weights_or_ones().sum())


def _sample_by_distance(
    rough: Centres, per_weight: float, per_inertia: float, floor: float, seed: int, block: Block
) -> Drawn:
    block = block.weighty()
    rates = distances_to(block.rows, rough.points, rough.labels(block.rows))
    if per_inertia:
        rates *= per_inertia
        rates += min(per_weight, _CERTAIN)
    else:
        rates = np.where(rates > 0, _CERTAIN, min(per_weight, _CERTAIN))
    # The floor keeps enough rows to seed from when a few hold nearly all the weight.
    return sample_block(
        block, rates if block.weights is None else np.maximum(rates * block.weights, floor), seed
    )
