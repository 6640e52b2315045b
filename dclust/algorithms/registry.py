"""Every algorithm, under the name that a job's `use` gives it. Nothing is imported until it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dclust.algorithms.base import Estimator


class Entry(NamedTuple):
    file: str
    class_name: str

    @property
    def module(self) -> str:
        return f"dclust.algorithms.{self.file}"

    def load(self) -> "type[Estimator]":
        return getattr(import_module(self.module), self.class_name)


ALGORITHMS = {
    "standardize": Entry("standard_scaler", "StandardScaler"),
    "minmax": Entry("minmax_scaler", "MinMaxScaler"),
    "normalize": Entry("normalizer", "Normalizer"),
    "clip": Entry("quantile_clipper", "QuantileClipper"),
    "log": Entry("log_transformer", "LogTransformer"),
    "pca": Entry("pca", "PCA"),
    "kmeans": Entry("kmeans", "KMeans"),
    "minibatch_kmeans": Entry("minibatch_kmeans", "MiniBatchKMeans"),
    "agglomerative": Entry("agglomerative", "AgglomerativeClustering"),
    "spectral": Entry("spectral", "SpectralClustering"),
    "dbscan": Entry("dbscan", "DBSCAN"),
    "gmm": Entry("gaussian_mixture", "GaussianMixture"),
    "isodata": Entry("isodata", "ISODATA"),
    "som": Entry("som", "SelfOrganizingMap"),
    "affinity_propagation": Entry("affinity_propagation", "AffinityPropagation"),
    "kernel_kmeans": Entry("kernel_kmeans", "KernelKMeans"),
    "tsne": Entry("tsne", "TSNE"),
}
