"""The metrics that a job can name. Nothing heavy is imported here."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    meaning: str = ""  # empty where the report judges the score on a scale


METRICS = {
    "silhouette": Metric("Silhouette"),
    "calinski_harabasz": Metric("Calinski-Harabasz", "Higher is better, on the same rows."),
    "davies_bouldin": Metric("Davies-Bouldin", "Lower is better; above 1, clusters overlap."),
    "inertia": Metric("Inertia", "Lower is tighter, on the same rows."),
    "rand": Metric("Rand index", "The share of pairs on which clusters and labels agree."),
    "adjusted_rand": Metric("Adjusted Rand"),
    "mutual_info": Metric("Mutual information", "What a cluster tells of the known label, in nats."),
    "normalized_mutual_info": Metric("Normalized mutual info"),
    "adjusted_mutual_info": Metric("Adjusted mutual info"),
    "homogeneity": Metric("Homogeneity", "1 when each cluster holds a single class."),
    "completeness": Metric("Completeness", "1 when each class lies in a single cluster."),
    "v_measure": Metric("V-measure"),
    "fowlkes_mallows": Metric("Fowlkes-Mallows", "1 when clusters and labels pair rows alike."),
}
NEEDS_TRUTH = METRICS.keys() - {"silhouette", "calinski_harabasz", "davies_bouldin", "inertia"}
LOWER_IS_BETTER = {"davies_bouldin", "inertia"}
