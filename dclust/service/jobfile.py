"""From a TOML file or a dictionary, and `--set`, to a `Job` whose locations are absolute."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dclust.data.messages import validated
from dclust.data.spec import plain
from dclust.data.storage import Location, resolve
from dclust.errors import InputError
from dclust.service.job import Job

JobSource = Location | Mapping[str, Any] | Job

MAX_BYTES = 2**20
MAX_DEPTH = 16

_LOCATIONS = ("input.store", "output.store", "model")
# The parser's time grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]++|"(?:\\.|[^"\n])*+"|'[^'\n]*+')[ \t]*){{{4 * MAX_DEPTH}}}""")
_TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep, which no job needs."


def load_job(source: JobSource, settings: Sequence[str] = ()) -> Job:
    """`settings` are KEY=VALUE. Paths in a file are relative to it, others to the working directory."""
    if isinstance(source, Job):
        source = source.as_data()
    name, base = (
        ("The job", Path()) if isinstance(source, Mapping) else (os.fspath(source), Path(source).parent)
    )
    try:
        data = source if isinstance(source, Mapping) else _read(Path(source))
        _check_depth(data)
        data = plain(data)
        _resolve_locations(data, base)
        for setting in settings:
            _apply(data, setting)
        _resolve_locations(data, Path())
        return validated(Job, data)
    except RecursionError:
        raise InputError(f"{name}: {_TOO_DEEP}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the job file: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"a job file may hold at most {MAX_BYTES:,} bytes.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"a job file is UTF-8 text, but byte {error.start} is not. Save it as UTF-8."
        ) from None
    if _DEEP_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        lines = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(lines[1]) - 1].strip() if lines else ""
        # The line is shown, so that a curly quote or a backslash can be seen, unless it may hold a secret.
        shown = f"\n  {line[:120]!a}" if line and "://" not in line else ""
        raise InputError(f"not valid TOML: {error}.{shown}") from None


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_depth(item, depth + 1)


def _resolve_locations(data: dict[str, Any], base: Path) -> None:
    for path in _LOCATIONS:
        section, _, key = path.rpartition(".")
        table = data.get(section) if section else data
        if isinstance(table, dict) and isinstance(table.get(key), str) and table[key]:
            table[key] = resolve(table[key], base)


def _apply(data: dict[str, Any], setting: str) -> None:
    path, equals, text = (part.strip() for part in setting.partition("="))
    *parents, last = re.split(r"[.\[\]]+", path.rstrip("]"))
    if not (equals and last):
        raise InputError(f"--set takes KEY=VALUE, such as output.store=out/new; got {path!r}.")
    value: Any = text
    # What is not a TOML value is text, so that most text needs no quotes.
    if path not in _LOCATIONS or text.startswith(("'", '"')):
        with suppress(ValueError):
            value = tomllib.loads(f"value = {text}")["value"]
    node: Any = data
    for part in parents:
        node = node.setdefault(part, {}) if isinstance(node, dict) else node[_position(node, part, path)]
    node[last if isinstance(node, dict) else _position(node, last, path)] = value
    _check_depth(data)


def _position(entries: Any, part: str, path: str) -> int:
    if not isinstance(entries, list):
        raise InputError(f"--set {path}: what comes before {part!r} is not a table.")
    if re.fullmatch(r"-?\d+", part) and -len(entries) <= int(part) < len(entries):
        return int(part)
    named = [at for at, entry in enumerate(entries) if isinstance(entry, dict) and entry.get("use") == part]
    if len(named) != 1:
        raise InputError(
            f"--set {path}: {part!r} must be one entry's `use`, or a position, 0 to {len(entries) - 1}."
        )
    return named[0]
