"""`derive` against xarray: the mean and spread of indices that are computed from a store of a few GB."""

from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.workload import Workload

SIDE, WIDTH, HEIGHT = 512, 16_384, 16_384
BANDS = ("blue", "green", "red", "nir")
INDICES = {
    "ndvi": "(nir - red) / (nir + red)",
    "ndwi": "(green - nir) / (green + nir)",
    "evi": "2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)",
}


def scene(scale):
    """Four bands of packed reflectance in Zarr's default compression. Each repeats one strip of noise."""
    import shutil
    from pathlib import Path

    import zarr

    folder, rng = TemporaryDirectory(), np.random.default_rng(0)
    n_strips = max(1, int(HEIGHT * scale) // SIDE)
    group = zarr.create_group(folder.name)
    for number, band in enumerate(BANDS):
        array = group.create_array(
            band,
            shape=(n_strips * SIDE, WIDTH),
            chunks=(SIDE, SIDE),
            dtype="uint16",
            dimension_names=("y", "x"),
            attributes={"scale_factor": 1e-4, "_FillValue": 0},
        )
        array[:SIDE] = rng.integers(0, 600 * (number + 1), (SIDE, WIDTH), np.uint16)
        for strip in range(1, n_strips):
            shutil.copytree(Path(folder.name, band, "c/0"), Path(folder.name, band, f"c/{strip}"))
    return folder


def dclust_moments(folder):
    import dclust

    table = dclust.open_table(folder.name, derive=INDICES, array=list(INDICES))
    return dclust.StandardScaler().fit(table).mean_


def xarray_moments(folder):
    import xarray

    bands = xarray.open_zarr(folder.name, consolidated=False)
    indices = xarray.Dataset({name: bands.eval(text) for name, text in INDICES.items()}).to_dataarray()
    indices = indices.where(np.isfinite(indices).all("variable"))
    moments = xarray.Dataset({"mean": indices.mean(["y", "x"]), "std": indices.std(["y", "x"])}).compute()
    return moments["mean"].values


WORKLOADS = [
    Workload(
        "derive",
        f"Three indices and their moments, 4 x {HEIGHT} x {WIDTH} uint16",
        scene,
        {"dclust": dclust_moments, "xarray": xarray_moments},
        lambda folder, means: means[0],
        "mean NDVI",
        required=3,
    )
]
