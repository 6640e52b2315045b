"""Peers in the shape of an estimator, and what a user would put together where no library has the call.

Each imports its library when it is called, because a job's time includes its imports.
"""

import numpy as np

from benchmarks.workload import call


def floats(rows):
    return rows.astype(np.result_type(rows, np.float32), copy=False)


class Clip:
    def fit(self, rows):
        self.limits = np.quantile(rows, [0.01, 0.99], axis=0).astype(np.result_type(rows, np.float32))
        return self

    def transform(self, rows):
        return np.clip(call("sklearn.utils:check_array", array=rows), *self.limits)

    def fit_transform(self, rows):
        return self.fit(rows).transform(rows)


def log():
    forth, back = (lambda rows: np.log1p(floats(rows))), (lambda rows: np.expm1(floats(rows)))
    return call("sklearn.preprocessing:FunctionTransformer", forth, back, validate=True, check_inverse=False)


def nystroem_kmeans(n_clusters):
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        call("sklearn.preprocessing:StandardScaler"),
        call("sklearn.kernel_approximation:Nystroem", n_components=500, random_state=0),
        call("sklearn.cluster:KMeans", n_clusters=n_clusters, random_state=0),
    )


class Labeller:
    def __init__(self, n_clusters):
        self.n_clusters = n_clusters

    def fit_predict(self, rows):
        return self.fit(rows).labels_


class Faiss(Labeller):
    def fit(self, rows):
        self.model = call("faiss:Kmeans", d=rows.shape[1], k=self.n_clusters, min_points_per_centroid=1)
        self.model.train(rows)
        self.labels_ = self.predict(rows)
        return self

    def predict(self, rows):
        return self.model.assign(rows)[1]


class Fastcluster(Labeller):
    def fit(self, rows):
        from fastcluster import linkage, linkage_vector
        from scipy.cluster.hierarchy import fcluster

        quicker = linkage_vector if len(rows) > 1000 else linkage
        self.labels_ = fcluster(quicker(rows, "ward"), self.n_clusters, "maxclust")
        return self


class Units:
    """The errors of a square map. Its units only need the right shape."""

    def __init__(self, side):
        self.side = side

    def fit(self, rows):
        self.model = call("sklearn.neighbors:NearestNeighbors", algorithm="brute")
        self.model.fit(floats(rows[: self.side**2]))
        return self

    def quantization_error(self, rows):
        return self.model.kneighbors(floats(rows), 1)[0].mean()

    def topographic_error(self, rows):
        places = np.divmod(self.model.kneighbors(floats(rows), 2, return_distance=False), self.side)
        return (np.abs(np.diff(places)).max(axis=0) > 1).mean()


class NearestRows:
    """New rows follow their nearest training rows. Its targets only need the right shape."""

    def __init__(self, n_neighbors):
        self.model = call("sklearn.neighbors:KNeighborsRegressor", n_neighbors=n_neighbors, n_jobs=-1)

    def fit(self, rows):
        self.model.fit(floats(rows), floats(rows[:, :2]))
        return self

    def predict(self, rows):
        return self.model.predict(floats(rows))

    transform = predict


def inertia(rows, labels):
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(rows)), (labels, np.arange(len(rows)))))
    offsets = rows - (members @ rows / members.sum(axis=1)[:, None])[labels]
    return np.vdot(offsets, offsets)
