"""Every algorithm, under the name that a job's `use` gives it. Nothing is imported here."""

# Each is a public name, and `dclust/__init__.pyi` says where it lives.
ALGORITHMS = {
    "fill": "GapFiller",
    "standardize": "StandardScaler",
    "minmax": "MinMaxScaler",
    "normalize": "Normalizer",
    "clip": "QuantileClipper",
    "log": "LogTransformer",
    "anomaly": "Anomaly",
    "weigh": "FeatureWeights",
    "pca": "PCA",
    "kmeans": "KMeans",
    "minibatch_kmeans": "MiniBatchKMeans",
    "agglomerative": "AgglomerativeClustering",
    "spectral": "SpectralClustering",
    "dbscan": "DBSCAN",
    "gmm": "GaussianMixture",
    "isodata": "ISODATA",
    "som": "SelfOrganizingMap",
    "affinity_propagation": "AffinityPropagation",
    "kernel_kmeans": "KernelKMeans",
    "tsne": "TSNE",
}
