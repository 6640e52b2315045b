"""The warm start: what an earlier model offers a fit, and the clusterers that take it."""

from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from dclust.engine.blocks import Blocks
from dclust.engine.passes import Fit

EARLIER = "previous"  # the column that holds what the earlier model made of each row
CARRYING_PASSES = 2  # the most that `Earlier.centres` or `WarmStarter.going_on_from` takes


class EarlierCentres(NamedTuple):
    """An earlier model's clusters, in the space that is clustered now."""

    points: np.ndarray
    sizes: np.ndarray

    def occupied(self) -> "EarlierCentres":
        used = self.sizes > 0
        return EarlierCentres(self.points[used].astype(np.float64), self.sizes[used].astype(np.float64))


class Earlier(Protocol):
    """A fitted clusterer and the rows to fit now. Features and transforms may have changed since."""

    @property
    def clusterer(self) -> Any: ...

    def centres(self) -> Fit[EarlierCentres]:
        """Find its clusters among the rows. Only the first call takes passes."""

    def placed(self) -> Blocks:
        """Return the rows with the column `EARLIER`: each one's place in the earlier space, or NaN."""


@runtime_checkable
class WarmStarter(Protocol):
    def going_on_from(self, earlier: Earlier) -> Fit[Self]:
        """Return an unfitted copy that leaves the earlier solution only for a clear gain.

        Its fit takes at most `weighing_passes` more than its `cost` says.
        """
