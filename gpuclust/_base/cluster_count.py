"""The warning for a partition with fewer clusters than were requested."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array, get_namespace


def warn_if_fewer_clusters(
    labels: Array,
    n_clusters: int,
    hint: str = "Possibly due to duplicate points in X.",
    label_count: int = 0,
) -> None:
    """Warn if `labels` have fewer than `n_clusters` distinct values.

    Labels must be in `range(max(n_clusters, label_count))`.
    """
    is_used = get_namespace(labels).zeros(max(n_clusters, label_count), np.int32)
    is_used[labels] = 1
    if (used_count := int(is_used.sum())) < n_clusters:
        # The text is scikit-learn's, since programs filter warnings by it.
        warnings.warn(
            f"Number of distinct clusters ({used_count}) found smaller than n_clusters "
            f"({n_clusters}). {hint}",
            ConvergenceWarning,
            stacklevel=4,
        )
