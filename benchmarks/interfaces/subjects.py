"""The estimators and functions that are timed, with their parameters, largest input and peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from benchmarks.interfaces import peers
from benchmarks.workload import call
from benchmarks.workloads.choosing import dclust_choice, sklearn_choice

K = 12
N_COMPONENTS = 3
MANY_ROWS = 1_200_000
SEEDED = {"random_state": 0}
CLUSTERS = {"n_clusters": K} | SEEDED
TRANSFORMS, PREDICTS = ("fit", "transform"), ("fit", "predict")
INVERTS = (*TRANSFORMS, "inverse_transform")
MAP_ERRORS = ("quantization_error", "topographic_error")
CENTRES = ("fit", "predict", "transform")


class Peer(NamedTuple):
    library: str  # the module that must be installed
    make: Callable[..., Any]  # an unfitted estimator, from the subject's parameters
    methods: tuple[str, ...] | None  # None for all of the subject's


@dataclass(frozen=True)
class Subject:
    methods: tuple[str, ...]
    peers: list[Peer]  # of one library's, the last that has the method
    parameters: dict[str, Any] = field(default_factory=dict)
    large_rows: int = MANY_ROWS  # about as many as the slowest peer takes in a second
    needs_radius: bool = False
    inverts: str = "scaled"  # the array that `inverse_transform` is given


def alike(target, methods=None, **further):
    """A class that takes the same parameters as dclust's."""
    return Peer(target.partition(".")[0], partial(call, target, **further), methods)


def fixed(library, make, methods=None, **parameters):
    """A peer whose parameters are not those of dclust."""
    return Peer(library, lambda **_: make(**parameters), methods)


def lloyd(**parameters):
    return fixed("sklearn", partial(call, "sklearn.cluster:KMeans"), **parameters | SEEDED)


FAISS = partial(fixed, "faiss", peers.Faiss, n_clusters=K)
NEAREST_ROW = fixed("sklearn", peers.NearestRows, ("predict",), n_neighbors=1)

ESTIMATORS = {
    "fill": Subject(
        TRANSFORMS, [fixed("sklearn", partial(call, "sklearn.impute:SimpleImputer"))], {"method": "mean"}
    ),
    "standardize": Subject(INVERTS, [alike("sklearn.preprocessing:StandardScaler")]),
    "minmax": Subject(INVERTS, [alike("sklearn.preprocessing:MinMaxScaler")]),
    "clip": Subject(TRANSFORMS, [fixed("sklearn", peers.Clip)]),
    # The fits of these two learn nothing, so only the peer's would read the rows.
    "normalize": Subject(("transform",), [alike("sklearn.preprocessing:Normalizer")]),
    "log": Subject(("transform", "inverse_transform"), [fixed("sklearn", peers.log)], {"offset": 1}),
    # Plain rows have no groups and no coordinates: benchmarks/workloads/anomalies.py times those.
    "anomaly": Subject(TRANSFORMS, [alike("sklearn.preprocessing:StandardScaler", with_std=False)]),
    "weigh": Subject(
        INVERTS, [alike("sklearn.preprocessing:StandardScaler", with_mean=False, with_std=False)]
    ),
    "pca": Subject(
        INVERTS,
        [alike("sklearn.decomposition:PCA"), alike("sklearnex.decomposition:PCA")],
        {"n_components": N_COMPONENTS},
        inverts="reduced",
    ),
    # faiss fits a small sample, so it is the peer of the mini-batch fit.
    "kmeans": Subject(
        (*CENTRES, "score"),
        [alike("sklearn.cluster:KMeans"), alike("sklearnex.cluster:KMeans"), FAISS(("predict",))],
        CLUSTERS,
    ),
    "minibatch_kmeans": Subject(
        (*CENTRES, "score", "partial_fit"),
        [alike("sklearn.cluster:MiniBatchKMeans"), FAISS(PREDICTS)],
        CLUSTERS,
    ),
    "isodata": Subject(CENTRES, [lloyd(n_clusters=K)], {"expected_clusters": K} | SEEDED),
    # A batch epoch is one of Lloyd's iterations and more, and libraries for maps are slower than those.
    "som": Subject(
        (*CENTRES, *MAP_ERRORS),
        [
            lloyd(n_clusters=64, init="random", n_init=1, max_iter=10),
            fixed("sklearn", peers.Units, MAP_ERRORS, side=8),
        ],
        {"shape": [8, 8], "n_epochs": 10} | SEEDED,
        200_000,
    ),
    "gmm": Subject(
        (*PREDICTS, "predict_proba", "score_samples", "score", "aic", "bic"),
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


class Function(NamedTuple):
    arrays: tuple[str, ...]
    ours: Callable[..., Any]
    peer: Callable[..., Any]  # made of scikit-learn
    large_rows: int = MANY_ROWS


AGAINST_TRUTH, OF_ROWS = ("truth", "labels"), ("data", "labels")


def metric(name, arrays, large_rows=MANY_ROWS, peer=None, **options):
    peer = peer or partial(call, f"sklearn.metrics.cluster:{name}")
    ours = partial(call, f"dclust.metrics:{name}", **options)
    return f"metrics.{name}", Function(arrays, ours, partial(peer, **options), large_rows)


CHOOSERS = [partial(side, "calinski_harabasz", ks=range(2, 7)) for side in (dclust_choice, sklearn_choice)]
SKLEARN_SILHOUETTE = partial(call, "sklearn.metrics:silhouette_score")
FUNCTIONS = dict(
    [
        ("choose_k", Function(("data",), *CHOOSERS, large_rows=300_000)),
        metric("silhouette_score", OF_ROWS, 6000),
        metric("silhouette_samples", OF_ROWS, 6000),
        metric("sampled_silhouette", OF_ROWS, peer=SKLEARN_SILHOUETTE, sample_size=4000, **SEEDED),
        metric("calinski_harabasz_score", OF_ROWS),
        metric("davies_bouldin_score", OF_ROWS),
        metric("inertia", OF_ROWS, peer=peers.inertia),
        metric("rand_score", AGAINST_TRUTH),
        metric("adjusted_rand_score", AGAINST_TRUTH),
        metric("mutual_info_score", AGAINST_TRUTH),
        metric("normalized_mutual_info_score", AGAINST_TRUTH),
        metric("adjusted_mutual_info_score", AGAINST_TRUTH),
        metric("homogeneity_score", AGAINST_TRUTH),
        metric("completeness_score", AGAINST_TRUTH),
        metric("v_measure_score", AGAINST_TRUTH),
        metric("fowlkes_mallows_score", AGAINST_TRUTH),
        metric("homogeneity_completeness_v_measure", AGAINST_TRUTH),
        metric("contingency_matrix", AGAINST_TRUTH),
        metric("pair_confusion_matrix", AGAINST_TRUTH),
    ]
)
