"""What is wrong with a job, in the job file's own terms."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

_MOST_PROBLEMS = 5
_MOST_LISTED = 30
_TYPES = {
    "model_type": "must be a table, as in [{key}] or {key} = {{ ... }}",
    "dict_type": "must be a table, as in {key} = {{ ... }}",
    "list_type": "must be a list, as in {key} = [ ... ]",
}


def unknown(kind: str, name: Any, known: Iterable[str]) -> str:
    """That a name is unknown, with the nearest known one, or else all of them."""
    name, known = str(name)[:80], list(known)
    if nearest := get_close_matches(name.lower(), known, 1):
        return f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?"
    listed = ", ".join(known[:_MOST_LISTED]) + (", ..." if len(known) > _MOST_LISTED else "")
    return f"unknown {kind} {name!r}. Known: {listed or 'none'}."


def explain(error: ValidationError, model: type[BaseModel], prefix: tuple[str, ...] = ()) -> str:
    # A misspelt key is also reported as a missing one, and a union reports each of its members.
    found = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    problems = dict.fromkeys(_explain(problem, model, prefix) for problem in found)
    return "\n".join(list(problems)[:_MOST_PROBLEMS])


def _explain(problem: Any, root: type[BaseModel], prefix: tuple[str, ...]) -> str:
    path, kind = problem["loc"], problem["type"]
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
    if kind == "literal_error":
        return (
            f"{where}: {unknown('value', problem['input'], problem['ctx']['expected'].split(chr(39))[1::2])}"
        )
    text = _TYPES[kind].format(key=path[-1]) if kind in _TYPES else problem["msg"].removeprefix("Input ")
    return f"{where} {text}; got {problem['input']!r:.80}."


def _keys(model: type[BaseModel] | None) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _model_at(root: type[BaseModel], path: Iterable[Any]) -> type[BaseModel] | None:
    model: type[BaseModel] | None = root
    for part in path:  # list positions, union tags and the user's own names are skipped
        if model and part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), None)
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
