"""Peers in the shape of an estimator, and what a user would put together where no library has the call.

Each imports its library when it is called, because a job's time includes its imports.
"""

from pkgutil import resolve_name

import numpy as np


def build(target, **parameters):
    return resolve_name(target)(**parameters)


def floats(rows):
    return rows.astype(np.result_type(rows, np.float32), copy=False)


class Clip:
    def fit(self, rows):
        self.limits = np.quantile(rows, [0.01, 0.99], axis=0).astype(np.result_type(rows, np.float32))
        return self

    def transform(self, rows):
        return np.clip(build("sklearn.utils:check_array", array=rows), *self.limits)


def log():
    return build(
        "sklearn.preprocessing:FunctionTransformer", func=lambda rows: np.log1p(floats(rows)), validate=True
    )


def nystroem_kmeans(n_clusters):
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        build("sklearn.preprocessing:StandardScaler"),
        build("sklearn.kernel_approximation:Nystroem", n_components=500, random_state=0),
        build("sklearn.cluster:KMeans", n_clusters=n_clusters, random_state=0),
    )


class Faiss:
    def __init__(self, n_clusters):
        self.n_clusters = n_clusters

    def fit(self, rows):
        self.model = build("faiss:Kmeans", d=rows.shape[1], k=self.n_clusters, min_points_per_centroid=1)
        self.model.train(rows)
        self.labels_ = self.predict(rows)
        return self

    def predict(self, rows):
        return self.model.assign(rows)[1]


class Fastcluster:
    def __init__(self, n_clusters):
        self.n_clusters = n_clusters

    def fit(self, rows):
        from fastcluster import linkage
        from scipy.cluster.hierarchy import fcluster

        self.labels_ = fcluster(linkage(rows, "ward"), self.n_clusters, "maxclust")
        return self


class NearestRows:
    """New rows follow their nearest training rows. Its targets only need the right shape."""

    def __init__(self, n_neighbors):
        self.model = build("sklearn.neighbors:KNeighborsRegressor", n_neighbors=n_neighbors, n_jobs=-1)

    def fit(self, rows):
        self.model.fit(floats(rows), floats(rows[:, :2]))
        return self

    def predict(self, rows):
        return self.model.predict(floats(rows))

    transform = predict


def silhouette(rows, labels, **options):
    return build("sklearn.metrics:silhouette_score", X=rows, labels=labels, **options)


def inertia(rows, labels):
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(rows)), (labels, np.arange(len(rows)))))
    offsets = rows - (members @ rows / members.sum(axis=1)[:, None])[labels]
    return np.vdot(offsets, offsets)
