"""From a job's `[[step]]` and `[[compare]]` tables to estimators. The schema is the class's own fields."""

from dataclasses import dataclass
from itertools import pairwise
from math import isfinite
from types import NoneType
from typing import Any, get_args

from sklearn.base import clone

import dclust
from dclust.algorithms.base import Clusterer, Cost, Estimator
from dclust.algorithms.centres.warm_start import CARRYING_PASSES, Earlier, WarmStarter
from dclust.algorithms.choose_k.candidates import size_parameter, with_k
from dclust.algorithms.choose_k.choose_k import CRITERIA, Incumbent, check_choice, choice_cost, choosing
from dclust.algorithms.parameters import check_parameters, parameter_types
from dclust.algorithms.registry import ALGORITHMS
from dclust.data.key_errors import unknown, validated
from dclust.data.table.spec import plain
from dclust.engine.blocks import Blocks, RowKind
from dclust.engine.passes import Fit
from dclust.errors import InputError
from dclust.service.job.schema import Job, SizeRange, Step

# The fitted attributes that a step's entry in run.json shows, where it has them.
_SHOWN = (
    "n_iter",
    "converged",
    "stop_reason",
    "approximate",
    "n_clusters",
    "n_components",
    "inertia",
    "lower_bound",
)


@dataclass(frozen=True)
class PlannedStep:
    place: str  # in the job, such as step.2
    use: str
    estimator: Estimator  # unfitted

    def __str__(self) -> str:
        return f"{self.place} ({self.use})"

    @property
    def n_clusters(self) -> int:
        """The most clusters that the job asks for, or 1 if the data decides."""
        return self.estimator.get_params().get(size_parameter(type(self.estimator))) or 1

    @property
    def pilot_passes(self) -> int:
        return self.estimator.pilot_passes

    @property
    def closing_passes(self) -> int:
        return self.estimator.closing_passes

    @property
    def carrying_passes(self) -> int:
        """The most that `warm_start` takes, or 0 if the step always starts afresh."""
        return CARRYING_PASSES if isinstance(self.estimator, WarmStarter) else 0

    def fresh_start(self) -> Any:
        return clone(self.estimator)

    def warm_start(self, earlier: Earlier) -> Fit[Any]:
        """Return a start for `fitting` that goes on from an earlier model."""
        return _going_on(self.estimator, earlier)

    def check(self, blocks: Blocks) -> None:
        self.estimator.check(blocks)

    def cost(self, blocks: Blocks) -> Cost:
        return self.estimator.cost_on(blocks)

    def fitting(self, start: Any, blocks: Blocks) -> Fit[tuple[Any, dict[str, Any]]]:
        """Return the estimator fitted from one of the step's starts, and what run.json adds about it."""
        return (yield from start.fitting(blocks)), {}

    def filled(self) -> Step:
        """Return the step's table, with every parameter that the job left to its default."""
        return Step(use=self.use, **plain(self.estimator.get_params(deep=False)))


@dataclass(frozen=True)
class ChoosingStep(PlannedStep):
    """A step whose number of clusters is a range. The estimator has the largest."""

    parameter: str
    range: SizeRange

    pilot_passes = closing_passes = 0  # the candidates' own are needed for the choice
    carrying_passes = CARRYING_PASSES + 1  # a mixture's own, and one for the earlier centres

    def fresh_start(self) -> None:
        return None

    def warm_start(self, earlier: Earlier) -> Fit[Incumbent]:
        centres, k, starts = (yield from earlier.centres()), earlier.clusterer.n_clusters_, {}
        # The neighbours too, so that a group which comes or goes leaves the other clusters as they were.
        for near in self.range.sizes:
            if abs(near - k) <= self.range.step:
                starts[near] = yield from _going_on(with_k(self.estimator, near), earlier)
        return Incumbent(k, centres, starts)

    def check(self, blocks: Blocks) -> None:
        check_choice(self.estimator, blocks, self.range.sizes, self.range.by)

    def cost(self, blocks: Blocks) -> Cost:
        return choice_cost(self.estimator, blocks, self.range.sizes, self.range.by)

    def fitting(self, start: Incumbent | None, blocks: Blocks) -> Fit[tuple[Any, dict[str, Any]]]:
        choice = yield from choosing(self.estimator, blocks, self.range.sizes, self.range.by, start)
        found = {"by": choice.criterion, "best_k": choice.best_k, "beyond": choice.beyond}
        found |= {"kept": choice.passed_over is not None, "passed_over": choice.passed_over}
        return choice.best_estimator, {"choice": found | {"curve": plain(choice.table)}}

    def filled(self) -> Step:
        return super().filled().model_copy(update={self.parameter: self.range.model_dump()})


def _going_on(estimator: Any, earlier: Earlier) -> Fit[Any]:
    if isinstance(estimator, WarmStarter):
        return (yield from estimator.going_on_from(earlier))
    return clone(estimator)


def plan_steps(job: Job) -> tuple[list[PlannedStep], list[PlannedStep]]:
    """Return the chain of steps, and the clusterers to compare with its last."""
    steps = [_planned(f"step.{number}", step, job.seed) for number, step in enumerate(job.step)]
    rivals = [_planned(f"compare.{number}", step, job.seed) for number, step in enumerate(job.compare)]
    for step in steps[:-1]:
        if isinstance(step.estimator, Clusterer):
            raise InputError(f"{step} clusters, so it must be the last step. [[compare]] takes further ones.")
    for step in steps[1:]:
        if step.estimator.accepts is RowKind.WITH_GAPS:
            raise InputError(
                f"{step} must be the first step: {steps[0].use} gives only complete rows, and would leave it "
                "nothing to fill. To fill logarithms or ratios, make them with derive in [input]."
            )
    for step, after in pairwise(steps):
        rescales = after.use == "minmax" or (
            after.use == "standardize" and after.estimator.get_params()["with_std"]
        )
        if step.use == "weigh" and rescales:
            raise InputError(f"{after} would undo the weights of {step}. Put weigh after {after.use}.")
    for step in [*steps[-1:], *rivals] if rivals else ():
        if not isinstance(step.estimator, Clusterer):
            raise InputError(f"{step} does not cluster, but the last step and each [[compare]] must.")
    return steps, rivals


def entry_of(use: str, estimator: Any) -> dict[str, Any]:
    """Return a fitted step's entry in run.json."""
    found = plain({name: getattr(estimator, f"{name}_", None) for name in _SHOWN})
    if (shares := getattr(estimator, "explained_variance_ratio_", None)) is not None:
        found["explained_variance"] = float(shares.sum())
    shown = {name: v for name, v in found.items() if isinstance(v, str) or (v is not None and isfinite(v))}
    return {"use": use} | shown


def use_of(estimator: Estimator) -> str:
    return next(use for use, name in ALGORITHMS.items() if name == type(estimator).__name__)


def _planned(place: str, step: Step, seed: int) -> PlannedStep:
    if step.use not in ALGORITHMS:
        by_class = {name: use for use, name in ALGORITHMS.items()}
        problem = unknown("step", step.use, [by_class[step.use]] if step.use in by_class else ALGORITHMS)
        raise InputError(f"{place}.use: {problem}")
    kind = getattr(dclust, ALGORITHMS[step.use])
    try:
        parameters = _parameters(step, parameter_types(kind), seed)
        size = size_parameter(kind)
        if issubclass(kind, Clusterer) and isinstance(parameters.get(size), dict):
            sizes = _size_range(size, parameters[size], "bic" if "log_density" in kind.arrays else "gap")
            estimator = kind(**parameters | {size: sizes.sizes[-1]})
            planned: PlannedStep = ChoosingStep(place, step.use, estimator, size, sizes)
        else:
            planned = PlannedStep(place, step.use, kind(**parameters))
        check_parameters(planned.estimator)
    except InputError as error:
        raise InputError(f"{place} ({step.use}): {str(error).removeprefix(f'{kind.__name__}: ')}") from None
    return planned


def _parameters(step: Step, types: dict[str, Any], seed: int) -> dict[str, Any]:
    parameters: dict[str, Any] = {"random_state": seed} if "random_state" in types else {}
    for name, value in step.parameters.items():
        if name not in types and name in Job.model_fields:
            raise InputError(f"the key {name!r} belongs at the top, before any [table].")
        if name not in types:
            raise InputError(unknown("key", name, types))
        # TOML has no word for None.
        parameters[name] = None if value in ("none", "None") and NoneType in get_args(types[name]) else value
    if not isinstance(parameters.get("random_state", seed), int):
        raise InputError("random_state must be an integer, because a job is repeatable.")
    return parameters


def _size_range(name: str, keys: dict[str, Any], default: str) -> SizeRange:
    sizes = validated(SizeRange, {"by": default} | keys, (name,))
    if sizes.by not in CRITERIA:
        raise InputError(f"{name}.by: {unknown('criterion', sizes.by, CRITERIA)}")
    return sizes
