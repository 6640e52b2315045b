"""Every public name has a docstring that describes its parameters, and an example that runs."""

import doctest
import inspect
import re
from importlib.util import find_spec

import pytest
from matplotlib import pyplot

import dclust

# The methods that users call. The classes' other methods serve the engine and the service.
USER_METHODS = re.compile(
    r"(partial_|inverse_)?(fit|predict|transform|score)(_predict|_transform|_proba|_samples)?"
    r"|[ab]ic|sample|[a-z]+_error|\w*to_xarray"
)
# dclust makes these, so they describe attributes in place of parameters.
RETURNED = (dclust.Table, dclust.Run, dclust.Model, BaseException)


def public_objects():
    for package in (dclust, dclust.metrics, dclust.plot):
        for value in (getattr(package, name) for name in package.__all__):
            if inspect.ismodule(value):
                continue
            yield value
            for name, method in inspect.getmembers(value, inspect.isfunction):
                if USER_METHODS.fullmatch(name) and method.__module__.startswith("dclust."):
                    yield inspect.unwrap(method)


each_public_object = pytest.mark.parametrize(
    "value", dict.fromkeys(public_objects()), ids=lambda value: value.__qualname__
)


def section(value, title):
    text = inspect.cleandoc(value.__doc__ or "")
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", text, re.M | re.S)
    return found[1] if found else ""


@each_public_object
def test_every_parameter_has_a_type_and_a_description(value):
    if inspect.isclass(value) and issubclass(value, RETURNED):
        assert issubclass(value, BaseException) or section(value, "Attributes")
        return
    entries = re.findall(r"^(?:([\w, ]+) : \S.*|\*+(\w+))\n    \S", section(value, "Parameters"), re.M)
    described = [name for entry in entries for name in "".join(entry).split(", ")]
    assert sorted(described) == sorted(inspect.signature(value).parameters.keys() - {"self"})
    assert inspect.isclass(value) or section(value, "Returns")


@each_public_object
@pytest.mark.filterwarnings("error::dclust.DclustWarning")
def test_the_example_runs(value, tmp_path, monkeypatch):
    examples = section(value, "Examples")
    if "TSNE" in examples and not find_spec("openTSNE"):
        pytest.skip("needs the tsne extra")
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(examples, {}, value.__qualname__, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    pyplot.close("all")
    assert attempted, "The docstring needs an Examples section."
    assert not failed
