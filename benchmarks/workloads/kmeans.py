"""K-means: Lloyd's iteration from given centres, the default fit, and mini-batches."""

from functools import partial

import numpy as np

from benchmarks.data import fashion_mnist, inertia, synthetic
from benchmarks.workload import Workload, call

STREAMED_ROWS = 1000
ITERATIONS = 20


def with_start(rows, k):
    return rows, rows[np.random.default_rng(1).choice(len(rows), k, replace=False)]


def lloyd(module, data):
    rows, start = data
    model = call(f"{module}:KMeans", len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0)
    return model.fit(rows).cluster_centers_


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


def default_fit(target, data):
    rows, start = data
    return call(target, len(start), random_state=0).fit(rows).cluster_centers_


def streamed(module, data):
    rows, start = data
    model = call(f"{module}:MiniBatchKMeans", len(start), random_state=0)
    for first in range(0, len(rows), STREAMED_ROWS):
        model.partial_fit(rows[first : first + STREAMED_ROWS])
    return model.cluster_centers_


def faiss_default(data):
    import faiss

    rows, start = data
    model = faiss.Kmeans(rows.shape[1], len(start))
    model.train(rows)
    model.assign(rows)
    return model.centroids


def workload(name, title, make, k, entrants, required, only_by_name=False):
    return Workload(
        name,
        f"{title}, k={k}",
        lambda scale: with_start(make(scale), k),
        entrants,
        lambda data, centres: inertia(data[0], centres),
        "inertia",
        required,
        only_by_name=only_by_name,
    )


def on_mixture(name, title, n_rows, n_features, k, entrants, required, dtype="float32"):
    shape = f"{n_rows // 10**6}M" if n_rows >= 10**6 else f"{n_rows // 1000}k"
    make = synthetic(n_rows, n_features, k, dtype, least=40 * k)
    return workload(name, f"{title}, {shape} x {n_features}", make, k, entrants, required)


def on_images(name, title, k, entrants):
    make = fashion_mnist(least=40 * k)
    return workload(f"fashion-{name}-{k}", f"{title}, Fashion-MNIST", make, k, entrants, 2, only_by_name=True)


FLOAT64 = {
    "dclust": partial(lloyd, "dclust"),
    "scikit-learn": partial(lloyd, "sklearn.cluster"),
    "intelex": partial(lloyd, "sklearnex.cluster"),
}
FLOAT32 = FLOAT64 | {"faiss": faiss_lloyd}
WIDE = FLOAT32 | {"superkmeans": superkmeans_lloyd}
DEFAULT = {
    "dclust": partial(default_fit, "dclust:KMeans"),
    "scikit-learn": partial(default_fit, "sklearn.cluster:KMeans"),
}
MINIBATCH = {
    "dclust": partial(default_fit, "dclust:MiniBatchKMeans"),
    "faiss": faiss_default,
    "scikit-learn": partial(default_fit, "sklearn.cluster:MiniBatchKMeans"),
}
STREAMED = {"dclust": partial(streamed, "dclust"), "scikit-learn": partial(streamed, "sklearn.cluster")}
LLOYD, DEFAULT_FIT = f"Lloyd, {ITERATIONS} iterations", "Default `KMeans.fit`"
NARROW_SHAPE, MEDIUM_SHAPE, WIDE_SHAPE = (10_000_000, 8, 16), (2_000_000, 32, 128), (300_000, 384, 1024)

WORKLOADS = [
    on_mixture("lloyd-narrow", LLOYD, *NARROW_SHAPE, FLOAT32, 4),
    on_mixture("lloyd-medium", LLOYD, *MEDIUM_SHAPE, FLOAT32, 3),
    on_mixture("lloyd-wide", LLOYD, *WIDE_SHAPE, WIDE, 2),
    on_mixture("lloyd-narrow-float64", "Lloyd, float64", *NARROW_SHAPE, FLOAT64, 4, "float64"),
    on_mixture("lloyd-medium-float64", "Lloyd, float64", *MEDIUM_SHAPE, FLOAT64, 3, "float64"),
    on_mixture("lloyd-wide-float64", "Lloyd, float64", *WIDE_SHAPE, FLOAT64, 2, "float64"),
    on_mixture("kmeans-default", DEFAULT_FIT, 4_000_000, 32, 64, DEFAULT | {"faiss": faiss_default}, 30),
    on_mixture("kmeans-minibatch", "`MiniBatchKMeans.fit`", *MEDIUM_SHAPE, MINIBATCH, 1.5),
    on_mixture("minibatch-wide", "`MiniBatchKMeans.fit`", 100_000, 384, 200, MINIBATCH, None),
    on_mixture(
        "minibatch-stream", f"`partial_fit` by {STREAMED_ROWS:,} rows", 300_000, 24, 20, STREAMED, None
    ),
    on_images("lloyd", LLOYD, 10, FLOAT32),
    on_images("default", DEFAULT_FIT, 10, DEFAULT),
    on_images("lloyd", LLOYD, 256, WIDE),
    on_images("default", DEFAULT_FIT, 256, DEFAULT),
]
