"""Which worker keeps which blocks: each an equal share, one that joins later included."""

import heapq
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from dask.optimization import cull
from dask.task_spec import TaskRef

from dclust.engine.blocks import Blocks, Kept
from dclust.engine.context import using
from dclust.engine.execution.graph_builder import KEY_MARK, Builder
from dclust.engine.execution.scheduling import Graph, start
from dclust.engine.execution.shared_values import released_later
from dclust.engine.execution.waiting import ask, worker_threads
from dclust.engine.merging import Span

# Asking for the workers before every pass would be felt in brief ones.
_LOOK_SECONDS = 1.0


class _Shares(dict[Span, Any]):
    """Futures of kept spans, with what it takes to read them again on other workers."""

    def __init__(self, futures: dict[Span, Any], blocks: Blocks, workers: set[str]) -> None:
        super().__init__(futures)
        self.source, self.workers, self.last_look = replace(blocks, kept=Kept()), workers, monotonic()


def start_shares(builder: Builder, spans: list[Span], tasks: list[TaskRef]) -> dict[Span, Any]:
    """Start the spans' tasks, dealt out by size unless they follow their inputs, and return futures.

    Left to the scheduler, a worker that is busy for a moment would get none, and another twice its share.
    """
    client, (graph, keys) = builder.client, builder.finished(tasks)
    workers = set(worker_threads(client))
    if workers and all(graph[key].data_producer for key in keys):
        futures = _start_on(graph, keys, _dealt_out(spans, workers), client)
    else:
        futures = start(graph, keys, client)
    held = dict(zip(spans, released_later(futures), strict=True))
    return held if builder.blocks.has_lazy_input else _Shares(held, builder.blocks, workers)


def share_again(kept: Kept) -> None:
    """Give workers that have joined their share of the kept blocks.

    A dead worker's blocks are read again before its successor is up, which would then idle to the fit's end.
    """
    shares, client = kept.spans, kept.client
    if not isinstance(shares, _Shares) or monotonic() - shares.last_look < _LOOK_SECONDS:
        return
    shares.last_look = monotonic()
    if (workers := set(worker_threads(client))) <= shares.workers:
        return
    holders = ask(client, partial(client.who_has, list(shares.values())))
    if not all(holders.values()):  # some are still being read
        return
    shares.workers = workers
    moves = _evening_moves({span: holders[future.key][0] for span, future in shares.items()}, workers)
    with using(client=client):
        builder = Builder(shares.source)
    graph, keys = builder.finished(builder.visit("read", list, list(moves)))
    futures = released_later(_start_on(graph, keys, list(moves.values()), client))
    for span, future in zip(moves, futures, strict=True):
        shares[span].release()
        shares[span] = future


def _dealt_out(spans: list[Span], workers: set[str]) -> list[str]:
    loads, places = [(0, worker) for worker in sorted(workers)], []
    for span in spans:
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + span.size, lightest))
        places.append(lightest)
    return places


def _evening_moves(holders: dict[Span, str], workers: set[str]) -> dict[Span, str]:
    """Return new places for some spans, so that the workers' shares come closer."""
    loads, moves = dict.fromkeys([*workers, *holders.values()], 0), {}
    for span, holder in holders.items():
        loads[holder] += span.size
    even = sum(loads.values()) / len(workers)
    for span in sorted(holders, key=lambda span: -span.size):
        holder, lightest = holders[span], min(workers, key=loads.__getitem__)
        if loads[holder] > even and loads[lightest] + span.size < loads[holder]:
            loads[holder] -= span.size
            loads[lightest] += span.size
            moves[span] = lightest
    return moves


def _start_on(graph: Graph, keys: list[Any], places: list[str], client: Any) -> list[Any]:
    """Start each key on a given worker, for as long as that is there, and return futures."""
    from dclust.engine.execution.unpinning import Unpinning

    ask(client, partial(client.register_plugin, Unpinning(KEY_MARK)))
    shares: dict[str, list[Any]] = {}
    for key, worker in zip(keys, places, strict=True):
        shares.setdefault(worker, []).append(key)
    futures: dict[Any, Any] = {}
    for worker, own in shares.items():
        started = start(cull(graph, own)[0], own, client, workers=[worker], allow_other_workers=True)
        futures.update(zip(own, started, strict=True))
    return [futures[key] for key in keys]
