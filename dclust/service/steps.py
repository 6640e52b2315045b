"""From a job's `[[step]]` and `[[compare]]` tables to estimators. The schema is the class's own fields."""

from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

from dclust.algorithms.base import Clusterer, Cost, Estimator
from dclust.algorithms.parameters import check_parameters, parameter_types
from dclust.algorithms.registry import ALGORITHMS
from dclust.engine.blocks import Blocks
from dclust.errors import InputError
from dclust.service.job import Job, Step
from dclust.service.messages import unknown


@dataclass(frozen=True)
class PlannedStep:
    place: str  # in the job, such as step.2
    use: str
    estimator: Estimator  # unfitted

    def __str__(self) -> str:
        return f"{self.place} ({self.use})"

    def check(self, blocks: Blocks) -> None:
        self.estimator.check(blocks)

    def cost(self, blocks: Blocks) -> Cost:
        return self.estimator.cost(blocks.layout.n_rows, blocks.n_features, blocks.dtype)

    def filled(self) -> Step:
        """With every parameter that the job left to its default."""
        return Step(use=self.use, **self.estimator.get_params(deep=False))


def plan_steps(job: Job) -> tuple[list[PlannedStep], list[PlannedStep]]:
    """The chain of steps, and the clusterers to compare with its last."""
    steps = [_planned(f"step.{number}", step, job.seed) for number, step in enumerate(job.step)]
    rivals = [_planned(f"compare.{number}", step, job.seed) for number, step in enumerate(job.compare)]
    for step in steps[:-1]:
        if isinstance(step.estimator, Clusterer):
            raise InputError(f"{step} clusters, so it must be the last step. [[compare]] takes further ones.")
    for step in [*steps[-1:], *rivals] if rivals else ():
        if not isinstance(step.estimator, Clusterer):
            raise InputError(f"{step} does not cluster, but the last step and each [[compare]] must.")
    return steps, rivals


def use_of(estimator: Estimator) -> str:
    return next(use for use, entry in ALGORITHMS.items() if entry.class_name == type(estimator).__name__)


def _planned(place: str, step: Step, seed: int) -> PlannedStep:
    if step.use not in ALGORITHMS:
        raise InputError(f"{place}.use: {unknown('step', step.use, ALGORITHMS)}")
    kind: Any = ALGORITHMS[step.use].load()
    types = parameter_types(kind)
    parameters: dict[str, Any] = {"random_state": seed} if "random_state" in types else {}
    try:
        for name, value in step.parameters.items():
            if name not in types:
                raise InputError(_unknown_key(name, list(types)))
            # TOML has no word for None.
            parameters[name] = (
                None if value in ("none", "None") and NoneType in get_args(types[name]) else value
            )
        if parameters.get("random_state", seed) is None:
            raise InputError("random_state must be a number, because a job is repeatable.")
        estimator = kind(**parameters)
        check_parameters(estimator)
    except InputError as error:
        raise InputError(f"{place} ({step.use}): {error}") from None
    return PlannedStep(place, step.use, estimator)


def _unknown_key(name: str, known: list[str]) -> str:
    if name in Job.model_fields:
        return f"the key {name!r} belongs at the top, before any [table]."
    return unknown("key", name, known)
