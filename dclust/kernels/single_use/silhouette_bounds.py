"""Which clusters can be a row's nearest, in mean distance.

Let t be the row's squared distance to a cluster's mean, and Z its squared distance to a random member.
The mean of Z is t plus the cluster's variance. The square of the mean distance is at most that, at least
t, and by Hölder's inequality at least mean(Z) / (1 + var(Z) / mean(Z)**2). The last bound is the sharp
one with many features, where all distances are much alike.
"""

import numpy as np

from dclust.kernels.compile import kernel

# With fewer features the simple bound does as well, and fewer members cost less to visit than to bound.
_MIN_FEATURES = 24
_MIN_MEMBERS = 64


def shapes_of(members: np.ndarray, sizes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return two measures of each cluster's shape, as shares of its variance.

    They are a bound on its variance in any one direction, and the deviation of its members' squared distances
    from the mean. Both are infinite where they would not pay.
    """
    shapes, ends = np.full((len(sizes), 2), np.inf), np.cumsum(sizes)
    for cluster in np.flatnonzero((sizes >= _MIN_MEMBERS) & (members.shape[1] >= _MIN_FEATURES)):
        offsets = members[ends[cluster] - sizes[cluster] : ends[cluster]] - means[cluster]
        squares = np.einsum("ij,ij->i", offsets, offsets)
        if 0 < (scatter := squares.sum()) < np.inf:
            offsets /= np.sqrt(scatter)
            products = offsets.T @ offsets if len(offsets) > offsets.shape[1] else offsets @ offsets.T
            # No eigenvalue exceeds the Frobenius norm.
            shapes[cluster] = np.linalg.norm(products), np.std(squares * (len(squares) / scatter))
    return shapes


@kernel
def possible_neighbours(
    to_means: np.ndarray,
    codes: np.ndarray,
    variances: np.ndarray,
    first: int,
    shapes: np.ndarray,
    slack: float,
) -> np.ndarray:
    """Return a mask, (clusters, rows), of each row's own cluster and those that may be its nearest.

    The clusters are those that have `shapes`, from `first` on.
    """
    wanted = np.zeros((len(shapes), len(codes)), np.bool_)
    for row in range(len(codes)):
        bound = np.inf
        for code in range(len(variances)):
            if code != codes[row]:
                bound = min(bound, to_means[row, code] + variances[code])
        bound *= 1 + slack
        for cluster in range(len(shapes)):
            to_mean, variance = to_means[row, first + cluster], variances[first + cluster]
            if first + cluster == codes[row]:
                wanted[cluster, row] = True
            elif to_mean <= bound:
                share = variance / (to_mean + variance)
                deviation = 2 * np.sqrt(shapes[cluster, 0] * share * (1 - share)) + shapes[cluster, 1] * share
                # NaN, from a cluster without a shape or without variance, rules nothing out.
                wanted[cluster, row] = not to_mean + variance > bound * (1 + deviation**2)
    return wanted
