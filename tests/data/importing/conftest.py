import pytest

from dclust import InputError
from dclust.data.importing.files import import_file
from dclust.data.importing.source import Options


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def store_of(tmp_path):
    def run(source, **options):
        import_file(source, tmp_path / "out.zarr", Options(**options), force=True)
        return tmp_path / "out.zarr"

    return run


@pytest.fixture
def refused(tmp_path, store_of):
    def run(source, message, **options):
        with pytest.raises(InputError, match=message):
            store_of(source, **options)
        assert not list(tmp_path.glob("*out.zarr*"))

    return run
