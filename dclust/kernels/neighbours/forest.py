"""Disjoint sets, as an array of parents. The root of a set is its lowest member."""

import numpy as np

from dclust.kernels.compile import inlined, kernel


@inlined
def find(parents: np.ndarray, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@inlined
def unite(parents: np.ndarray, first: int, second: int) -> bool:
    """Join the sets of two members, and return whether they were different sets."""
    first, second = find(parents, first), find(parents, second)
    parents[max(first, second)] = min(first, second)
    return first != second


@kernel
def unite_pairs(parents: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Unite pairs in turn, and say which of them joined two sets. Every parent is then a root."""
    joined = np.empty(len(firsts), np.bool_)
    for pair in range(len(firsts)):
        joined[pair] = unite(parents, firsts[pair], seconds[pair])
    for member in range(len(parents)):
        parents[member] = parents[parents[member]]
    return joined


def numbered(roots: np.ndarray) -> np.ndarray:
    """Return each member's set as a label, in the order of the sets' lowest members."""
    return (np.cumsum(roots == np.arange(len(roots)), dtype=np.int32) - 1)[roots]


@kernel
def linkage_matrix(firsts: np.ndarray, seconds: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return SciPy's record of merges, each of which is given here by any member of either side."""
    n_leaves = len(heights) + 1
    parents, nodes = np.empty(n_leaves, np.int64), np.empty(n_leaves, np.int64)
    for leaf in range(n_leaves):
        parents[leaf] = nodes[leaf] = leaf
    matrix = np.empty((len(heights), 4))
    for merge in range(len(heights)):
        first, second = find(parents, firsts[merge]), find(parents, seconds[merge])
        size = 0.0
        for node in (nodes[first], nodes[second]):
            size += 1 if node < n_leaves else matrix[node - n_leaves, 3]
        matrix[merge, 0], matrix[merge, 1] = (
            min(nodes[first], nodes[second]),
            max(nodes[first], nodes[second]),
        )
        matrix[merge, 2], matrix[merge, 3] = heights[merge], size
        unite(parents, first, second)
        nodes[min(first, second)] = n_leaves + merge
    return matrix
