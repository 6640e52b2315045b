"""A disk and an object store answer alike, to the readers of inputs and to the writers of runs."""

import errno

import pytest

from dclust.data.storage import retries
from dclust.data.storage.folder import folder_at
from dclust.data.storage.objects import ABSENT, place_at

FILES = {"a": b"12345", "empty": b"", "inner/b": b"67", "inner/deep/c": b"8"}


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    root = folder_at(tmp_path if request.param == "disk" else request.getfixturevalue("s3"))
    for name, data in FILES.items():
        assert (root / "out").create(name, data)
    return (root / "out").place


def test_a_place_gets_lists_and_sizes_its_objects(place):
    assert {name: folder_at(place.location).read(name) for name in FILES} == FILES
    assert [bytes(place.read("a", *cut)[0]) for cut in [(1, 3), (-2,), (2, 2)]] == [b"23", b"45", b""]
    assert list(place.stamps("", ["a", "absent"])) == [place.read("a")[1], ABSENT]
    assert place.read("absent") == (None, ABSENT)
    assert (place.names(), place.folders(""), place.folders("inner")) == (
        ["a", "empty", "inner"],
        ["inner"],
        ["deep"],
    )
    assert place.sizes() == {name: len(data) for name, data in FILES.items()}
    absent = place_at(f"{place.location}/absent")
    assert (absent.names(), absent.sizes()) == ([], {})


def test_a_listing_is_tried_again_after_an_error_that_may_pass(place, monkeypatch):
    def failing_every_other_time(function):
        def listing(*arguments):
            calls.append(function)
            if len(calls) % 2:
                raise OSError(errno.ESTALE, "Stale file handle")
            return function(*arguments)

        return listing

    calls, expected = [], (place.names(), place.folders(""), place.sizes())
    monkeypatch.setattr(retries, "_PAUSES", (0,))
    for name in ("_entries", "_sizes"):
        monkeypatch.setattr(type(place), name, failing_every_other_time(getattr(type(place), name)))
    assert (place.names(), place.folders(""), place.sizes()) == expected
    assert len(calls) == 6
