"""What editors and type checkers see of dclust, and what importing it costs."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import dclust
from dclust.algorithms.registry import ALGORITHMS
from dclust.data.table.spec import InputSpec

ROOT = Path(__file__).parents[1]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True).stdout


def test_open_table_spells_out_the_keys_of_input():
    keys = {field.alias or name for name, field in InputSpec.model_fields.items()}
    assert set(inspect.signature(dclust.open_table).parameters) == keys


def test_a_type_checker_knows_every_public_name_and_no_other(tmp_path):
    names = [f"{package.__name__}.{name}" for package in (dclust, dclust.metrics) for name in package.__all__]
    lines = ["import dclust", *(f"reveal_type({name})" for name in names), "dclust.absent"]
    # Other libraries are not read, which would take a minute.
    options = ["--no-site-packages", "--follow-imports=silent", "--output=json", f"--cache-dir={tmp_path}"]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    *revealed, refused = map(json.loads, python("-m", "mypy", *options, program).splitlines())
    assert len(revealed) == len(names)
    for name, note in zip(names, revealed, strict=True):
        assert note["message"].startswith(('Revealed type is "def (', 'Revealed type is "types.Module')), name
    assert refused["code"] == "attr-defined"


@pytest.mark.parametrize("package", [dclust, dclust.metrics], ids=lambda package: package.__name__)
def test_every_public_name_loads(package):
    for name in dir(package):
        assert getattr(package, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = package.absent


def test_every_algorithm_is_public():
    assert set(ALGORITHMS.values()) <= set(dclust.__all__)


def test_importing_loads_no_heavy_library():
    loaded = python("-c", "import sys, dclust.cli, dclust.metrics; print(*sys.modules)").split()
    assert "dclust.metrics" in loaded
    assert not {"numpy", "numba", "sklearn", "dask", "xarray", "zarr"} & set(loaded)
