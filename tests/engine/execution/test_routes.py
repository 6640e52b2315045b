"""The route of a pass follows from its rows and its summary, however long it takes."""

import time

import numpy as np
import pytest

from dclust.engine.blocks import Blocks
from dclust.engine.execution import reducing


@pytest.mark.parametrize("pause", [0, 0.02])
@pytest.mark.parametrize(
    ("n_rows", "n_values", "route"),
    [
        (20_000, 8, []),
        (20_000, 1000, ["on_threads"]),
        (3_000_000, 8, ["on_threads"]),
        (3_000_000, 4000, ["Builder"]),
    ],
)
def test_a_repeated_pass_takes_the_route_that_its_work_repays(n_rows, n_values, route, pause, monkeypatch):
    def summarise(block):
        time.sleep(pause)
        return np.full(n_values, len(block))

    def noting(name, function):
        return lambda *arguments: taken.append(name) or function(*arguments)

    blocks, taken = Blocks.of(np.broadcast_to(0.0, (n_rows, 4))), []
    first = reducing.reduce_now(blocks, "count", summarise)
    for name in ("on_threads", "Builder"):
        monkeypatch.setattr(reducing, name, noting(name, getattr(reducing, name)))
    again = reducing.reduce_now(blocks, "count", summarise)
    assert taken == route
    assert first.tolist() == again.tolist() == [n_rows] * n_values
