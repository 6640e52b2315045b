"""Checks an estimator's parameters against the annotations of its fields, for Python and jobs alike."""

from dataclasses import MISSING, dataclass, fields
from functools import cache
from math import inf
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from dclust.errors import InputError

MAX_CLUSTERS = 1_000_000


@dataclass(frozen=True)
class Range:
    low: float = -inf
    high: float = inf
    open_low: bool = False
    open_high: bool = False

    def __contains__(self, value: float) -> bool:
        above = value > self.low if self.open_low else value >= self.low
        return above and (value < self.high if self.open_high else value <= self.high)

    def __str__(self) -> str:
        low = f"{'above' if self.open_low else 'at least'} {self.low:,}"
        high = f"{'below' if self.open_high else 'at most'} {self.high:,}"
        limits = [text for text, limit in [(low, self.low), (high, self.high)] if abs(limit) < inf]
        return " and ".join(limits) or "finite"


Count = Annotated[int, Range(1)]
ClusterCount = Annotated[int, Range(1, MAX_CLUSTERS)]
Positive = Annotated[float, Range(0, open_low=True, open_high=True)]
NonNegative = Annotated[float, Range(0, open_high=True)]
Share = Annotated[float, Range(0, 1, open_low=True, open_high=True)]
Seed = Annotated[int, Range(0, 2**32 - 1)] | np.random.RandomState | None

_KINDS: dict[Any, tuple[Any, str]] = {
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    bool: (bool | np.bool_, "true or false"),
    NoneType: (NoneType, "None"),
    np.ndarray: (list | tuple | np.ndarray, "an array"),
}


@cache
def parameter_types(estimator_class: type) -> dict[str, Any]:
    hints = get_type_hints(estimator_class, include_extras=True)
    return {field.name: hints[field.name] for field in fields(estimator_class)}


def check_parameters(estimator: Any) -> None:
    owner: type = type(estimator)
    for name, annotation in parameter_types(owner).items():
        value = getattr(estimator, name)
        # A default is a class attribute. Checking those too would take longer than a small `partial_fit`.
        if value is not getattr(owner, name, MISSING) and not _accepts(annotation, value):
            raise InputError(f"{owner.__name__}: {name} must be {describe(annotation)}; got {value!r:.80}.")
        # Such as `truth.max() + 1`. Sizes reckoned from it would overflow its dtype.
        if isinstance(value, np.integer):
            setattr(estimator, name, int(value))


def _accepts(annotation: Any, value: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_accepts(option, value) for option in arguments)
    if origin is Annotated:
        return _accepts(arguments[0], value) and value in arguments[1]
    if origin is Literal:
        return any(isinstance(value, type(option)) and value == option for option in arguments)
    if origin is tuple:
        is_sequence = isinstance(value, list | tuple)
        return is_sequence and len(value) == len(arguments) and all(map(_accepts, arguments, value))
    if isinstance(value, bool) and annotation is not bool:
        return False
    if annotation is np.ndarray and hasattr(value, "__array__"):
        return np.ndim(value) > 0
    return isinstance(value, _KINDS[annotation][0] if annotation in _KINDS else annotation)


def describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(describe, arguments))
    if origin is Annotated:
        return f"{describe(arguments[0])} ({arguments[1]})"
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple:
        return f"[{', '.join(map(describe, arguments))}]"
    return _KINDS[annotation][1] if annotation in _KINDS else f"a {annotation.__name__}"


def given_array(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    """A parameter's finite numbers, in float64. `meaning` names the dimensions of `shape`."""
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, of shape {meaning}: {error}") from None
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but {meaning} is {shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity; it must be finite.")
    return array


def generator(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a generator for a seed. None draws from NumPy's global state, and a RandomState is advanced."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng((random_state or np.random).randint(2**31 - 1))
    return np.random.default_rng(random_state)


def require_rows(n_rows: int, n_clusters: int) -> None:
    if n_rows < n_clusters:
        raise InputError(
            f"n_clusters={n_clusters} is more than the usable rows (n_samples={n_rows}); ask for fewer."
        )
