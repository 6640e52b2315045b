"""Scores of a clustering, under scikit-learn's names. Rows labelled -2 are left out."""

from importlib import import_module
from typing import Any

from dclust.metrics.names import METRICS

# Names load on first use, so that checking a job file needs no compiler.
_HOMES = {
    **{f"{name}_score": "with_truth" for name, metric in METRICS.items() if metric.needs_truth},
    "contingency_matrix": "with_truth",
    "homogeneity_completeness_v_measure": "with_truth",
    "pair_confusion_matrix": "with_truth",
    "calinski_harabasz_score": "without_truth",
    "davies_bouldin_score": "without_truth",
    "inertia": "without_truth",
    "sampled_silhouette": "without_truth",
    "silhouette_samples": "without_truth",
    "silhouette_score": "without_truth",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
