import pytest

from dclust.engine.context import Observer, using


@pytest.fixture
def passes():
    """The names of the passes over stored data that the test has made so far."""
    names = []

    class Recorder(Observer):
        def run_pass(self, name, compute):
            names.append(name)
            return compute()

    with using(observer=Recorder()):
        yield names
