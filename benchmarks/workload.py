"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pkgutil import resolve_name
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
    only_by_name: bool = False

    @property
    def is_main(self) -> bool:
        return self.required is not None and not self.only_by_name


def call(target: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Import a class or function such as "sklearn.cluster:KMeans", and call it."""
    return resolve_name(target)(*arguments, **keywords)
