"""The silhouette, scores against known labels, and choosing k."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.data import fashion_mnist, inertia, mixture
from benchmarks.workload import Workload

KS = range(2, 21)
SILHOUETTE_ROWS = 10_000


def clustered(rows, k):
    """Labels after a few of Lloyd's iterations, the same for every entrant."""
    from scipy.cluster.vq import kmeans2, vq

    return rows, vq(rows, kmeans2(rows[:20_000], k, minit="points", rng=0)[0])[0]


def synthetic(n_rows, n_features, k, dtype, scale):
    return clustered(mixture(max(int(n_rows * scale), 6000), n_features, k).astype(dtype), k)


def shuffled(scale):
    rows, labels = synthetic(50_000, 32, 20, np.float32, scale)
    return rows, np.random.default_rng(0).permutation(labels)


def fashion(scale):
    return clustered(fashion_mnist()[: max(int(30_000 * scale), 6000)], 10)


def labelings(n_rows, n_labels, dtype, scale):
    """Half of the rows agree."""
    rng = np.random.default_rng(0)
    truth, other = rng.integers(n_labels, size=(2, int(n_rows * scale)))
    return truth.astype(dtype), np.where(rng.random(len(truth)) < 0.5, truth, other).astype(dtype)


def call(module, function, data):
    return getattr(import_module(module), function)(*data)


def score(name, title, function, make, required, **options):
    entrants = {
        "dclust": partial(call, "dclust.metrics", function),
        "scikit-learn": partial(call, "sklearn.metrics", function),
    }
    return Workload(name, title, make, entrants, lambda data, value: value, "score", required, **options)


def dclust_choice(criterion, rows):
    from dclust import KMeans, choose_k

    return choose_k(KMeans(random_state=0), rows, KS, criterion).best_estimator.cluster_centers_


def sklearn_choice(criterion, rows):
    from sklearn.cluster import KMeans
    from sklearn.metrics import calinski_harabasz_score, silhouette_score

    models = (KMeans(k, random_state=0).fit(rows) for k in KS)
    if criterion == "gap":
        return [model.cluster_centers_ for model in models][-1]
    sampled = partial(silhouette_score, sample_size=SILHOUETTE_ROWS, random_state=0)
    function = sampled if criterion == "silhouette" else calinski_harabasz_score
    return max(models, key=lambda model: function(rows, model.labels_)).cluster_centers_


def choice(criterion, text, **options):
    return Workload(
        f"choose-k-{criterion.replace('_', '-')}",
        f"`choose_k` from 2 to 20 by {text}, 1M x 16",
        lambda scale: mixture(max(int(1_000_000 * scale), 200_000), 16, 20),
        {"dclust": partial(dclust_choice, criterion), "scikit-learn": partial(sklearn_choice, criterion)},
        inertia,
        "inertia of the choice",
        20,
        **options,
    )


SILHOUETTES = [
    ("float64", "float64, 50k x 32, k=20", partial(synthetic, 50_000, 32, 20, np.float64)),
    ("two-clusters", "50k x 32, k=2", partial(synthetic, 50_000, 32, 2, np.float32)),
    ("narrow", "50k x 2, k=20", partial(synthetic, 50_000, 2, 20, np.float32)),
    ("shuffled", "50k x 32, 20 random labels", shuffled),
    ("fashion", "30k rows of Fashion-MNIST, k=10", fashion),
]
ARI, AMI = "adjusted_rand_score", "adjusted_mutual_info_score"
EXTRA = {"in_default_set": False}
LARGE = partial(synthetic, 2_000_000, 32, 20, np.float32)

WORKLOADS = [
    score(
        "silhouette",
        "Exact silhouette, 50k x 32, k=20",
        "silhouette_score",
        partial(synthetic, 50_000, 32, 20, np.float32),
        15,
    ),
    *(
        score(f"silhouette-{name}", f"Exact silhouette, {text}", "silhouette_score", make, 2, **EXTRA)
        for name, text, make in SILHOUETTES
    ),
    score("ari", "ARI, 10M rows, 100 labels", ARI, partial(labelings, 10_000_000, 100, np.int64), 20),
    score(
        "ari-many", "ARI, 10M rows, 8,000 labels", ARI, partial(labelings, 10**7, 8000, np.int32), 2, **EXTRA
    ),
    score("ari-text", "ARI, 1M rows, 100 strings", ARI, partial(labelings, 10**6, 100, "U4"), 2, **EXTRA),
    score("ami", "AMI, 1M rows, 100 labels", AMI, partial(labelings, 1_000_000, 100, np.int64), 50),
    score(
        "calinski-harabasz", "Calinski-Harabasz, 2M x 32, k=20", "calinski_harabasz_score", LARGE, 2, **EXTRA
    ),
    score("davies-bouldin", "Davies-Bouldin, 2M x 32, k=20", "davies_bouldin_score", LARGE, 2, **EXTRA),
    choice("calinski_harabasz", "Calinski-Harabasz"),
    choice("silhouette", "sampled silhouette", **EXTRA),
    choice("gap", "gap (the peer fits no references and keeps k=20)", **EXTRA),
]
