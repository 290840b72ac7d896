"""Resolves a `metric=` argument and its parameters to a `MetricSpec`."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpuclust._base import check_choice
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._distances.core.metric_spec import BUILTIN_METRICS, MetricSpec, resolve_builtin_metric


def _check_parameter_names(name: str, params: Iterable[str], known: Iterable[str] = ()) -> None:
    if unknown := sorted(set(params) - set(known)):
        raise ValueError(f"metric={name!r} does not take the parameters {unknown}")


def copy_metric_params(parameters: object) -> dict[str, Any]:
    """Return a copy of a metric's parameters, which may be None."""
    if not isinstance(parameters, Mapping | None):
        raise InvalidParameterError(
            f"metric_params (in UMAP, metric_kwds) must be a dict or None. Got {parameters!r}."
        )
    return dict(parameters or {})


def resolve_metric(name: object, parameters: Mapping[str, Any] | None = None) -> MetricSpec:
    """Return the spec of a metric name or callable. Unknown parameters raise a `ValueError`."""
    params = {k: value for k, value in copy_metric_params(parameters).items() if value is not None}
    builtin = None
    if isinstance(name, str) and name in BUILTIN_METRICS:
        builtin = resolve_builtin_metric(name, params.pop("p", 2) if name == "minkowski" else 2)
        if "w" not in params or builtin.metric is None or builtin.metric.angular:
            _check_parameter_names(name, params)
            return builtin
    # Imported lazily to keep the built-in metrics' import time low.
    from gpuclust._distances.adapters.numeric import CallableMetric, Weighted
    from gpuclust._distances.adapters.registry import ADAPTERS

    if builtin is not None:
        _check_parameter_names(builtin.name, params, Weighted.defaults)
        return builtin._replace(adapter=Weighted(builtin.name, params, builtin))
    if callable(name):
        function = CallableMetric(name, dict(parameters or {}))
        return MetricSpec(name, function.metric, adapter=function)
    name = check_choice("metric", name, [*BUILTIN_METRICS, *ADAPTERS])
    _check_parameter_names(name, params, ADAPTERS[name].defaults)
    adapter = ADAPTERS[name](name, params)
    return MetricSpec(name, adapter.metric, adapter=adapter)
