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
    "standardize": Entry("preprocessing.standard_scaler", "StandardScaler"),
    "minmax": Entry("preprocessing.minmax_scaler", "MinMaxScaler"),
    "normalize": Entry("preprocessing.normalizer", "Normalizer"),
    "clip": Entry("preprocessing.quantile_clipper", "QuantileClipper"),
    "log": Entry("preprocessing.log_transformer", "LogTransformer"),
    "pca": Entry("pca.pca", "PCA"),
    "kmeans": Entry("kmeans.kmeans", "KMeans"),
    "minibatch_kmeans": Entry("kmeans.minibatch", "MiniBatchKMeans"),
    "agglomerative": Entry("agglomerative.agglomerative", "AgglomerativeClustering"),
    "spectral": Entry("spectral.spectral", "SpectralClustering"),
    "dbscan": Entry("density.dbscan", "DBSCAN"),
    "gmm": Entry("mixture.gaussian_mixture", "GaussianMixture"),
    "isodata": Entry("kmeans.isodata", "ISODATA"),
    "som": Entry("som.som", "SelfOrganizingMap"),
    "affinity_propagation": Entry("affinity_propagation.affinity_propagation", "AffinityPropagation"),
    "kernel_kmeans": Entry("spectral.kernel_kmeans", "KernelKMeans"),
    "tsne": Entry("embedding.tsne", "TSNE"),
}
