"""The cache of compiled kernels, under damage, a full disk and edits."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import dclust
from dclust.kernels import cache
from dclust.kernels.compile import kernel

# Each reaches the constant of dclust/kernels/outer/inner/leaf.py.
IMPORTS = {
    "from dclust.kernels.outer.inner.leaf import VALUE": "VALUE",
    "from .inner.leaf import VALUE": "VALUE",
    "from .inner import (\n    leaf as other,\n)": "other.VALUE",
    "from dclust.kernels.outer.inner import \\\n    leaf": "leaf.VALUE",
    "import dclust.kernels.outer.inner.leaf as other": "other.VALUE",
    "from . import middle": "middle.VALUE",
    "if True:\n    from .middle import *": "VALUE",
    "other = __import__('importlib').import_module('.inner.leaf', __package__)": "other.VALUE",
}


def double(value):
    return 2 * value


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    cache.directory_for.cache_clear()
    yield tmp_path / "cache"
    cache.directory_for.cache_clear()


def is_loaded():
    """Whether a new kernel of the same function finds its code in the cache. Either way it must be right."""
    compiled = kernel(double)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


def flip_a_bit(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-99], flip_a_bit])
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    assert [is_loaded(), is_loaded()] == [False, True]
    (file,) = folder.glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_kernel_runs_where_nothing_can_be_stored(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = [is_loaded(), is_loaded()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (found, list(folder.glob("*/*"))) == ([False, False], [])
    shutil.rmtree(folder)
    folder.write_text("not a folder")
    assert not is_loaded()


def test_an_edit_reaches_the_kernels_that_import_it_in_any_way_and_no_others(tmp_path):
    shutil.copytree(Path(dclust.__file__).parent, tmp_path / "dclust")
    outer = tmp_path / "dclust/kernels/outer"
    (outer / "inner").mkdir(parents=True)
    for name in ("__init__.py", "inner/__init__.py"):
        (outer / name).touch()
    (outer / "middle.py").write_text("from .inner.leaf import VALUE\n")
    users = [*IMPORTS.items(), ("", "0")]
    for number, (statement, value) in enumerate(users):
        header = f"from {kernel.__module__} import kernel\n{statement}\n"
        (outer / f"user{number}.py").write_text(f"{header}@kernel\ndef get():\n    return {value}\n")
    script = (
        "from importlib import import_module\n"
        f"for number in range({len(users)}):\n"
        "    get = import_module(f'dclust.kernels.outer.user{number}').get\n"
        "    print(get(), bool(get.stats.cache_hits))"
    )

    def run_with(value):
        (outer / "inner/leaf.py").write_text(f"VALUE = {value}\n")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()

    assert run_with(1) == ["1 False"] * len(IMPORTS) + ["0 False"]
    assert run_with(2) == ["2 False"] * len(IMPORTS) + ["0 True"]
