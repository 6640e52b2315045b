"""What dclust takes from Numba's private names, so that an upgrade which moves one says so."""

import inspect

import numba
import numpy as np
import pytest
from numba.core.caching import Cache
from numba.core.compiler import CompileResult

from dclust.kernels.numba_internals import NO_REFERENCE_COUNTS


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (Cache, "load_overload", ["self", "sig", "target_context"]),
        (Cache, "save_overload", ["self", "sig", "data"]),
        (Cache, "_index_key", ["self", "sig", "codegen"]),
        (CompileResult, "_reduce", ["self"]),
        (CompileResult, "_rebuild", ["target_context"]),
    ],
)
def test_the_methods_that_the_cache_is_built_on_are_there(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters)[: len(parameters)] == parameters


def test_a_compiled_function_keeps_its_cache_in_the_attribute_that_is_replaced():
    assert hasattr(numba.njit(lambda: 0)._cache, "load_overload")


def test_reference_counting_can_be_switched_off():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        numba.njit(**NO_REFERENCE_COUNTS)(lambda: np.empty(1))()
