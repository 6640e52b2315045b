"""The estimators and metrics that are timed, with their parameters, their largest input and their peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from benchmarks.interfaces import peers
from benchmarks.interfaces.peers import build

K = 12
N_COMPONENTS = 3
MANY_ROWS = 1_200_000
SEEDED = {"random_state": 0}
CLUSTERS = {"n_clusters": K} | SEEDED
TRANSFORMS, PREDICTS = ("fit", "transform"), ("fit", "predict")
CENTRES = ("fit", "predict", "transform")


class Peer(NamedTuple):
    library: str  # the module that must be installed
    make: Callable[..., Any]  # an unfitted estimator, from the subject's parameters
    methods: tuple[str, ...] | None  # None for all of the subject's


@dataclass(frozen=True)
class Subject:
    methods: tuple[str, ...]
    peers: list[Peer]
    parameters: dict[str, Any] = field(default_factory=dict)
    large_rows: int = MANY_ROWS  # about as many as the slowest peer takes in a second
    needs_radius: bool = False


def alike(target, methods=None, **further):
    """A class that takes the same parameters as dclust's."""
    return Peer(target.partition(".")[0], partial(build, target, **further), methods)


def fixed(library, make, methods=None, **parameters):
    """A peer whose parameters are not those of dclust."""
    return Peer(library, lambda **_: make(**parameters), methods)


def lloyd(**parameters):
    return fixed("sklearn", partial(build, "sklearn.cluster:KMeans"), **parameters | SEEDED)


FAISS = partial(fixed, "faiss", peers.Faiss, n_clusters=K)
NEAREST_ROW = fixed("sklearn", peers.NearestRows, ("predict",), n_neighbors=1)

ESTIMATORS = {
    "standardize": Subject(TRANSFORMS, [alike("sklearn.preprocessing:StandardScaler")]),
    "minmax": Subject(TRANSFORMS, [alike("sklearn.preprocessing:MinMaxScaler")]),
    "normalize": Subject(TRANSFORMS, [alike("sklearn.preprocessing:Normalizer")]),
    "clip": Subject(TRANSFORMS, [fixed("sklearn", peers.Clip)]),
    "log": Subject(TRANSFORMS, [fixed("sklearn", peers.log)], {"offset": 1}),
    "pca": Subject(
        TRANSFORMS,
        [alike("sklearn.decomposition:PCA"), alike("sklearnex.decomposition:PCA")],
        {"n_components": N_COMPONENTS},
    ),
    # faiss fits a small sample, so it is the peer of the mini-batch fit.
    "kmeans": Subject(
        CENTRES,
        [alike("sklearn.cluster:KMeans"), alike("sklearnex.cluster:KMeans"), FAISS(("predict",))],
        CLUSTERS,
    ),
    "minibatch_kmeans": Subject(
        CENTRES, [alike("sklearn.cluster:MiniBatchKMeans"), FAISS(PREDICTS)], CLUSTERS
    ),
    "isodata": Subject(CENTRES, [lloyd(n_clusters=K)], {"expected_clusters": K} | SEEDED),
    # A batch epoch is one of Lloyd's iterations and more, and libraries for maps are slower than those.
    "som": Subject(
        CENTRES,
        [lloyd(n_clusters=64, init="random", n_init=1, max_iter=10)],
        {"shape": [8, 8], "n_epochs": 10} | SEEDED,
        200_000,
    ),
    "gmm": Subject(
        (*PREDICTS, "predict_proba"),
        [alike("sklearn.mixture:GaussianMixture")],
        {"n_components": K} | SEEDED,
        25_000,
    ),
    "kernel_kmeans": Subject(
        PREDICTS, [fixed("sklearn", peers.nystroem_kmeans, n_clusters=K)], CLUSTERS, 25_000
    ),
    "dbscan": Subject(
        PREDICTS,
        [
            alike("sklearn.cluster:DBSCAN", ("fit",), n_jobs=-1),
            alike("sklearnex.cluster:DBSCAN", ("fit",)),
            NEAREST_ROW,
        ],
        large_rows=25_000,
        needs_radius=True,
    ),
    "agglomerative": Subject(
        PREDICTS,
        [
            alike("sklearn.cluster:AgglomerativeClustering", ("fit",)),
            Peer("fastcluster", peers.Fastcluster, ("fit",)),
            NEAREST_ROW,
        ],
        {"n_clusters": K},
        6000,
    ),
    "spectral": Subject(
        PREDICTS,
        [
            alike("sklearn.cluster:SpectralClustering", ("fit",), eigen_solver="lobpcg", n_jobs=-1),
            NEAREST_ROW,
        ],
        {"affinity": "nearest_neighbors"} | CLUSTERS,
        6000,
    ),
    "affinity_propagation": Subject(
        PREDICTS, [alike("sklearn.cluster:AffinityPropagation")], {"damping": 0.8} | SEEDED, 1500
    ),
    "tsne": Subject(
        TRANSFORMS,
        [
            alike("sklearn.manifold:TSNE", ("fit",), n_jobs=-1),
            fixed("sklearn", peers.NearestRows, ("transform",), n_neighbors=5),
        ],
        {"max_iter": 300} | SEEDED,
        1500,
    ),
}


@dataclass(frozen=True)
class Score:
    needs_rows: bool
    large_rows: int = MANY_ROWS
    peer: Callable[..., Any] | None = None  # by default, the same name in sklearn.metrics.cluster
    options: dict[str, Any] = field(default_factory=dict)


METRICS = {
    "silhouette_score": Score(True, 6000),
    "silhouette_samples": Score(True, 6000),
    "sampled_silhouette": Score(True, peer=peers.silhouette, options={"sample_size": 4000} | SEEDED),
    "calinski_harabasz_score": Score(True),
    "davies_bouldin_score": Score(True),
    "inertia": Score(True, peer=peers.inertia),
    "rand_score": Score(False),
    "adjusted_rand_score": Score(False),
    "mutual_info_score": Score(False),
    "normalized_mutual_info_score": Score(False),
    "adjusted_mutual_info_score": Score(False),
    "homogeneity_score": Score(False),
    "completeness_score": Score(False),
    "v_measure_score": Score(False),
    "fowlkes_mallows_score": Score(False),
    "homogeneity_completeness_v_measure": Score(False),
    "contingency_matrix": Score(False),
    "pair_confusion_matrix": Score(False),
}
