"""K-means: Lloyd's iteration from given centres, the default fit, and mini-batches."""

from functools import partial

import numpy as np

from benchmarks.data import fashion_mnist, inertia, mixture
from benchmarks.workload import Workload

ITERATIONS = 20


def with_start(rows, k):
    return rows, rows[np.random.default_rng(1).choice(len(rows), k, replace=False)]


def synthetic(n_rows, n_features, k, dtype, scale):
    return with_start(mixture(max(int(n_rows * scale), 40 * k), n_features, k).astype(dtype, copy=False), k)


def fashion(k, scale):
    return with_start(fashion_mnist()[: max(int(60_000 * scale), 40 * k)], k)


def lloyd_with(estimator, rows, start):
    return estimator(len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0).fit(rows).cluster_centers_


def dclust_lloyd(data):
    from dclust import KMeans

    return lloyd_with(KMeans, *data)


def sklearn_lloyd(data):
    from sklearn.cluster import KMeans

    return lloyd_with(KMeans, *data)


def intelex_lloyd(data):
    from sklearnex.cluster import KMeans

    return lloyd_with(KMeans, *data)


def faiss_lloyd(data):
    import faiss

    rows, start = data
    model = faiss.Kmeans(rows.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(rows))
    model.train(rows, init_centroids=start)
    return model.centroids


def superkmeans_lloyd(data):
    from superkmeans import SuperKMeans

    rows, start = data
    settings = {"sampling_fraction": 1.0, "early_termination": False, "hierarchical": False}
    return SuperKMeans(
        len(start), rows.shape[1], iters=ITERATIONS, max_points_per_cluster=len(rows), **settings
    ).train(rows)


def default_fit(module, name, data):
    estimator = getattr(__import__(module, fromlist=[name]), name)
    return estimator(len(data[1]), random_state=0).fit(data[0]).cluster_centers_


def faiss_default(data):
    import faiss

    rows, start = data
    model = faiss.Kmeans(rows.shape[1], len(start))
    model.train(rows)
    model.assign(rows)
    return model.centroids


def workload(name, title, make, entrants, required, **options):
    return Workload(
        name,
        title,
        make,
        entrants,
        lambda data, centres: inertia(data[0], centres),
        "inertia",
        required,
        **options,
    )


FLOAT64 = {"dclust": dclust_lloyd, "scikit-learn": sklearn_lloyd, "intelex": intelex_lloyd}
FLOAT32 = FLOAT64 | {"faiss": faiss_lloyd}
WIDE = FLOAT32 | {"superkmeans": superkmeans_lloyd}
DEFAULT = {
    "dclust": partial(default_fit, "dclust", "KMeans"),
    "scikit-learn": partial(default_fit, "sklearn.cluster", "KMeans"),
}
MINIBATCH = {
    "dclust": partial(default_fit, "dclust", "MiniBatchKMeans"),
    "faiss": faiss_default,
    "scikit-learn": partial(default_fit, "sklearn.cluster", "MiniBatchKMeans"),
}
SHAPES = [
    ("narrow", "10M x 8, k=16", (10_000_000, 8, 16), FLOAT32, 4),
    ("medium", "2M x 32, k=128", (2_000_000, 32, 128), FLOAT32, 3),
    ("wide", "300k x 384, k=1024", (300_000, 384, 1024), WIDE, 2),
]

WORKLOADS = [
    *(
        workload(
            f"lloyd-{name}",
            f"Lloyd, 20 iterations, {text}",
            partial(synthetic, *shape, np.float32),
            peers,
            ratio,
        )
        for name, text, shape, peers, ratio in SHAPES
    ),
    *(
        workload(
            f"lloyd-{name}-float64",
            f"Lloyd, float64, {text}",
            partial(synthetic, *shape, np.float64),
            FLOAT64,
            ratio,
        )
        for name, text, shape, _, ratio in SHAPES
    ),
    workload(
        "kmeans-default",
        "Default `KMeans.fit`, 4M x 32, k=64",
        partial(synthetic, 4_000_000, 32, 64, np.float32),
        DEFAULT,
        30,
    ),
    workload(
        "kmeans-minibatch",
        "`MiniBatchKMeans.fit`, 2M x 32, k=128",
        partial(synthetic, 2_000_000, 32, 128, np.float32),
        MINIBATCH,
        1.5,
    ),
    *(
        workload(
            f"fashion-{name}-{k}",
            f"{title}, Fashion-MNIST, k={k}",
            partial(fashion, k),
            peers,
            2,
            in_default_set=False,
        )
        for k, lloyd_peers in [(10, FLOAT32), (256, WIDE)]
        for name, title, peers in [
            ("lloyd", "Lloyd, 20 iterations", lloyd_peers),
            ("default", "Default `KMeans.fit`", DEFAULT),
        ]
    ),
]
