"""The adapter class of each metric that converts its input."""

from gpuclust._distances.adapters import distributions, mixed_types, numeric, time_series
from gpuclust._distances.core.metric_adapter import MetricAdapter

ADAPTERS: dict[str, type[MetricAdapter]] = {
    "seuclidean": numeric.Standardized,
    "mahalanobis": numeric.Mahalanobis,
    "chord": numeric.Chord,
    "kernel": numeric.KernelDistance,
    "haversine": numeric.Haversine,
    "canberra": numeric.Canberra,
    "braycurtis": numeric.BrayCurtis,
    "nan_euclidean": numeric.NanEuclidean,
    "jaccard": numeric.SetMetric,
    "dice": numeric.SetMetric,
    "hamming": mixed_types.Matching,
    "matching": mixed_types.Matching,
    "ordinal": mixed_types.Ordinal,
    "gower": mixed_types.Gower,
    "dtw": time_series.TimeWarping,
    "kl": distributions.Divergence,
    "symmetric_kl": distributions.Divergence,
    "jensenshannon": distributions.Divergence,
    "hellinger": distributions.Hellinger,
    "wasserstein": distributions.Wasserstein,
}
