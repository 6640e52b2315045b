"""How an array's chunks are named and encoded, from its Zarr metadata.

The usual codecs are called directly: Zarr's own pipeline costs 0.2 ms a chunk on one shared thread.
"""

import json
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import prod
from typing import Any, Self

import numpy as np

from dclust.errors import InputError

_COMPRESSORS = ("blosc", "crc32c", "gzip", "zstd")
_FILTERS = threading.RLock()
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Below this, copying a chunk costs less than arranging to decode it in place.
_IN_PLACE_BYTES = 2**16


@dataclass(frozen=True)
class Codec:
    """Turns the bytes of one chunk into an array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    steps: tuple[dict[str, Any], ...]  # configurations for numcodecs, in the order of decoding
    axes: tuple[int, ...]  # the order in which the axes are stored
    rest: dict[str, Any] | None = None  # metadata of a one-chunk array, for what only Zarr can decode

    @classmethod
    def of_v2(cls, document: dict[str, Any], dtype: np.dtype) -> Self:
        steps = [document.get("compressor"), *reversed(document.get("filters") or ())]
        axes = range(len(document["chunks"]))
        order = tuple(axes if document["order"] == "C" else reversed(axes))
        return cls(tuple(document["chunks"]), dtype, tuple(filter(None, steps)), order)

    @classmethod
    def of_v3(cls, document: dict[str, Any], codecs: list[Any], shape: Any, dtype: np.dtype) -> Self:
        codecs = [{"name": codec} if isinstance(codec, str) else codec for codec in codecs]
        steps, axes = [], tuple(range(len(shape)))
        while codecs[-1]["name"] in _COMPRESSORS:
            steps.append({"id": codecs.pop()["name"]})
        names, settings = [codec["name"] for codec in codecs], [c.get("configuration", {}) for c in codecs]
        if names == ["vlen-utf8"]:
            return cls(tuple(shape), dtype, (*steps, {"id": "vlen-utf8"}), axes)
        if names in (["bytes"], ["transpose", "bytes"]):
            stored = dtype.newbyteorder(">" if settings[-1].get("endian") == "big" else "<")
            return cls(tuple(shape), stored, tuple(steps), tuple(settings[0].get("order", axes)))
        grid = {"name": "regular", "configuration": {"chunk_shape": list(shape)}}
        rest = document | {"shape": list(shape), "chunk_grid": grid, "codecs": codecs, "attributes": {}}
        return cls(tuple(shape), dtype, tuple(steps), axes, rest)

    @cached_property
    def _decoders(self) -> list[Any]:
        from numcodecs import get_codec

        return [get_codec(dict(step)) for step in self.steps]

    @cached_property
    def _arrangement(self) -> tuple[list[int], list[int]]:
        return [self.shape[axis] for axis in self.axes], np.argsort(self.axes).tolist()

    @cached_property
    def n_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __call__(self, data: Any, out: np.ndarray | None = None) -> np.ndarray:
        """Decode a chunk. If `out` is laid out as the chunk is stored, it is filled and returned."""
        for decoder in self._decoders:
            # Blosc trusts its header, and would decode whatever lies beyond a short buffer.
            if decoder.codec_id == "blosc" and int.from_bytes(data[12:16], "little") > len(data):
                raise ValueError("it is shorter than its header says")
            # A decoder does not say how much of a buffer it has filled, so the header must.
            is_last = self.n_bytes >= _IN_PLACE_BYTES and decoder is self._decoders[-1] and self.rest is None
            if not (is_last and _decoded_size(decoder.codec_id, data) == self.n_bytes):
                data = decoder.decode(data)
            elif out is not None and out.dtype == self.dtype and out.transpose(self.axes).flags.c_contiguous:
                decoder.decode(data, out.transpose(self.axes))
                return out
            else:  # NumPy asks for huge pages, which spares most of the faults that `bytes` would take
                data = decoder.decode(data, np.empty(self.n_bytes, np.uint8))
        if self.rest is not None:
            return np.asarray(_zarr_array(self.rest, data)[...])
        is_text = isinstance(data, np.ndarray) and data.dtype == object
        stored_shape, back = self._arrangement
        return (data if is_text else np.frombuffer(data, self.dtype)).reshape(stored_shape).transpose(back)


def _decoded_size(codec: str, data: Any) -> int | None:
    """Return the size in the header of a Blosc chunk or a Zstandard frame (RFC 8878, 3.1.1.1), if any."""
    header = bytes(data[:18])
    if codec == "blosc":
        return int.from_bytes(header[4:8], "little")
    if codec != "zstd" or not header.startswith(_ZSTD_MAGIC) or header[4] < 0x40:
        return None
    window_length = 0 if header[4] & 0x20 else 1
    start, length = 5 + window_length + (0, 1, 2, 4)[header[4] & 3], 1 << (header[4] >> 6)
    return int.from_bytes(header[start : start + length], "little") + (256 if length == 2 else 0)


@dataclass(frozen=True)
class Encoding:
    """An array's shape and type, and how its chunks are stored."""

    shape: tuple[int, ...]
    dtype: np.dtype  # in native byte order; object for text of any length
    fill: Any
    object_shape: tuple[int, ...]  # of a shard, or else of a chunk
    codec: Codec
    metadata: Any = field(repr=False)  # Zarr's own record, which names the objects
    index_codec: Codec | None = None  # of a shard's index
    index_first: bool = False

    @classmethod
    def of(cls, document: dict[str, Any], name: str) -> Self:
        """Parse an array's metadata. Raise `InputError` if it cannot be read, or not safely."""
        from numcodecs.errors import UnknownCodecError

        codecs = json.dumps([document.get(key) for key in ("codecs", "compressor", "filters")])
        if "pickle" in codecs.lower():
            raise InputError(f"{name} uses the pickle codec, which can run any code. Rewrite it without.")
        if document.get("chunk_grid", {}).get("name", "regular") != "regular":
            raise InputError(f"{name} has chunks of differing sizes. Rewrite it with regular chunks.")
        try:
            return cls._parse(json.dumps(document))
        except UnknownCodecError as error:
            raise InputError(
                f"{name} needs the codec {error.codec_id}, which is not installed. Install the package that "
                "provides it on every machine, or rewrite the array with Zstandard or Blosc."
            ) from None
        except Exception as error:  # Zarr and its codecs raise all kinds for metadata that they do not know
            raise InputError(f"Zarr cannot read the metadata of {name}: {str(error)[:200]}") from None

    @classmethod
    @lru_cache(256)
    def _parse(cls, text: str) -> Self:
        document = json.loads(text)
        _check_installed([document.get(key) for key in ("codecs", "compressor", "filters")])
        if document["zarr_format"] == 3 and document.get("fill_value") is None:  # GDAL's, for no nodata
            document["fill_value"] = {"bool": False, "string": ""}.get(str(document["data_type"]), 0)
        array = _zarr_array(document)
        stored = np.dtype(object) if array.dtype.kind == "T" else array.dtype
        dtype = stored.newbyteorder("=")
        blank = "" if dtype.kind == "O" else np.zeros((), dtype)[()]
        common = (array.shape, dtype, blank if array.fill_value is None else array.fill_value)
        if document["zarr_format"] == 2:
            return cls(*common, array.chunks, Codec.of_v2(document, stored), array.metadata)
        outer, codecs = tuple(document["chunk_grid"]["configuration"]["chunk_shape"]), document["codecs"]
        if len(codecs) > 1 or array.shards is None:
            return cls(*common, outer, Codec.of_v3(document, codecs, outer, dtype), array.metadata)
        shard = codecs[0]["configuration"]
        counts = [size // step for size, step in zip(outer, shard["chunk_shape"], strict=True)]
        inner = Codec.of_v3(document, shard["codecs"], shard["chunk_shape"], dtype)
        index = Codec.of_v3(document, shard["index_codecs"], [*counts, 2], np.dtype(np.uint64))
        return cls(*common, outer, inner, array.metadata, index, shard.get("index_location") == "start")

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.codec.shape


def _check_installed(codecs: Any) -> None:
    """Raise for a codec that is absent. Zarr would find some only as it decodes a chunk."""
    from numcodecs.errors import UnknownCodecError
    from numcodecs.registry import codec_registry, entries
    from zarr.registry import get_codec_class

    if isinstance(codecs, list):
        for codec in codecs:
            _check_installed(codec)
    elif isinstance(codecs, dict):
        name = str(codecs.get("id", codecs.get("name")))
        if "id" in codecs or name.startswith("numcodecs."):
            if name.removeprefix("numcodecs.") not in {*codec_registry, *entries}:
                raise UnknownCodecError(name)
            return
        try:
            get_codec_class(name)
        except KeyError:
            raise UnknownCodecError(name) from None
        _check_installed(codecs.get("configuration", {}).get("codecs"))


@contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings about what a store's writer chose. The filters are global, so threads take turns."""
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        yield


def _zarr_array(document: dict[str, Any], chunk: Any = None) -> Any:
    """Return an array in memory with this metadata, and perhaps its first chunk."""
    import zarr
    from zarr.buffer.cpu import Buffer

    name = ".zarray" if document["zarr_format"] == 2 else "zarr.json"
    contents = {name: Buffer.from_bytes(json.dumps(document).encode())}
    with quietly():
        array = zarr.open_array(contents, mode="r", zarr_format=document["zarr_format"])
    if chunk is not None:
        contents[array.metadata.encode_chunk_key((0,) * array.ndim)] = Buffer.from_bytes(bytes(chunk))
    return array
