"""NumPy's .npy files, joined along their first axis."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source
from dclust.data.output.new_stores import Batch, Stream, row_dims, write_rows
from dclust.errors import InputError

_BATCH_VALUES = 2**21


def npy_source(files: Files, options: Options) -> Source:
    """Check that the files hold rows of one shape and type, which the store keeps."""
    options.refuse_all_but((), "a .npy file, which has no named columns")
    forms = [_form(path) for path in files.paths]
    (_, *row_shape), dtype = forms[0]
    streams = []
    for path, (shape, own) in zip(files.paths, forms, strict=True):
        if (list(shape[1:]), own) != (row_shape, dtype):
            raise InputError(
                f"{path} has rows of {own} and shape {shape[1:]}, but {files.paths[0]} has rows of "
                f"{dtype} and shape {tuple(row_shape)}."
            )
        streams.append(Stream(shape[0], partial(_batches, path, shape, dtype)))
    shape = sum(stream.n_rows for stream in streams), *row_shape
    sizes = dict(zip(row_dims(len(shape)), shape, strict=True))
    return Source({"data": sizes}, partial(write_rows, streams=streams))


def _form(path: Path) -> tuple[tuple[int, ...], np.dtype]:
    """The shape of a file's array, with at least two axes, and its type in this machine's byte order."""
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated, or not an array of plain numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, not rows of real numbers.")
    return array.shape if array.ndim > 1 else (len(array), 1), array.dtype.newbyteorder("=")


def _batches(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Batch]:
    step = max(1, _BATCH_VALUES // prod(shape[1:]))
    for start in range(0, shape[0], step):
        # A map for each batch, so that the pages already read are let go.
        piece = np.load(path, mmap_mode="r").reshape(shape)[start : start + step]
        yield {"data": np.array(piece, dtype, order="C")}
