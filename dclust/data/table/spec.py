"""The `[input]` section of a job, which is also the keywords of `open_table`."""

from collections.abc import Mapping
from datetime import date
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    model_serializer,
    model_validator,
)


def plain(value: Any) -> Any:
    """What Python callers and TOML give, as what JSON can hold."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, slice):
        return plain({"start": value.start, "stop": value.stop, "step": value.step})
    if isinstance(value, list | tuple | range | np.ndarray) and np.iterable(value):
        return [plain(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic):
        return str(value) if isinstance(value, np.datetime64) else value.item()
    if hasattr(value, "__array__"):  # of pandas or xarray, or with no dimension
        return plain(np.asarray(value)[()])
    return fspath(value) if isinstance(value, PathLike) else value


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _form(value: Any) -> str:
    return "range" if isinstance(value, dict | Range) else "list" if isinstance(value, list) else "value"


Value = int | float | str
_DUMPED_IF_SET = ("incomplete_rows", "valid_range", "match")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )


class Range(Section):
    start: Value | None = None
    stop: Value | None = None
    step: Annotated[int, Field(ge=1)] | None = None
    last: Value | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.last is not None and (self.start is not None or self.stop is not None):
            raise ValueError("give either last, or start and stop")
        return self


class Condition(Section):
    min: Value | None = None
    max: Value | None = None
    among: Annotated[list[bool | Value] | None, BeforeValidator(_listed)] = Field(None, alias="in")

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is None and self.max is None and not self.among:
            raise ValueError("give min, max or in")
        return self


Selector = Annotated[
    Annotated[Range, Tag("range")]
    | Annotated[list[StrictBool | Value], Tag("list")]
    | Annotated[StrictBool | Value, Tag("value")],
    Discriminator(_form),
]


class InputSpec(Section):
    """docs/inputs.md explains each key. `store` is None for a table made from an xarray object."""

    store: str | None = None
    array: str | list[str] | None = None
    features: Annotated[list[int | str] | None, BeforeValidator(_listed)] = None
    select: dict[str, Selector] = {}
    iselect: dict[str, Selector] = {}
    where: dict[str, Condition] = {}
    ids: str | None = None
    nodata: int | float | list[int | float] | None = None
    weights: str | None = None
    truth: str | None = None
    absent_chunks: Literal["fill", "missing"] | None = None
    incomplete_rows: Literal["drop"] | None = None
    valid_range: Literal["ignore"] | None = None
    match: Literal["name", "position"] | None = None

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: Any) -> Any:
        """Digests of jobs are stored, and a key that a job does not use must leave its digest as it is."""
        keys = dump(self)
        return {key: value for key, value in keys.items() if value is not None or key not in _DUMPED_IF_SET}

    @model_validator(mode="before")
    @classmethod
    def _from_python(cls, keys: Any) -> Any:
        return plain(keys)
