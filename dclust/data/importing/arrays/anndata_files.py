"""AnnData's .h5ad. Its Zarr form has the same tree of groups, arrays and attributes, so that is copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dclust.data.extras import import_extra
from dclust.data.importing.arrays.copying import LazyArray, Region, as_json, copy_arrays, table_chunks
from dclust.data.importing.file_lists import Files
from dclust.data.importing.source import Options, Source, reading
from dclust.data.output.new_stores import CHUNK_BYTES, create_array, put_array
from dclust.errors import InputError

_BAND_VALUES = 2**24  # of a matrix that is turned from columns to rows


def anndata_source(files: Files, options: Options) -> Source:
    """Check that there is one AnnData file."""
    options.refuse_all_but((), "an .h5ad file, whose columns a job names")
    anndata = import_extra("anndata", "anndata", "Reading .h5ad")
    import h5py

    path, *others = files.paths
    if others:
        raise InputError(
            f"{path} and {others[0]} are separate data sets. Import each, or join them first with "
            "anndata.experimental.concat_on_disk."
        )
    with reading(path), h5py.File(path) as file:
        if "obs" not in file or "var" not in file:
            raise InputError(f"{path} is HDF5, but not AnnData: it lacks obs or var.")
        sizes = {dim: len(_index(file[dim])) for dim in ("obs", "var")}
        main = {"X": sizes} if "X" in file else {"obs": {"obs": sizes["obs"]}}
    return Source(main, partial(_write, anndata, path))


def _index(frame: Any) -> Any:
    """The array of a data frame's row names. The oldest files keep a frame as one array of records."""
    index = frame[frame.attrs["_index"]] if "_index" in frame.attrs else frame
    return index["values"] if index.attrs.get("encoding-type") == "nullable-string-array" else index


def _write(anndata: Any, path: Path, root: Any) -> None:
    import h5py

    arrays: dict[str, LazyArray] = {}

    def visit(node: Any, name: str) -> None:
        attrs = as_json(node.attrs)
        if isinstance(node, h5py.Dataset) and node.shape and not node.dtype.names:
            read, grain = partial(_read, node.file.filename, name), node.chunks or (1,) * node.ndim
            dtype = np.dtype(object if h5py.check_string_dtype(node.dtype) else node.dtype.name)
            arrays[name] = LazyArray((), node.shape, dtype, read, grain, attrs, bool(node.compression))
        elif isinstance(node, h5py.Dataset) or name == "uns":
            anndata.io.write_elem(root, name, anndata.io.read_elem(node))
        elif attrs.get("encoding-type") == "csc_matrix" and not name.startswith(("obsp", "varp")):
            _write_by_rows(anndata.io.sparse_dataset(node), node["indices"], root.create_group(name))
        else:
            (root.create_group(name) if name else root).attrs.update(attrs)
            # h5py holds its lock while it iterates, and Zarr's thread needs that to collect garbage.
            for key, child in list(node.items()):
                visit(child, f"{name}/{key}".lstrip("/"))

    with _in_current_format(anndata, path) as current, h5py.File(current) as file:
        visit(file, "")
        copy_arrays(root, arrays, table_chunks)


@contextmanager
def _in_current_format(anndata: Any, path: Path) -> Iterator[Path]:
    """Give the file or, if it was written before anndata 0.8, a copy that anndata has brought up to date."""
    import h5py

    with h5py.File(path) as file:
        is_current = file.attrs.get("encoding-type") == "anndata"
    if is_current:
        yield path
        return
    with TemporaryDirectory() as folder:
        with reading(path):
            anndata.read_h5ad(path).write_h5ad(Path(folder, path.name))
        yield Path(folder, path.name)


def _read(path: str, name: str, region: Region) -> np.ndarray:
    import h5py

    with reading(path), h5py.File(path) as file:
        return (file[name].asstr() if h5py.check_string_dtype(file[name].dtype) else file[name])[region]


def _write_by_rows(matrix: Any, row_numbers: Any, group: Any) -> None:
    """Store a CSC matrix as CSR, since a job reads rows. The file is read once for each band of rows."""
    from scipy import sparse

    (n_rows, n_columns), n_values = matrix.shape, len(row_numbers)
    offsets = np.zeros(n_rows + 1, np.int64)
    for start in range(0, n_values, _BAND_VALUES):
        offsets[1:] += np.bincount(row_numbers[start : start + _BAND_VALUES], minlength=n_rows)
    offsets = offsets.cumsum()
    group.attrs.update(
        {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [n_rows, n_columns]}
    )
    put_array(group, "indptr", (), offsets)
    data, indices = (
        create_array(group, name, (), [n_values], dtype, [min(n_values, CHUNK_BYTES // 4)])
        for name, dtype in (("data", matrix.dtype), ("indices", np.int32))
    )
    column_bands = list(pairwise(_cuts(matrix.group["indptr"][:])))
    for first, last in pairwise(_cuts(offsets)):
        band = sparse.hstack([matrix[:, start:stop][first:last] for start, stop in column_bands]).tocsr()
        data[offsets[first] : offsets[last]] = band.data
        indices[offsets[first] : offsets[last]] = band.indices


def _cuts(offsets: np.ndarray) -> list[int]:
    """Where to cut rows or columns, given where each one's values start, into bands of bounded size."""
    inner = offsets.searchsorted(np.arange(0, offsets[-1], _BAND_VALUES))
    return sorted({0, *inner.tolist(), len(offsets) - 1})
