"""The reference result for groups of duplicates."""

import numpy as np
from scipy.sparse.csgraph import connected_components


def compute_expected_groups(distances, threshold):
    """Number the components with more than one row by their first rows. Other rows get -1."""
    components = connected_components(distances <= threshold, directed=False)[1]
    sizes, groups = np.bincount(components), {}
    return np.array([groups.setdefault(c, len(groups)) if sizes[c] > 1 else -1 for c in components])
