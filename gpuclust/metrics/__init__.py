"""Pairwise distances and kernels, and scores for clusterings and embeddings."""

from gpuclust.metrics._agreement import (
    adjusted_rand_score,
    contingency_matrix,
    matched_precision_recall_fscore,
    mutual_info_score,
    normalized_mutual_info_score,
    pair_confusion_matrix,
    pair_counts,
    pair_precision_recall_fscore,
    purity_score,
    rand_score,
)
from gpuclust.metrics._dispersion import (
    SumOfSquares,
    calinski_harabasz_score,
    davies_bouldin_score,
    sum_of_squares,
)
from gpuclust.metrics._embedding import (
    distance_rank_correlation,
    distance_ratio_inflation,
    group_rank_correlation,
    neighbor_overlap,
    neighbor_recall,
    stress,
    trustworthiness,
)
from gpuclust.metrics._kernels import pairwise_kernels
from gpuclust.metrics._pairwise import (
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
    pairwise_distances_chunked,
)
from gpuclust.metrics._silhouette import silhouette_samples, silhouette_score
from gpuclust.metrics._tendency import distance_contrast, hopkins_statistic

__all__ = [
    "SumOfSquares",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "distance_contrast",
    "distance_rank_correlation",
    "distance_ratio_inflation",
    "group_rank_correlation",
    "hopkins_statistic",
    "matched_precision_recall_fscore",
    "mutual_info_score",
    "neighbor_overlap",
    "neighbor_recall",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "pair_counts",
    "pair_precision_recall_fscore",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "pairwise_distances_chunked",
    "pairwise_kernels",
    "purity_score",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "stress",
    "sum_of_squares",
    "trustworthiness",
]
