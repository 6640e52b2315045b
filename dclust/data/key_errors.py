"""What is wrong with a job, or with the keys of `open_table`, in the user's own terms."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dclust.errors import InputError

_MOST_PROBLEMS = 5
_MOST_LISTED = 30
# By the first word of pydantic's name for the fault.
_TYPES = {
    "int": "an integer",
    "float": "a number",
    "string": "text in quotes",
    "bool": "true or false",
    "list": "a list in [ ]",
    "dict": "a table in { }",
    "model": "a table in { }",
}
_WRONG_TYPE = ("_type", "_parsing", "_from_float")

Model = TypeVar("Model", bound=BaseModel)
Path = tuple[Any, ...]


def unknown(kind: str, name: Any, known: Iterable[str]) -> str:
    """That a name is unknown, with the nearest known one, or else all of them."""
    name, known = str(name)[:80], list(known)
    if nearest := get_close_matches(name.lower(), known, 1):
        return f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?"
    listed = ", ".join(known[:_MOST_LISTED]) + (", ..." if len(known) > _MOST_LISTED else "")
    return f"unknown {kind} {name!r}. Known: {listed or 'none'}."


def validated(model: type[Model], data: Any, prefix: tuple[str, ...] = ()) -> Model:
    """`prefix` is the data's place in the job."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        by_path: dict[Path, list[Any]] = {}
        # A misspelt key is also reported as a missing one.
        for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
            by_path.setdefault(_path_in(data, problem), []).append(problem)
        # Each member of a union is reported, and the one that got furthest was meant.
        outer = {path[:end] for path in by_path for end in range(len(path))}
        deepest = [path for path in by_path if path not in outer][:_MOST_PROBLEMS]
        raise InputError(
            "\n".join(_explain(by_path[path], path, model, prefix) for path in deepest)
        ) from None


def _path_in(data: Any, problem: Any) -> Path:
    """Pydantic's path, without its names for the members of unions."""
    path = []
    for part in problem["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]
            path.append(part)
    return (*path, problem["loc"][-1]) if problem["type"] == "missing" else tuple(path)


def _explain(problems: list[Any], path: Path, root: type[BaseModel], prefix: tuple[str, ...]) -> str:
    problem, kind = problems[0], problems[0]["type"]
    where = ".".join(map(str, (*prefix, *path)))
    if kind == "extra_forbidden":
        section = where.rpartition(".")[0]
        homes = [f"in [{name}]" for name in root.model_fields if path[-1] in _keys(_model_at(root, [name]))]
        homes += ["at the top, before any [table]"] * (path[-1] in root.model_fields)
        text = unknown("key", path[-1], _keys(_model_at(root, path[:-1])))
        text = f"the key {path[-1]!r} belongs {homes[0]}." if homes and not prefix else text
        return f"{section}: {text}" if section else text
    if kind == "missing":
        return f"{where} is required."
    if kind == "value_error":
        return f"{where}: " * bool(where) + str(problem["ctx"]["error"]).rstrip(".") + "."
    if kind == "list_type" and where in ("step", "compare"):
        return f"write [[{where}]], with two brackets, above each entry."
    if kind == "model_type" and len(path) == 1:
        return f"{where} must be a table, as in [{where}]; got {problem['input']!r:.80}."
    if kind == "literal_error":
        known = problem["ctx"]["expected"].split("'")[1::2]
        return f"{where}: {unknown('value', problem['input'], known)}"
    if kind in ("too_short", "string_too_short"):
        return f"{where} must not be empty."
    if kind == "too_long":
        return (
            f"{where} may have at most {problem['ctx']['max_length']} entries; got {len(problem['input'])}."
        )
    types = [
        _TYPES.get(each["type"].split("_")[0]) for each in problems if each["type"].endswith(_WRONG_TYPE)
    ]
    wanted = " or ".join(dict.fromkeys(filter(None, types)))
    text = f"must be {wanted}" if wanted else problem["msg"].replace("Input should", "must")
    return f"{where} {text}; got {problem['input']!r:.80}."


def _keys(model: type[BaseModel] | None) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _model_at(root: type[BaseModel], path: Iterable[Any]) -> type[BaseModel] | None:
    model: type[BaseModel] | None = root
    for part in path:  # list positions and the user's own names are skipped
        if model and part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), None)
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
