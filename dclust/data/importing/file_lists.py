"""Which files a path, a folder or a glob stands for, in which order, and of what kind."""

import codecs
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from dclust.data.storage.locations import Location, is_url
from dclust.data.storage.objects import MARKERS
from dclust.errors import InputError, listed

_SUFFIXES = {
    "AnnData": ".h5ad",
    "CSV": ".csv .tsv",
    "NetCDF": ".nc .nc3 .nc4 .cdf .netcdf",
    "NumPy": ".npy",
    "Parquet": ".parquet .parq .pq",
    "raster": ".tif .tiff .gtiff .jp2 .j2k .img .asc .bil .bip .bsq .hgt .grb .grb2 .grib .grib2",
    "VRT": ".vrt",
    "picture": ".png .jpg .jpeg",
    "text": ".txt",
    "side-car": ".xml .ovr .msk .aux .rrd .hdr .prj .tfw .tifw .j2w .pgw .jgw .wld .crc .idx .md5 .md .qml",
    "other": ".h5 .json .npz .ods .xls .xlsx .zip",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# Beside data, these are previews and remarks. Each is read, as the kind named, only where it is alone.
_LESSER_KINDS = {"binary": "raster", "picture": "raster", "text": "CSV"}
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


@dataclass(frozen=True)
class Files:
    """The files of one import, in natural order."""

    kind: str
    paths: list[Path]
    root: Path  # the folder that the user named; the folders below it may name partitions or dates
    title: str
    notes: list[str]

    @property
    def names(self) -> list[str]:
        """Each file's path below the root."""
        return [Path(os.path.relpath(path, self.root)).as_posix() for path in self.paths]


def find_files(sources: Sequence[Location]) -> Files:
    """List the data files among some files, folders and globs. All must be of one kind."""
    if any(map(is_url, sources)):
        raise InputError("The files to import must be on this machine. Download them first.")
    given = [Path(source) for source in sources]
    title = listed(given, 2)
    root = Path(os.path.commonpath([_root(source).absolute() for source in given]))
    if len(given) == 1 and given[0].is_file():
        if (kind := _kind(given[0])) == "other":
            raise InputError(f"{title} is not CSV, Parquet, .npy, NetCDF, .h5ad or a raster. Save it as one.")
        kind = "CSV" if kind == "side-car" else _LESSER_KINDS.get(kind, kind)
        return Files(kind, given, root, title, [])

    by_kind = defaultdict(list)
    for path in sorted({path for source in given for path in _expanded(source)}, key=_natural):
        by_kind[_kind(path)].append(path)
    by_kind.pop("side-car", None)
    kinds = [kind for kind in by_kind if kind not in (*_LESSER_KINDS, "other")]
    kinds = kinds or [kind for kind in _LESSER_KINDS if kind in by_kind][:1]
    if not kinds:
        raise InputError(f"{title} holds no file of CSV, Parquet, .npy, NetCDF, .h5ad or a raster.")
    if len(kinds) > 1:
        first, second = (by_kind[kind][0] for kind in kinds[:2])
        raise InputError(
            f"{first} is {kinds[0]}, but {second} is {kinds[1]}. "
            f"Choose one kind with a glob, such as '{first.parent / f'*{first.suffix}'}'."
        )
    paths = by_kind.pop(kinds[0])
    others = [path.name for group in by_kind.values() for path in group]
    notes = [f"Passed over files of other kinds: {listed(others, 5)}."] if others else []
    return Files(_LESSER_KINDS.get(kinds[0], kinds[0]), paths, root, title, notes)


def _root(source: Path) -> Path:
    if source.exists():
        return source if source.is_dir() else source.parent
    return Path(*takewhile(lambda part: not re.search(r"[*?[]", part), source.parts))


def _expanded(source: Path) -> Iterator[Path]:
    """The files that a source stands for, apart from hidden ones and those in Zarr stores."""
    if _is_store(source):
        raise InputError(f"{source} is a Zarr store already. A job reads it as it is.")
    if source.exists():
        yield from _walk(source)
        return
    # Path.glob takes no absolute pattern.
    if not (matches := [Path(match) for match in glob.glob(str(source), recursive=True)]):  # noqa: PTH207
        raise InputError(f"{source} is not a file or a folder, and matches none.")
    for match in matches:
        if not any(map(_is_hidden, match.relative_to(_root(source)).parts)):
            yield from _walk(match)


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (path / "_delta_log").is_dir():
        raise InputError(f"{path} is a Delta table, whose files include deleted rows. Export it to Parquet.")
    elif not _is_store(path):
        for child in path.iterdir():
            if not _is_hidden(child.name):
                yield from _walk(child)


def _is_store(path: Path) -> bool:
    return path.is_dir() and any((path / marker).exists() for marker in MARKERS)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or name == "Thumbs.db"


def _natural(path: Path) -> tuple[list[str | int], str]:
    """A key by which part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(path).casefold())
    return [int(piece) if number % 2 else piece for number, piece in enumerate(pieces)], str(path)


def _kind(path: Path) -> str:
    """A file's kind, by its suffix or, if that is unknown, by its first bytes."""
    if (suffix := path.suffix.lower()) in _COMPRESSED:
        return "CSV" if _KINDS.get(Path(path.stem).suffix.lower()) == "CSV" else "text"
    if suffix in _KINDS:
        return _KINDS[suffix]
    with path.open("rb") as file:
        head = file.read(1024)
    if head.startswith(b"PAR1"):
        return "Parquet"
    is_text = b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "text" if is_text and not (suffix and path.with_suffix(".hdr").exists()) else "binary"
