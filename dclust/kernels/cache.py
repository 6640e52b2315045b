"""Where compiled kernels are kept: in a directory that changes with any source that they are built from."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

import numba
from platformdirs import user_cache_path

# Where a module can be named: in an import statement, which may span lines, or after a dot.
_NAMING = re.compile(rb"\bfrom\s+\w+|\bimport\b(?:\([^)]*\)|\\\r?\n|.)*|\.\w+")


@cache
def directory_for(source: Path) -> Path:
    """Return a directory that is named after all that a file's kernels are built from."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__}".encode())
    for file in sorted(_sources(source)):
        digest.update(_text(file))
    root = Path(numba.config.CACHE_DIR or user_cache_path("dclust"))
    return root / f"{source.stem}-{digest.hexdigest()[:16]}"


def _sources(source: Path) -> set[Path]:
    """Return the file and each kernel module that it may reach, directly or not.

    Modules are matched by their last name alone, which errs towards too many, and is quicker than parsing.
    """
    found, new = set(), {source}
    while new:
        found |= new
        names = {"__init__"}.union(*map(_names_in, new))
        new = {file for name, file in _modules() if name in names} - found
    return found


@cache
def _modules() -> list[tuple[str, Path]]:
    return [(file.stem, file) for file in Path(sys.modules["dclust.kernels"].__path__[0]).rglob("*.py")]


@cache
def _names_in(file: Path) -> set[str]:
    return set(re.findall(r"\w+", b" ".join(_NAMING.findall(_text(file))).decode()))


_text = cache(Path.read_bytes)
