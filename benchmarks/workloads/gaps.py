"""Filling the cloud gaps of a stored time series. Each entrant streams the store, and keeps one corner."""

from functools import partial
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import mixture
from benchmarks.workload import Workload, call

N_DATES, TILE, CORNER = 24, 512, 64
CLOUDY_SHARE, FILL_VALUE = 0.15, -32768


def tile():
    """Return a tile of NDVI x 10,000 whose dates are correlated, and smooth clouds over it."""
    from scipy.ndimage import gaussian_filter, gaussian_filter1d

    series = gaussian_filter1d(mixture(TILE * TILE, N_DATES, 8).T, 1, axis=0)
    noise = np.random.default_rng(0).standard_normal((N_DATES, TILE, TILE), np.float32)
    haze = gaussian_filter(noise, (0, 4, 4))
    clear = (5000 + 4000 * series).astype(np.int16).reshape(haze.shape)
    return clear, haze > np.quantile(haze, 1 - CLOUDY_SHARE)


def cloudy_store(n_tiles, scale):
    """Return a folder with a column of such tiles, a chunk for each date of each."""
    import zarr

    folder, (clear, clouds) = TemporaryDirectory(), tile()
    n_tiles = max(1, int(n_tiles * scale))
    array = zarr.open_group(folder.name).create_array(
        "ndvi",
        shape=(N_DATES, n_tiles * TILE, TILE),
        dtype="int16",
        chunks=(1, TILE, TILE),
        dimension_names=("time", "y", "x"),
        attributes={"_FillValue": FILL_VALUE},
        chunk_key_encoding={"name": "v2"},
    )
    array[:, :TILE] = np.where(clouds, FILL_VALUE, clear)
    chunks = Path(folder.name, "ndvi")
    for date, number in np.ndindex(N_DATES, n_tiles - 1):
        copyfile(chunks / f"{date}.0.0", chunks / f"{date}.{number + 1}.0")
    return folder


def cloudy_rows(scale):
    clear, clouds = tile()
    rows = np.where(clouds, np.float32("nan"), clear).reshape(N_DATES, -1).T
    return np.ascontiguousarray(np.tile(rows, (max(1, int(16 * scale)), 1)))


def corner_of(filled):
    """Compute every block of a lazy (y, x, time) array, and return the corner of the first."""
    return filled.map_blocks(corner, chunks=(CORNER, CORNER, N_DATES), meta=filled._meta).compute()[:CORNER]


def corner(block):
    return block[:CORNER, :CORNER].copy()


def error(_, filled):
    clear, clouds = (np.moveaxis(part[:, :CORNER, :CORNER], 0, -1) for part in tile())
    return np.sqrt(np.mean((filled.astype(np.float64) - clear)[clouds] ** 2))


def dclust_fill(method, folder):
    import dclust

    table = dclust.open_table(folder.name, features=["time"])
    return corner_of(dclust.GapFiller(method, min_valid=0).fit_transform(table))


def opened(folder):
    import xarray as xr

    chunks = {"time": -1, "y": TILE, "x": TILE}
    return xr.open_zarr(folder.name, chunks=chunks, consolidated=False)["ndvi"].transpose("y", "x", "time")


def by_blocks(fill_rows, cube):
    def fill(block):
        return fill_rows(block.reshape(-1, N_DATES)).reshape(block.shape)

    return corner_of(cube.data.map_blocks(fill, meta=cube.data._meta))


def sklearn_regression(folder):
    """One round of regressions, fitted to a part of one block: the least work that the imputer can do."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer
    from sklearn.linear_model import Ridge

    cube = opened(folder)
    imputer = IterativeImputer(Ridge(), max_iter=1).fit(cube[:64].values.reshape(-1, N_DATES))
    return by_blocks(imputer.transform, cube)


def xarray_means(folder):
    cube = opened(folder)
    return corner_of(cube.fillna(cube.mean(["y", "x"]).compute()).data)


def xarray_lines(folder):
    """It leaves the gaps at the ends of a series, so its error is NaN."""
    return corner_of(opened(folder).interpolate_na("time", use_coordinate=False).data)


def numpy_lines(rows):
    places, present = np.arange(N_DATES, dtype=np.int8), ~np.isnan(rows)
    before = np.maximum.accumulate(np.where(present, places, -1), axis=1)
    after = np.minimum.accumulate(np.where(present, places, N_DATES)[:, ::-1], axis=1)[:, ::-1]
    row, gap = np.nonzero(~present)
    left, right = before[row, gap], after[row, gap]
    left, right = np.where(left < 0, right, left) % N_DATES, np.where(right == N_DATES, left, right)
    filled, share = rows.copy(), (gap - left) / np.maximum(right - left, 1)
    filled[row, gap] = rows[row, left] + share * (rows[row, right] - rows[row, left])
    return filled


PEERS = {
    "covariance": (16, {"scikit-learn": sklearn_regression}),
    "linear": (2, {"xarray": xarray_lines, "NumPy": lambda folder: by_blocks(numpy_lines, opened(folder))}),
    "mean": (96, {"xarray": xarray_means}),
}

WORKLOADS = [
    Workload(
        f"fill-{method}",
        f"Fill by {method}, {N_DATES} x {n_tiles * TILE} x {TILE} in Zarr, {CLOUDY_SHARE:.0%} cloud",
        partial(cloudy_store, n_tiles),
        {"dclust": partial(dclust_fill, method)} | peers,
        error,
        "RMS error",
        required=3,
        only_by_name=True,
    )
    for method, (n_tiles, peers) in PEERS.items()
]
WORKLOADS.append(
    Workload(
        "fill-array",
        f"Fill by mean, 4M x {N_DATES} in memory, {CLOUDY_SHARE:.0%} cloud",
        cloudy_rows,
        {
            "dclust": lambda rows: call("dclust:GapFiller", "mean", min_valid=0).fit_transform(rows),
            "scikit-learn": lambda rows: call("sklearn.impute:SimpleImputer").fit_transform(rows),
        },
        lambda _, filled: error(_, corner(filled.reshape(-1, TILE, N_DATES))),
        "RMS error",
        required=3,
        only_by_name=True,
    )
)
