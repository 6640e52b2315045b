"""A package's public names, imported on first use, because start-up is half of a short job.

They are listed once, as the imports of the package's `__init__.pyi`, which editors and type checkers read.
"""

import ast
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


@cache
def public_names(package: str) -> dict[str, str]:
    """The module from which each public name is imported."""
    stub = Path(sys.modules[package].__path__[0], "__init__.pyi").read_text()
    imports = [node for node in ast.parse(stub).body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def load(package: str, name: str) -> Any:
    """The object or the submodule that a public name stands for."""
    if (home := public_names(package).get(name)) is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}") if home == package else getattr(import_module(home), name)
