"""Choosing k. The peer is the loop that one writes round scikit-learn, with samples of the same size."""

from functools import partial

import numpy as np

from benchmarks.data import inertia, synthetic
from benchmarks.workload import Workload, call

KS = range(2, 21)
SILHOUETTE_ROWS = 10_000
REFERENCE_ROWS, N_REFERENCES = 2000, 4


def dclust_choice(criterion, rows, ks=KS):
    return call("dclust:choose_k", call("dclust:KMeans", random_state=0), rows, ks, criterion).best_estimator


def sklearn_choice(criterion, rows, ks=KS):
    models = sklearn_fits(rows, ks)
    if criterion == "gap":
        return models[by_gap(rows, ks, [model.inertia_ for model in models])]
    sampling = {"sample_size": SILHOUETTE_ROWS, "random_state": 0} if criterion == "silhouette" else {}
    score = partial(call, f"sklearn.metrics:{criterion}_score", rows, **sampling)
    return max(models, key=lambda model: score(model.labels_))


def sklearn_fits(rows, ks):
    return [call("sklearn.cluster:KMeans", k, random_state=0).fit(rows) for k in ks]


def by_gap(rows, ks, inertias):
    """The place of the first k whose gap is within a standard error of the largest."""
    sides = np.sqrt(12 * np.linalg.eigvalsh(np.cov(rows[:REFERENCE_ROWS].T)))
    boxes = np.random.default_rng(0).random((N_REFERENCES, REFERENCE_ROWS, len(sides))) * sides
    expected = np.log([[model.inertia_ for model in sklearn_fits(box, ks)] for box in boxes])
    gaps = expected.mean(axis=0) - np.log(inertias)
    error = expected[:, gaps.argmax()].std() * np.sqrt(1 + 1 / N_REFERENCES)
    return np.argmax(gaps >= gaps.max() - error)


WORKLOADS = [
    Workload(
        f"choose-k-{criterion.replace('_', '-')}",
        f"`choose_k` from 2 to 20 by {text}, 1M x 16",
        synthetic(1_000_000, 16, least=200_000),
        {"dclust": partial(dclust_choice, criterion), "scikit-learn": partial(sklearn_choice, criterion)},
        lambda rows, model: inertia(rows, model.cluster_centers_),
        "inertia of the choice",
        required=20,
        only_by_name=criterion != "calinski_harabasz",
    )
    for criterion, text in [
        ("calinski_harabasz", "Calinski-Harabasz"),
        ("silhouette", "sampled silhouette"),
        ("gap", "gap"),
    ]
]
