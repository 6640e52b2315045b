"""The `nodata` that `inspect` proposes for a store that marks its gaps and does not say so."""

from collections.abc import Sequence

import numpy as np

from dclust.data.catalogue.cf_decoding import is_packed
from dclust.data.catalogue.fields import Field
from dclust.data.inspecting.proposed_steps import sample
from dclust.errors import listed

_CUSTOMARY = (-999, -999.9, -9999, -9999.9, -99999, -32767, -32768, -(2**31), 32767, 65535)
# No measurement is this large, and fills such as 1e20 and the lowest float32 are.
_HUGE = 1e19


def undeclared_nodata(chosen: Sequence[Field], notes: list[str]) -> list[float]:
    """Return the customary marks of gaps that a sample holds, where they lie far from its other values."""
    # One `nodata` applies to the stored values of every feature.
    if len({field.array.dtype for field in chosen}) > 1 or any(is_packed(field.attrs) for field in chosen):
        return []
    found = sorted({mark for field in chosen for mark in _marks(field)})
    if found:
        notes.append(f"The job takes {listed(found)} for gaps, though the store does not declare it.")
    return found


def _marks(field: Field) -> list[float]:
    values = np.unique(sample(field))
    values = values[np.isfinite(values)]
    is_mark = np.isclose(values[:, None], _CUSTOMARY, rtol=1e-7).any(axis=1) | (np.abs(values) > _HUGE)
    if is_mark.all() or is_mark.sum() > len(_CUSTOMARY):
        return []
    low, high = values[~is_mark][[0, -1]]
    marks = values[is_mark & ((values < 2 * low - high) | (values > 2 * high - low))].tolist()
    return marks if field.array.dtype.kind == "f" else list(map(int, marks))
