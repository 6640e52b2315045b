"""The arrays of a result that have an entry for each row, and the pieces in which they are read."""

from collections.abc import Iterator
from typing import Any, get_args

from dclust.engine.layout import Layout
from dclust.service.job.schema import ArrayName

WIDE_DIMS = ("cluster", "component")  # along which a row has several values


def row_arrays(result: Any) -> list[str]:
    """Return the names of a result's per-row arrays, with the labels first."""
    return [name for name in get_args(ArrayName) if name in result.data_vars]


def row_sizes(result: Any) -> dict[str, int]:
    """Return the size of each row dimension."""
    return {dim: size for dim, size in result[row_arrays(result)[0]].sizes.items() if dim not in WIDE_DIMS}


def pieces(sizes: dict[str, int], row_bytes: int) -> Iterator[dict[str, slice]]:
    """Cut a grid into pieces of bounded size, which follow each other in C order."""
    layout = Layout.over(tuple(sizes.values()), (1,) * len(sizes), row_bytes)
    return (dict(zip(sizes, layout.region(index), strict=True)) for index in range(layout.n_blocks))
