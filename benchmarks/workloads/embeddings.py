"""t-SNE, for 1,000 iterations at perplexity 30."""

import numpy as np

from benchmarks.data import mixture
from benchmarks.workload import Workload


def dclust_tsne(rows: np.ndarray) -> np.ndarray:
    from dclust import TSNE

    return TSNE(random_state=0).fit_transform(rows)


def open_tsne(rows: np.ndarray) -> np.ndarray:
    from openTSNE import TSNE

    return np.array(TSNE(n_iter=750, n_jobs=-1, random_state=0).fit(rows))


def sklearn_tsne(rows: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    return TSNE(n_jobs=-1, random_state=0).fit_transform(rows)


def trustworthiness(rows: np.ndarray, embedding: np.ndarray) -> float:
    from sklearn import manifold

    return manifold.trustworthiness(rows.astype(np.float64), embedding.astype(np.float64), n_neighbors=10)


WORKLOADS = [
    Workload(
        "tsne",
        "t-SNE, 5k x 32",
        lambda scale: mixture(int(5000 * scale), 32, 20),
        {"dclust": dclust_tsne, "openTSNE": open_tsne, "scikit-learn": sklearn_tsne},
        trustworthiness,
        "trustworthiness",
        in_default_set=False,
    )
]
