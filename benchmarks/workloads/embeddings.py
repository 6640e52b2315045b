"""t-SNE, for 1,000 iterations at perplexity 30."""

from functools import partial

import numpy as np

from benchmarks.data import synthetic
from benchmarks.workload import Workload, call


def embedded(target: str, rows: np.ndarray, **parameters: int) -> np.ndarray:
    return call(target, random_state=0, **parameters).fit_transform(rows)


def open_tsne(rows: np.ndarray) -> np.ndarray:
    """It counts the 250 early iterations apart."""
    return np.array(call("openTSNE:TSNE", n_iter=750, n_jobs=-1, random_state=0).fit(rows))


def trustworthiness(rows: np.ndarray, embedding: np.ndarray) -> float:
    from sklearn import manifold

    return manifold.trustworthiness(rows.astype(np.float64), embedding.astype(np.float64), n_neighbors=10)


ENTRANTS = {
    "dclust": partial(embedded, "dclust:TSNE"),
    "openTSNE": open_tsne,
    "scikit-learn": partial(embedded, "sklearn.manifold:TSNE", n_jobs=-1),
}
WORKLOADS = [
    Workload("tsne", "t-SNE, 5k x 32", synthetic(5000, 32), ENTRANTS, trustworthiness, "trustworthiness")
]
