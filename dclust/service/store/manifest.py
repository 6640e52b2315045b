"""The size and checksum of every file that a run wrote, by which loss and damage are found."""

import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from dclust.data.storage.folder import Folder
from dclust.errors import DamagedRunError, InputError, listed
from dclust.service.store.record import Run
from dclust.service.store.run_store import MANIFEST, MODEL, RECORD, RESULT, RunStore

FORMAT_VERSION = 1

Entry = tuple[int, int]  # a file's size and CRC-32
Files = dict[str, Entry]  # by path in the run's folder


def entry_of(data: bytes) -> Entry:
    return len(data), zlib.crc32(data)


def serialised(files: Files) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "files": dict(sorted(files.items()))}).encode()


def parsed(data: bytes | None) -> Files | None:
    """Return the files in a manifest, or None if it is absent or damaged."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return {name: (size, crc) for name, (size, crc) in json.loads(data or b"")["files"].items()}
    return None


def with_file(name: str, data: bytes, manifest: bytes | None) -> bytes | None:
    """Return a manifest with the entry of one file renewed, or None if there is no manifest."""
    return None if (files := parsed(manifest)) is None else serialised(files | {name: entry_of(data)})


@dataclass(frozen=True)
class WriteOnce:
    """Stores the objects of a run's result or model, and notes each in `files`.

    None is ever replaced. Attempts at a run work out the same bytes, so one that wakes late changes nothing.
    """

    folder: Folder  # the run's
    store: str
    files: Files = field(default_factory=dict)

    def __call__(self, key: str, data: bytes) -> None:
        name = f"{self.store}/{key}"
        if not self.folder.create(name, data):
            raise DamagedRunError(
                f"{self.folder.location}/{name} is not what this attempt worked out: it was damaged, or "
                "written on another type of processor. Run the job again, and it starts afresh."
            )
        self.files[name] = entry_of(data)


def find_damage(output: RunStore, run_id: str, read_all: bool = True) -> dict[str, str]:
    """Return what is wrong with each file of a complete run that is not as it was written.

    Without `read_all` the files are only listed, which finds those that are lost or cut short.
    """
    folder, run = output.folder_of(run_id), output.read(run_id)
    if (files := parsed(folder.read(MANIFEST))) is not None:
        return compare(folder, files, read_all)
    if run is None or not run.job:
        return {RECORD: "is missing" if run is None else "is damaged"}
    damage = {MANIFEST: "is missing or damaged"} if run.format_version > 1 else {}
    return damage | _damage_without_manifest(folder, read_all)


def compare(folder: Folder, files: Files, read_all: bool) -> dict[str, str]:
    """Return what is wrong with each of these files, in a run's folder."""
    sizes, damage = folder.sizes(), {}
    for name, (size, _) in files.items():
        if sizes.get(name) != size:
            damage[name] = f"has {sizes[name]:,} bytes, not {size:,}" if name in sizes else "is missing"
    for name, data in _contents(folder, files.keys() - damage.keys() if read_all else ()):
        if entry_of(data) != files[name]:
            damage[name] = "has changed"
    return dict(sorted(damage.items()))


def essential(damage: dict[str, str]) -> dict[str, str]:
    """Return the damage to what a run found, leaving out that to its report and its log."""
    return {
        name: fault for name, fault in damage.items() if name.startswith((RESULT, MODEL, RECORD, MANIFEST))
    }


def in_words(damage: dict[str, str]) -> str:
    return listed([f"{name} {fault}" for name, fault in damage.items()], 3)


def require_whole(run: Run, damage: dict[str, str]) -> None:
    if damage:
        raise DamagedRunError(f"The run {run.path} is damaged: {in_words(damage)}.")


def result_files(folder: Folder) -> list[str]:
    """Return the files that a run's result must have, going by its metadata."""
    root = f"{RESULT}/zarr.json"
    try:
        arrays: dict[str, Any] = json.loads(folder.read(root) or b"")["consolidated_metadata"]["metadata"]
    except (ValueError, KeyError, TypeError):
        return []
    names = [root]
    for array, about in arrays.items():
        steps = about["chunk_grid"]["configuration"]["chunk_shape"]
        cuts = [map(str, range(-(-size // step))) for size, step in zip(about["shape"], steps, strict=True)]
        names += [f"{RESULT}/{array}/zarr.json", *map("/".join, product([f"{RESULT}/{array}/c"], *cuts))]
    return names


def _damage_without_manifest(folder: Folder, read_all: bool) -> dict[str, str]:
    """Check a run as format 1 allows: every chunk was written, and ends in a checksum, and so do models."""
    if not (names := result_files(folder)):
        return {f"{RESULT}/zarr.json": "is missing or damaged"}
    sizes = folder.sizes()
    damage = {name: "is missing" for name in [*names, f"{MODEL}/zarr.json"] if not sizes.get(name)}
    if not read_all:
        return damage
    from numcodecs import CRC32C

    from dclust.service.store.model import load_model

    for name, data in _contents(folder, (name for name in names if name not in damage)):
        try:
            json.loads(data) if name.endswith("zarr.json") else CRC32C().decode(data)
        except (RuntimeError, ValueError):
            damage[name] = "has changed"
    try:
        load_model(folder.location)
    except InputError:
        damage[MODEL] = "does not load"
    return damage


def _contents(folder: Folder, names: Iterable[str]) -> Iterable[tuple[str, bytes]]:
    return folder.place.map(lambda name: (name, folder.read(name) or b""), names)
