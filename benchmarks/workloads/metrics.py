"""The silhouette, the dispersion scores, and scores against known labels."""

from functools import partial

import numpy as np

from benchmarks.data import fashion_mnist, synthetic
from benchmarks.workload import Workload, call

LEAST_ROWS = 6000  # so that the warm-up compiles the kernels of large input


def clustered(make, k, scale):
    """Labels after a few of Lloyd's iterations, the same for every entrant."""
    from scipy.cluster.vq import kmeans2, vq

    rows = make(scale)
    return rows, vq(rows, kmeans2(rows[:20_000], k, minit="points", rng=0)[0])[0]


def clusters(n_rows, n_features, k, dtype="float32"):
    return partial(clustered, synthetic(n_rows, n_features, k, dtype, LEAST_ROWS), k)


def shuffled(scale):
    rows, labels = clusters(50_000, 32, 20)(scale)
    return rows, np.random.default_rng(0).permutation(labels)


def labelings(n_rows, n_labels, dtype, scale):
    """Half of the rows agree."""
    rng = np.random.default_rng(0)
    truth, other = rng.integers(n_labels, size=(2, int(n_rows * scale)))
    return truth.astype(dtype), np.where(rng.random(len(truth)) < 0.5, truth, other).astype(dtype)


def score(function, name, title, make, required=None):
    entrants = {
        "dclust": lambda data: call(f"dclust.metrics:{function}", *data),
        "scikit-learn": lambda data: call(f"sklearn.metrics:{function}", *data),
    }
    return Workload(
        name,
        title,
        make,
        entrants,
        lambda data, value: value,
        "score",
        required or 2,
        only_by_name=not required,
    )


def silhouette(name, title, make, required=None):
    return score("silhouette_score", name, f"Exact silhouette, {title}", make, required)


ari, ami = partial(score, "adjusted_rand_score"), partial(score, "adjusted_mutual_info_score")
IMAGES, LARGE = partial(clustered, fashion_mnist(30_000, LEAST_ROWS), 10), clusters(2_000_000, 32, 20)

WORKLOADS = [
    silhouette("silhouette", "50k x 32, k=20", clusters(50_000, 32, 20), 15),
    silhouette("silhouette-float64", "float64, 50k x 32, k=20", clusters(50_000, 32, 20, "float64")),
    silhouette("silhouette-two-clusters", "50k x 32, k=2", clusters(50_000, 32, 2)),
    silhouette("silhouette-narrow", "50k x 2, k=20", clusters(50_000, 2, 20)),
    silhouette("silhouette-shuffled", "50k x 32, 20 random labels", shuffled),
    silhouette("silhouette-fashion", "30k rows of Fashion-MNIST, k=10", IMAGES),
    ari("ari", "ARI, 10M rows, 100 labels", partial(labelings, 10**7, 100, np.int64), 20),
    ari("ari-many", "ARI, 10M rows, 8,000 labels", partial(labelings, 10**7, 8000, np.int32)),
    ari("ari-text", "ARI, 1M rows, 100 strings", partial(labelings, 10**6, 100, "U4")),
    ami("ami", "AMI, 1M rows, 100 labels", partial(labelings, 10**6, 100, np.int64), 50),
    score("calinski_harabasz_score", "calinski-harabasz", "Calinski-Harabasz, 2M x 32, k=20", LARGE),
    score("davies_bouldin_score", "davies-bouldin", "Davies-Bouldin, 2M x 32, k=20", LARGE),
]
