"""`MetricSpec`, and the built-in metrics under their SciPy and scikit-learn names."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuclust._base import check_real
from gpuclust_kernels.distances import metrics
from gpuclust_kernels.distances.metrics import Metric

if TYPE_CHECKING:
    from gpuclust._distances.core.metric_adapter import MetricAdapter

BUILTIN_METRICS = {
    "euclidean": metrics.EUCLIDEAN,
    "l2": metrics.EUCLIDEAN,
    "sqeuclidean": metrics.SQUARED_EUCLIDEAN,
    "manhattan": metrics.MANHATTAN,
    "cityblock": metrics.MANHATTAN,
    "taxicab": metrics.MANHATTAN,
    "l1": metrics.MANHATTAN,
    "chebyshev": metrics.CHEBYSHEV,
    "infinity": metrics.CHEBYSHEV,
    "linf": metrics.CHEBYSHEV,
    "cosine": metrics.COSINE,
    "correlation": metrics.CORRELATION,
    "precomputed": None,
    "minkowski": metrics.EUCLIDEAN,
}
_MINKOWSKI_CASES = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


class MetricSpec(NamedTuple):
    """A metric with its parameters. `metric` is None for precomputed distances.

    `name` is a string or the user's callable. If there is an `adapter`, it converts all rows (see
    `input_validation`), and `dtype` is the dtype of the input.
    """

    name: Any
    metric: Metric | None
    p: float = 2.0
    adapter: "MetricAdapter | None" = None
    dtype: str | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments, including fitted ones, from which `resolve_metric` rebuilds this spec."""
        power = {"p": self.p} if self.name == "minkowski" else {}
        return power | (self.adapter.parameters if self.adapter else {})


def resolve_builtin_metric(name: str, p: Any = 2) -> MetricSpec:
    """Return the spec of a name in `BUILTIN_METRICS`. Only "minkowski" uses `p`."""
    if name != "minkowski":
        return MetricSpec(name, BUILTIN_METRICS[name])
    if p != math.inf:
        p = check_real("p", p, above=True)
    if p in _MINKOWSKI_CASES:
        return resolve_builtin_metric(_MINKOWSKI_CASES[p])
    return MetricSpec(name, metrics.MINKOWSKI_BELOW_2 if p < 2 else metrics.MINKOWSKI_ABOVE_2, p)
