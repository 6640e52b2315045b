"""Models and report data that users have stored name classes and attributes, and must go on opening."""

from dataclasses import fields, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import dclust
from dclust.algorithms.parameters import parameter_types
from dclust.algorithms.registry import ALGORITHMS
from dclust.report.sketch import Sketch
from dclust.service.store.codec import TAGS, encode
from dclust.service.store.model import Model

PINNED = Path(__file__).with_name("stored_names.txt")
TAG_OF = {path: tag for tag, path in TAGS.items()}


def stored(tree):
    if isinstance(tree, dict):
        if "tag" in tree:
            yield " ".join([tree["tag"], *sorted([*tree["fields"], *tree.get("fitted", ())])])
        tree = list(tree.values())
    for node in tree if isinstance(tree, list) else ():
        yield from stored(node)


def declared(kind):
    inner = get_args(kind)
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        names = getattr(kind, "_fields", None) or [field.name for field in fields(kind)]
        yield " ".join([TAG_OF[f"{kind.__module__}.{kind.__name__}"], *sorted(names)])
        inner = get_type_hints(kind).values()
    for part in inner:
        yield from declared(part)


def names_now(rows):
    found = {*declared(Model), *declared(Sketch)}
    for algorithm in ALGORITHMS.values():
        kind = getattr(dclust, algorithm)
        for wishes in ({}, {"n_landmarks": 40})[: 1 + ("n_landmarks" in parameter_types(kind))]:
            found |= set(stored(encode(kind(**wishes).fit(rows))[0]))
    return sorted(found)


@pytest.mark.skipif(not find_spec("openTSNE"), reason="needs the tsne extra")
@pytest.mark.filterwarnings("ignore::dclust.DclustWarning")
def test_stored_classes_and_attributes_keep_their_names(blobs):
    assert names_now(blobs(40, 40, 40)[0] + 10) == PINNED.read_text().splitlines(), (
        "What users have stored has the old names, so a migration is needed: raise the format version, "
        f"translate the old names on loading, and then update {PINNED.name}. A new class needs only its line."
    )
