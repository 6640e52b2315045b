"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    """One task, given to dclust and to each peer. An entrant imports its library when it is called."""

    name: str
    title: str
    make: Callable[[float], Any]  # builds the input; the argument scales its rows, for the warm-up
    entrants: dict[str, Callable[[Any], Any]]  # "dclust" first
    quality: Callable[[Any, Any], float]  # one float64 score of (input, answer) for every entrant
    quality_name: str
    required: float | None = None  # the least acceptable ratio to the fastest peer
    # Entrants that are shown but set no ratio, each with the reason.
    aside: dict[str, str] = field(default_factory=dict)
    in_default_set: bool = True
