"""The metrics that a job can name. Nothing heavy is imported here."""

from typing import NamedTuple


class Metric(NamedTuple):
    needs_truth: bool = False
    higher_is_better: bool = True


METRICS = {
    "silhouette": Metric(),
    "calinski_harabasz": Metric(),
    "davies_bouldin": Metric(higher_is_better=False),
    "inertia": Metric(higher_is_better=False),
    "rand": Metric(needs_truth=True),
    "adjusted_rand": Metric(needs_truth=True),
    "mutual_info": Metric(needs_truth=True),
    "normalized_mutual_info": Metric(needs_truth=True),
    "adjusted_mutual_info": Metric(needs_truth=True),
    "homogeneity": Metric(needs_truth=True),
    "completeness": Metric(needs_truth=True),
    "v_measure": Metric(needs_truth=True),
    "fowlkes_mallows": Metric(needs_truth=True),
}
