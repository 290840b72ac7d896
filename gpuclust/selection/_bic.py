"""The BIC of a Gaussian mixture that is initialized from a partition."""

import math

import numpy as np

from gpuclust._arrays import Array, get_device, get_namespace, to_host
from gpuclust._solvers.kmeans.lloyd import compute_group_means
from gpuclust.metrics._input import encode_labels
from gpuclust.mixture._em import EMParams, run_em
from gpuclust.mixture._forms import count_free_parameters
from gpuclust.mixture._steps import get_fixed_e_step, update_mixture

# A fraction of each column's variance. With less, a one-row component outweighs its BIC penalty.
_VARIANCE_FLOOR = 1e-4
_MAX_ITER, _TOLERANCE = 100, 1e-3
# A covariance matrix from few rows is nearly singular, which makes its likelihood meaningless.
_ROWS_PER_FEATURE = 5
_MAX_FEATURES = 100


class MixtureScore:
    """Holds standardized rows, so that one variance floor applies to every column."""

    def __init__(self, points: Array) -> None:
        xp, values = get_namespace(points), points.astype(np.float64)
        values = values[:, xp.flatnonzero(values.max(axis=0) > values.min(axis=0))]
        scales = values.std(axis=0)
        self.points = xp.ascontiguousarray((values - values.mean(axis=0)) / scales, points.dtype)
        self.log_volume = float(xp.log(scales).sum())

    def __call__(self, labels: Array) -> float:
        """Return the lowest BIC among the covariance types that have enough rows."""
        points, xp, (n_rows, n_features) = (
            self.points,
            get_namespace(self.points),
            self.points.shape,
        )
        codes, k = encode_labels(to_host(labels), "labels")
        min_rows = _ROWS_PER_FEATURE * n_features if n_features <= _MAX_FEATURES else math.inf
        kinds = {"diag": True, "tied": n_rows >= min_rows, "full": k > 1 and n_rows / k >= min_rows}
        labels = get_device(points).put(codes)
        means = compute_group_means(points, labels, xp.zeros((k, n_features)))
        responsibilities = get_fixed_e_step, labels, xp.arange(k)

        def compute_bic(kind: str) -> float:
            initial = update_mixture(points, responsibilities, means, kind, _VARIANCE_FLOOR)[0]
            settings = EMParams(kind, _VARIANCE_FLOOR, _MAX_ITER, _TOLERANCE, False)
            density = run_em(points, initial, -math.inf, settings).bounds[-1] - self.log_volume
            return -2 * n_rows * density + count_free_parameters(kind, k, n_features) * math.log(
                n_rows
            )

        return min(compute_bic(kind) for kind, supported in kinds.items() if supported)
