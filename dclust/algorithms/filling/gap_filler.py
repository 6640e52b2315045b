"""The step that fills gaps. It takes one pass, unless the rows are so wide that few fit in a sample."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from dclust.algorithms.base import Cost, Transformer
from dclust.algorithms.filling.low_rank import BASIS_SIZE, RANKS, Factors, fit_factors
from dclust.algorithms.filling.pairwise import floored_covariance, measure_pairs
from dclust.algorithms.filling.series import series_of
from dclust.algorithms.parameters import Range
from dclust.data.table.dropped_rows import without_partial_rows
from dclust.engine.block import Block, Output
from dclust.engine.blocks import Blocks, RowKind
from dclust.engine.passes import Fit, together
from dclust.engine.sampling import MAX_SAMPLE_BYTES, draw_sample
from dclust.errors import InputError
from dclust.kernels.rows.gaps import fill_along_lines, fill_by_precision, fill_with_means, pattern_keys

# Wider rows get a covariance of low rank.
MOST_PAIRED_FEATURES = 512
# From this width on, a factorisation costs more than sorting the rows by their gaps so as to share it.
_SORTED_FEATURES = 64
# The factors are fitted to a sample, if at least the smaller number of rows fits in one.
_SAMPLE_ROWS = (1024, 8192)

Filler = Callable[[np.ndarray, int, np.ndarray, np.ndarray], None]


@dataclass(repr=False, eq=False)
class GapFiller(OneToOneFeatureMixin, Transformer):
    """Fill each row's missing values from the values that it has.

    Gaps are NaN or masked values in an array, and whatever a `Table` reads as missing. Values that are
    present stay as they are.

    Parameters
    ----------
    method : {"covariance", "linear", "mean"}, default="covariance"
        "covariance" gives a gap its expected value, given the rest of its row, under a Gaussian with the
        features' means and covariances. Above 512 features, the covariance is up to 32 factors plus noise.
        "linear" interpolates between the nearest values on either side, and repeats the nearest at an end.
        In a `Table` it goes by the coordinate of the time dimension, or else of the last feature dimension,
        and never from one array or band to another. "mean" gives a gap its feature's mean.
    min_valid : float, default=0.5
        The least share of its values that a row must have. Other rows come out as all NaN, and the next
        steps of a job label them -2. So do rows that have no value.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of the values that each feature has.
    scale_ : ndarray of shape (n_features,)
        Their standard deviation, or 1 for a constant feature.
    covariance_, precision_ : ndarray of shape (n_features, n_features), or None
        The covariance and its inverse, for "covariance" on at most 512 features. Each entry comes from the
        rows that have both features, and eigenvalues within the estimate's own error are raised to it.
    loadings_ : ndarray of shape (n_features, n_factors), or None
        For "covariance" on wider rows: the factors of the standardised features.
    noise_variance_ : float or None
        The variance of a standardised feature that those factors leave unexplained.
    neighbours_ : ndarray of shape (n_features, 2), or None
        For "linear": the feature before and the feature after each in its series, or -1 at an end.
    positions_ : ndarray of shape (n_features,), or None
        For "linear": where each feature lies along its series.

    Examples
    --------
    >>> import numpy as np, dclust
    >>> X = np.array([[1, 10], [2, 20], [3, 30], [4, 40], [5, 50.0]])
    >>> dclust.GapFiller().fit(X).transform([[2.5, np.nan], [np.nan, 45]]).round(2)
    array([[ 2.5, 25. ],
           [ 4.5, 45. ]])
    >>> dclust.GapFiller("linear").fit_transform([[1, np.nan, 3, np.nan]])
    array([[1., 2., 3., 3.]])
    """

    accepts: ClassVar[RowKind] = RowKind.WITH_GAPS
    reads_origin = True
    arrays = frozenset({"embedding", "filled"})

    method: Literal["covariance", "linear", "mean"] = "covariance"
    _: KW_ONLY
    min_valid: Annotated[float, Range(0, 1)] = 0.5

    def cost(self, n_rows: int, n_features: int, dtype: np.dtype) -> Cost:
        if self.method != "covariance":
            return Cost(passes=1, task_bytes=128 * n_features)
        if n_features <= MOST_PAIRED_FEATURES:
            n_bytes = 8 * n_features * (20 * n_features + 4096)  # a few summaries, and a strip of rows
            return Cost(passes=1, task_bytes=n_bytes, driver_bytes=n_bytes)
        size, basis_bytes = _sample_size(n_rows, n_features, dtype), 8 * n_features * BASIS_SIZE
        sample_bytes = size * n_features * dtype.itemsize
        return Cost(
            1 if size else 1 + len(RANKS), 8 * basis_bytes + 2**24, 8 * basis_bytes + 2 * sample_bytes
        )

    def _fit(self, blocks: Blocks) -> Fit[None]:
        is_wide = self.method == "covariance" and blocks.n_features > MOST_PAIRED_FEATURES
        is_paired = self.method == "covariance" and not is_wide
        size = _sample_size(blocks.layout.n_rows, blocks.n_features, blocks.dtype) if is_wide else 0
        drawing = [draw_sample(blocks, size, seed=0, enough=_SAMPLE_ROWS[0])] if size else []
        moments, *drawn = yield from together([measure_pairs(blocks, is_paired), *drawing])

        own = moments.diagonal()
        if (empty := own.weight == 0).all() or (empty.any() and self.method != "linear"):
            raise InputError(
                f"GapFiller: feature {empty.argmax()} has no value in any row, so nothing can fill it. Leave "
                'it out, as dclust.open_table does, or use method="linear".'
            )
        self.mean_, self.scale_ = np.where(empty, np.nan, own.mean), own.scale
        paired: Any = floored_covariance(moments) if is_paired else (None, None)
        series: Any = series_of(blocks) if self.method == "linear" else (None, None)
        (self.covariance_, self.precision_), (self.neighbours_, self.positions_) = paired, series
        self.loadings_, self.noise_variance_ = None, None
        if is_wide:
            rows = Blocks.of(drawn[0][0].rows, drawn[0][0].row_weights) if drawn else blocks
            *_, self.loadings_, self.noise_variance_ = yield from fit_factors(rows, self.mean_, self.scale_)

    def outputs(self, dtype: np.dtype) -> dict[str, Output]:
        write = partial(_write_filled, self._filler(), self._most_gaps())
        return {
            "embedding": Output.written(write, dtype, self.n_features_in_),
            "filled": Output(_missing_share, np.float32),
        }

    def transformed(self, blocks: Blocks, training: bool = False) -> Blocks:
        """Return the filled rows, with the column `filled`. Those with too many gaps become missing."""
        fill = partial(_filled_block, self._filler(), self._most_gaps())
        return blocks.then(fill, kind=RowKind.COMPLETE, column_bytes=blocks.column_bytes + 4)

    def _filler(self) -> Filler:
        if self.loadings_ is not None and self.noise_variance_ is not None:
            return Factors(self.mean_, self.scale_, self.loadings_, self.noise_variance_).filler()
        if self.precision_ is not None:
            return partial(_fill_by_precision, self.mean_, self.precision_)
        if self.neighbours_ is not None:
            return partial(
                fill_along_lines, mean=self.mean_, neighbours=self.neighbours_, positions=self.positions_
            )
        return partial(fill_with_means, mean=self.mean_)

    def _most_gaps(self) -> int:
        """Return how many gaps a row may have. Shares are compared, since 0.28 * 25 rounds to above 7."""
        n_features = self.n_features_in_
        return int(np.count_nonzero(np.arange(1, n_features) / n_features >= self.min_valid))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _sample_size(n_rows: int, n_features: int, dtype: np.dtype) -> int:
    """Return the size of the sample that the factors are fitted to, or 0 if they need all the rows."""
    size = min(n_rows, _SAMPLE_ROWS[1], MAX_SAMPLE_BYTES // (n_features * dtype.itemsize))
    return size if size >= min(n_rows, _SAMPLE_ROWS[0]) else 0


def _fill_by_precision(
    mean: np.ndarray, precision: np.ndarray, rows: np.ndarray, most: int, out: np.ndarray, counts: np.ndarray
) -> None:
    order = pattern_keys(rows).argsort() if len(mean) >= _SORTED_FEATURES else np.arange(len(rows))
    fill_by_precision(rows, most, out, counts, mean, precision, order)


def _write_filled(fill: Filler, most: int, block: Block, out: np.ndarray) -> None:
    fill(block.rows, most, out, counts := np.empty(len(block), np.int32))
    out[counts > most] = np.nan


def _filled_block(fill: Filler, most: int, block: Block) -> Block:
    rows, counts = np.empty_like(block.rows), np.empty(len(block), np.int32)
    fill(block.rows, most, rows, counts)
    shares = np.divide(counts, rows.shape[1], dtype=np.float32)
    return without_partial_rows(block.with_rows(rows).with_column("filled", shares), counts <= most)


def _missing_share(block: Block) -> np.ndarray:
    return np.isnan(block.rows).mean(axis=1)
