"""The schema of a job. docs/jobs.md explains each key, and `steps.py` checks the steps' parameters."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, model_validator

from dclust.data.table.spec import InputSpec, Section
from dclust.service.job.durations import parse_duration

MAX_STEPS = 32

ArrayName = Literal[
    "labels", "embedding", "distance", "distances", "probabilities", "log_density", "silhouette", "filled"
]
Number = Annotated[StrictFloat, Field(allow_inf_nan=False)]


def _some_time(written: Any) -> Any:
    if written is not None and parse_duration(written) <= 0:
        raise ValueError("must be longer than no time")
    return written


class Step(Section):
    """A `[[step]]` table. Every key but `use` is a parameter of the class that it names."""

    model_config = ConfigDict(extra="allow")

    use: str

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class SizeRange(Section):
    """A range in place of a number of clusters: fit each from `min` to `max`, and choose."""

    min: Annotated[StrictInt, Field(ge=1)] = 2
    max: Annotated[StrictInt, Field(ge=1)]
    step: Annotated[StrictInt, Field(ge=1)] = 1
    by: Any  # `steps.py` checks it, since the criteria are slow to import

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min, {self.min}, is above max, {self.max}")
        return self

    @property
    def sizes(self) -> range:
        return range(self.min, self.max + 1, self.step)


class Bounds(Section):
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min, {self.min}, is above max, {self.max}")
        return self


class Evaluate(Section):
    metrics: list[str] | None = None
    require: dict[str, Bounds] = Field(default_factory=dict)


class OutputSpec(Section):
    store: Annotated[str, Field(min_length=1)]
    arrays: Annotated[list[ArrayName], Field(min_length=1)] | None = None
    exemplars: Annotated[StrictInt, Field(ge=0, le=1000)] = 0
    report: StrictBool = True


class Nightly(Section):
    keep: Annotated[StrictInt, Field(ge=1)] | None = None


class Job(Section):
    seed: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0
    model: str | None = None
    timeout: Annotated[Any, AfterValidator(_some_time)] = None
    input: InputSpec = Field(default_factory=InputSpec)
    step: list[Step] = Field(default_factory=list, max_length=MAX_STEPS)
    compare: list[Step] = Field(default_factory=list, max_length=MAX_STEPS)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    output: OutputSpec
    nightly: Nightly | None = None

    @model_validator(mode="after")
    def _steps_or_model(self) -> Self:
        if self.model is not None and (self.step or self.compare):
            raise ValueError("give either model, to label with a saved model, or [[step]] tables, not both")
        if self.model is None and not self.step:
            raise ValueError(
                'add a [[step]] such as use = "kmeans", or name a saved model with model = "..."'
            )
        return self

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def digest(self) -> str:
        """Return a hash of all that can change the result."""
        data = self.as_data() | {"timeout": None, "nightly": self.nightly is not None}
        return digest_of(data)


def digest_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
