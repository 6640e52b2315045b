# The public names, which dclust/lazy_names.py imports on first use. `X as X` marks a name as exported.

from dclust.metrics.with_truth import adjusted_mutual_info_score as adjusted_mutual_info_score
from dclust.metrics.with_truth import adjusted_rand_score as adjusted_rand_score
from dclust.metrics.with_truth import completeness_score as completeness_score
from dclust.metrics.with_truth import contingency_matrix as contingency_matrix
from dclust.metrics.with_truth import fowlkes_mallows_score as fowlkes_mallows_score
from dclust.metrics.with_truth import homogeneity_completeness_v_measure as homogeneity_completeness_v_measure
from dclust.metrics.with_truth import homogeneity_score as homogeneity_score
from dclust.metrics.with_truth import mutual_info_score as mutual_info_score
from dclust.metrics.with_truth import normalized_mutual_info_score as normalized_mutual_info_score
from dclust.metrics.with_truth import pair_confusion_matrix as pair_confusion_matrix
from dclust.metrics.with_truth import rand_score as rand_score
from dclust.metrics.with_truth import v_measure_score as v_measure_score
from dclust.metrics.without_truth import calinski_harabasz_score as calinski_harabasz_score
from dclust.metrics.without_truth import davies_bouldin_score as davies_bouldin_score
from dclust.metrics.without_truth import inertia as inertia
from dclust.metrics.without_truth import sampled_silhouette as sampled_silhouette
from dclust.metrics.without_truth import silhouette_samples as silhouette_samples
from dclust.metrics.without_truth import silhouette_score as silhouette_score
