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
    StrictInt,
    Tag,
    field_validator,
    model_validator,
)

from dclust.data.catalogue.date_parts import DATE_PARTS


def plain(value: Any) -> Any:
    """Convert what Python callers and TOML give into what JSON can hold."""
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


# Such a key is left out of a dump unless it is set, so that the stored digests of jobs stay as they are.
_IF_SET = Field(exclude_if=lambda value: value in (None, {}))
Value = int | float | str
Flags = Annotated[list[StrictInt | str] | None, BeforeValidator(_listed), _IF_SET]
VERSION_KEYS = ("branch", "tag", "snapshot")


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
    set: Flags = None
    clear: Flags = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is None and self.max is None and not (self.among or self.set or self.clear):
            raise ValueError("give min, max or in; or for flags, set or clear")
        return self


Selector = Annotated[
    Annotated[Range, Tag("range")]
    | Annotated[list[StrictBool | Value], Tag("list")]
    | Annotated[StrictBool | Value, Tag("value")],
    Discriminator(_form),
]


class InputSpec(Section):
    """The keys that `open_table` explains. `store` is None for a table made from an xarray object."""

    store: str | None = None
    branch: Annotated[str | None, _IF_SET] = None
    tag: Annotated[str | None, _IF_SET] = None
    snapshot: Annotated[str | None, _IF_SET] = None
    derive: Annotated[dict[str, str], Field(max_length=1000), _IF_SET] = {}
    array: str | list[str] | None = None
    features: Annotated[list[int | str] | None, BeforeValidator(_listed)] = None
    select: dict[str, Selector] = {}
    iselect: dict[str, Selector] = {}
    where: dict[str, Condition] = {}
    ids: str | None = None
    nodata: int | float | list[int | float] | None = None
    weights: str | None = None
    truth: str | None = None
    unlabelled: Annotated[list[StrictBool | Value] | None, BeforeValidator(_listed), _IF_SET] = None
    absent_chunks: Literal["fill", "missing"] | None = None
    incomplete_rows: Annotated[Literal["drop"] | None, _IF_SET] = None
    valid_range: Annotated[Literal["ignore"] | None, _IF_SET] = None
    match: Annotated[Literal["name", "position"] | None, _IF_SET] = None

    @property
    def version(self) -> dict[str, str]:
        """The keys that are set of those that pick a version of an Icechunk repository."""
        return {key: getattr(self, key) for key in VERSION_KEYS if getattr(self, key) is not None}

    @field_validator("select", mode="before")
    @classmethod
    def _with_dotted_parts(cls, select: Any) -> Any:
        """Join the keys again that TOML splits when `time.season` is not in quotes."""
        if not isinstance(select, dict):
            return select
        joined: dict[str, Any] = {}
        for name, selector in select.items():
            parts = [key for key in selector if key in DATE_PARTS] if isinstance(selector, dict) else []
            joined |= {f"{name}.{part}": selector[part] for part in parts}
            if not parts:
                joined[name] = selector
            elif rest := {key: value for key, value in selector.items() if key not in parts}:
                joined[name] = rest
        return joined

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.version) > 1:
            raise ValueError(f"give only one of {' and '.join(self.version)}")
        if self.unlabelled and self.truth is None:
            raise ValueError("unlabelled lists values of truth, so set truth too")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_python(cls, keys: Any) -> Any:
        return plain(keys)
