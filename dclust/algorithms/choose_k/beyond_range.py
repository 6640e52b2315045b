"""Whether the best number of clusters lies outside the range that was tried.

A curve that peaks clearly inside the range settles it. Otherwise a few k beyond the range compete with the
chosen one on a small sample, so that an end which happens to be the right answer raises no alarm.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dclust.algorithms.choose_k.candidates import with_k
from dclust.algorithms.choose_k.curves import Curve, trace_curve
from dclust.engine.blocks import Blocks
from dclust.engine.driver import drive
from dclust.engine.memory import keep
from dclust.engine.passes import withholding
from dclust.engine.sampling import Sample
from dclust.errors import InputError

Side = Literal["above", "below"]

_ROWS, _ROWS_PER_CLUSTER = 3000, 50
_SHARP_ELBOW = 0.25


def side_beyond(
    estimator: Any, curve: Curve, best_k: int, sample: Sample, n_rows: int, rng: np.random.Generator
) -> Side | None:
    """Return the side of the range on which a better k may lie. `sample` is drawn from `n_rows`."""
    ks = list(curve.scores)
    sample = sample.thinned(max(_ROWS, _ROWS_PER_CLUSTER * ks[-1]))
    outside = []
    if curve.inertias[ks[-1]] and _is_open(curve, best_k, ks[::-1]):
        outside += [k for k in (ks[-1] + 1, 2 * ks[-1], 3 * ks[-1]) if 2 * k <= len(sample)]
    if _is_open(curve, best_k, ks):
        least = 1 if curve.criterion in ("gap", "bic") else 2
        outside += [k for k in (least, ks[0] // 2, ks[0] - 1) if least <= k < ks[0]]
    blocks = keep(Blocks.of(sample.rows, sample.row_weights if np.ptp(sample.row_weights) else None))
    outside = [k for k in outside if _can_fit(with_k(estimator, k), blocks)]
    if not outside:
        return None
    # Scattered k show no elbow, and the BIC of a sample asks for fewer clusters than that of all rows.
    criterion: Any = "silhouette" if curve.criterion == "elbow" else curve.criterion
    if criterion == "bic" and len(sample) < n_rows and best_k == ks[-1]:
        criterion = "aic"
    wider = drive(withholding(trace_curve(estimator, blocks, sorted({best_k, *outside}), criterion, rng), []))
    better = wider.best() or best_k
    # A stand-in for the user's criterion has to be sure.
    if better == best_k or (criterion != curve.criterion and not wider.is_clearly_better(better, best_k)):
        return None
    return "above" if better > best_k else "below"


def _is_open(curve: Curve, best_k: int, inwards: Sequence[int]) -> bool:
    """Whether the curve leaves room for a better k past the end at which `inwards` begins."""
    if curve.criterion == "elbow":  # it has been compared with both its neighbours
        return curve.merit(best_k) < -_SHARP_ELBOW
    end, *inner = inwards
    return not curve.is_clearly_better(best_k, end) or curve.merit(end) > curve.merit(inner[0])


def _can_fit(model: Any, blocks: Blocks) -> bool:
    try:
        model.check(blocks)
    except InputError:
        return False
    return True
