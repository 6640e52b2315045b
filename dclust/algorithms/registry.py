"""Every algorithm, under the name that a job's `use` gives it. Nothing is imported until it is used."""

from typing import TYPE_CHECKING, NamedTuple

from dclust.lazy_names import load, public_names

if TYPE_CHECKING:
    from dclust.algorithms.base import Estimator


class Entry(NamedTuple):
    """An estimator, by its public name. `dclust/__init__.pyi` says where it lives."""

    class_name: str

    @property
    def module(self) -> str:
        return public_names("dclust")[self.class_name]

    def load(self) -> "type[Estimator]":
        return load("dclust", self.class_name)


ALGORITHMS = {
    "fill": Entry("GapFiller"),
    "standardize": Entry("StandardScaler"),
    "minmax": Entry("MinMaxScaler"),
    "normalize": Entry("Normalizer"),
    "clip": Entry("QuantileClipper"),
    "log": Entry("LogTransformer"),
    "anomaly": Entry("Anomaly"),
    "weigh": Entry("FeatureWeights"),
    "pca": Entry("PCA"),
    "kmeans": Entry("KMeans"),
    "minibatch_kmeans": Entry("MiniBatchKMeans"),
    "agglomerative": Entry("AgglomerativeClustering"),
    "spectral": Entry("SpectralClustering"),
    "dbscan": Entry("DBSCAN"),
    "gmm": Entry("GaussianMixture"),
    "isodata": Entry("ISODATA"),
    "som": Entry("SelfOrganizingMap"),
    "affinity_propagation": Entry("AffinityPropagation"),
    "kernel_kmeans": Entry("KernelKMeans"),
    "tsne": Entry("TSNE"),
}
