import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dclust import open_table
from dclust.data.importing.arrays import anndata_files

COUNTS = np.random.default_rng(0).poisson(0.5, (60, 9)).astype("f4")


def cells(form):
    obs = {"kind": pd.Categorical(["t", "b", None] * 20), "n": pd.array([1, None] * 30), "ok": True}
    data = anndata.AnnData(
        form(COUNTS),
        pd.DataFrame(obs, [f"cell é{n}" for n in range(60)]),
        pd.DataFrame(index=list("abcdefghi")),
        {"method": {"name": "pca", "k": 3, "ranks": np.rec.fromarrays([[1.0, 2.0]], names="a")}},
        obsm={"X_pca": COUNTS[:, :3] * 2},
        layers={"twice": form(2 * COUNTS)},
        obsp={"graph": sparse.eye(60, format="csr")},
    )
    data.raw = data
    return data


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_and_a_job_read_the_store(folder, store_of, rows_of, monkeypatch, form):
    monkeypatch.setattr(anndata_files, "_BAND_VALUES", 100)
    cells(form).write_h5ad(folder / "a.h5ad", compression="gzip")
    store, expected = store_of(folder / "a.h5ad"), anndata.read_h5ad(folder / "a.h5ad")
    found = anndata.read_zarr(store)
    for matrix in (found.X, found.raw.X, found.layers["twice"] / 2):
        np.testing.assert_array_equal(sparse.csr_matrix(matrix).toarray(), COUNTS)
    pd.testing.assert_frame_equal(found.obs, expected.obs)
    pd.testing.assert_frame_equal(found.var, expected.var)
    np.testing.assert_equal(found.uns, expected.uns)
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    np.testing.assert_array_equal(found.obsp["graph"].toarray(), np.eye(60))
    np.testing.assert_array_equal(rows_of(open_table(store, array="X", truth="obs/kind")), COUNTS)


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
def test_a_file_of_an_early_anndata(folder, store_of):
    with h5py.File(folder / "a.h5ad", "w") as file:
        file["X"] = COUNTS
        for name, size in (("obs", 60), ("var", 9)):
            file[name] = np.rec.fromarrays([np.arange(size).astype("S3")], names="index")
    np.testing.assert_array_equal(anndata.read_zarr(store_of(folder)).X, COUNTS)


def test_what_is_not_one_anndata_file(folder, refused):
    h5py.File(folder / "a.h5ad", "w").close()
    refused(folder, "not AnnData")
    (folder / "b.h5ad").write_text("text")
    refused(folder / "b.h5ad", "b.h5ad, which may be truncated")
    refused(folder, "separate data sets")
