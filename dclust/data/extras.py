"""The libraries that only some formats need."""

from importlib import import_module
from types import ModuleType

from dclust.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or raise an `InputError` with the commands that install it.

    `extra` is its name in pyproject.toml, and `purpose` starts the message, as in "Reading NetCDF".
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs {package}, which cannot be imported ({error}). "
            f'Run `pip install {package}`, or `pip install ".[{extra}]"` in a clone of dclust.'
        ) from None
