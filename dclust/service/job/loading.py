"""From a TOML file or a dictionary, and `--set`, to a `Job` whose locations are absolute."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dclust.data.key_errors import validated
from dclust.data.storage.locations import SECRET_NAME, Location, holds_credentials, is_url, resolve
from dclust.data.table.spec import plain
from dclust.errors import InputError
from dclust.service.job.schema import Job

JobSource = Location | Mapping[str, Any] | Job

MAX_BYTES = 2**20
MAX_DEPTH = 16

_LOCATIONS = ("input.store", "output.store", "model")
# The parser's time grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]++|"(?:\\.|[^"\n])*+"|'[^'\n]*+')[ \t]*){{{4 * MAX_DEPTH}}}""")
_TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep, which no job needs."
_HINTS = {
    r"\r.": "Save the file with the line endings of Unix or Windows.",
    "[\u2018-\u201f]": "The line has a curly quote; use straight ones.",
    "[\xa0\u2000-\u200f\u202f\ufeff]": "The line has an unusual space or an invisible character.",
    r"\\": "Text with a backslash goes in single quotes.",
    r"=\s*[A-Za-z~./]": "Text goes in quotes, and true and false are in lower case.",
}


def load_job(source: JobSource, settings: Sequence[str] = ()) -> Job:
    """Return a checked job, changed by `settings` of the form KEY=VALUE.

    Paths in a file are relative to it, and others to the working directory.
    """
    if isinstance(source, Job):
        source = source.as_data()
    if not isinstance(source, Mapping) and is_url(source):
        raise InputError("A job file must be on this machine, and not at a URL.")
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
        return _validated(data)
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
        number = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        raise InputError(f"not valid TOML: {error}.{_about(line)}") from None


def _about(line: str) -> str:
    """Return what can be said of a malformed line without its value, which may be a secret."""
    key = re.match(r"\s*([\w.-]{1,40})\s*=\s*[^=\s]", line)
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, line)]
    return " ".join(["", *([f"The key is {key[1]}."] if key else []), *hints[:1]])


def _validated(data: dict[str, Any]) -> Job:
    try:
        return validated(Job, data)
    except InputError:
        validated(Job, _masked(data))  # the message quotes what it refuses
        raise


def _masked(value: Any, key: Any = "") -> Any:
    if isinstance(value, dict):
        return {name: _masked(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, key) for item in value]
    is_secret = SECRET_NAME.search(str(key)) or (isinstance(value, str) and holds_credentials(value))
    return "***" if is_secret else value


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
            try:
                table[key] = resolve(table[key], base)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None


def _apply(data: dict[str, Any], setting: str) -> None:
    path, equals, text = (part.strip() for part in setting.partition("="))
    *parents, last = re.split(r"[.\[\]]+", path.rstrip("]"))
    if not (equals and last) or is_url(path):
        # What follows the key, or stands in its place, may be a secret.
        key = re.match(rf"({'|'.join(Job.model_fields)})\b[\w.]*", path)
        about = f" Look at the one for {key[0]}." if key else ""
        raise InputError(f"--set takes KEY=VALUE, such as output.store=out/new.{about}")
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
