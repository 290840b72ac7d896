"""The base class of the density-based estimators."""

import math
from collections.abc import Callable
from typing import Any

from sklearn.base import ClusterMixin

from gpuclust._arrays import Cost
from gpuclust._base import Estimator, check_choice, check_integer, check_real
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import set_metric_tags
from gpuclust._distances.metric_resolution import copy_metric_params, resolve_metric
from gpuclust._search.index import ALGORITHMS


def check_radius(name: str, value: Any) -> float:
    """Validate a non-negative distance parameter, which may be infinite."""
    infinite = isinstance(value, float) and value == math.inf
    return math.inf if infinite else check_real(name, value)


class _DensityClusterer(ClusterMixin, Estimator):  # type: ignore[misc]
    _cost = Cost.PAIRWISE
    metric: str | Callable[..., float]
    metric_params: dict[str, Any] | None
    algorithm: str
    leaf_size: int

    def _check_metric(self, p: float | None = None) -> MetricSpec:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_integer("leaf_size", self.leaf_size, 1)
        if p is not None:
            check_radius("p", p)
        power = {"p": p} if self.metric == "minkowski" else {}
        return resolve_metric(self.metric, power | copy_metric_params(self.metric_params))

    def __sklearn_tags__(self) -> Any:
        return set_metric_tags(super().__sklearn_tags__(), self.metric)
