"""Validates and converts the input of every function and estimator that takes `metric=`."""

import functools
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from gpuclust._arrays import Array, Csr, Device, get_device, is_on_gpu, is_sparse, to_host
from gpuclust._base import Estimator, check_points
from gpuclust._base.blocks import Blocks
from gpuclust._base.features import read_with_features
from gpuclust._base.memory import Footprint
from gpuclust._base.overflow import MagnitudeError, get_max_magnitude
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.metric_resolution import resolve_metric


def check_squared_range(points: Any, spec: MetricSpec) -> Any:
    """Return `points`, or raise if their squared distances could overflow float32."""
    if spec.name == "sqeuclidean" and points.dtype == np.float32:
        limit = float(np.finfo(np.float32).max / (4 * points.shape[1])) ** 0.5
        if not isinstance(points, Blocks) and (magnitude := get_max_magnitude(points)) > limit:
            raise MagnitudeError(
                f"The largest magnitude in the input is {magnitude:.3g}; above {limit:.3g}, "
                "metric='sqeuclidean' overflows float32. Rescale it, or convert it to float64."
            )
    return points


def _parse_input(spec: MetricSpec, X: Any, device: Device, name: str) -> Any:
    parse = check_points if spec.adapter is None else spec.adapter.parse_input
    return parse(X, device, name=name)


def prepare_points(spec: MetricSpec, device: Device, **inputs: Any) -> tuple[MetricSpec, list[Any]]:
    """Validate and convert named inputs. The returned spec is fitted to all of them."""
    adapter = spec.adapter
    parsed = [_parse_input(spec, X, device, name) for name, X in inputs.items()]
    if len({part.shape[1] for part in parsed}) > 1 and (adapter is None or adapter.is_fixed_length):
        sizes = (f"{name} has {part.shape[1]}" for name, part in zip(inputs, parsed, strict=True))
        raise ValueError(f"Incompatible numbers of features: {' and '.join(sizes)}.")
    for part in parsed:
        check_squared_range(part, spec)
    if adapter is None:
        return spec, parsed
    adapter.fit_parameters(parsed)
    dtype = max((part.dtype for part in parsed), key=lambda kind: kind.itemsize)
    return spec._replace(dtype=dtype.name), [adapter.convert_rows(part, device) for part in parsed]


def _parse_for_model(
    model: Estimator, X: Any, spec: MetricSpec, device: Device, reset: bool
) -> Any:
    assert spec.adapter is not None
    read = functools.partial(spec.adapter.parse_input, device=device, name="X")
    if reset or spec.adapter.is_fixed_length:
        return check_squared_range(read_with_features(model, X, read, reset=reset), spec)
    return read(X)


def prepare_training_points(
    model: Estimator,
    X: Any,
    spec: MetricSpec,
    device: Device,
    min_rows: int = 1,
    stream: Footprint | None = None,
) -> tuple[Any, MetricSpec]:
    """Return the training rows (an array or `Csr`) and the fitted spec, which the model stores.

    If `stream` is a footprint, the rows may be returned as `Blocks`.
    """
    points: Array | Csr
    if spec.adapter is None:
        points = model._validate_points(X, device, reset=True, min_rows=min_rows, stream=stream)
        check_squared_range(points, spec)
    else:
        parsed = _parse_for_model(model, X, spec, device, reset=True)
        if parsed.shape[0] < min_rows:
            raise ValueError(f"Found {parsed.shape[0]} sample(s); {min_rows} are required.")
        spec.adapter.fit_parameters([parsed])
        points = spec.adapter.convert_rows(parsed, device)
        spec = spec._replace(dtype=parsed.dtype.name)
    model._metric_state = spec.name, spec.parameters, spec.dtype
    return points, spec


def get_fitted_metric(model: Estimator) -> MetricSpec:
    """Return the spec that `prepare_training_points` stored, also after unpickling."""
    name, parameters, dtype = model._metric_state
    return resolve_metric(name, parameters)._replace(dtype=dtype)


def prepare_query_points(model: Estimator, X: Any, device: Device) -> Array | Csr:
    """Validate and convert new rows in the same way as the model's training rows."""
    spec = get_fitted_metric(model)
    if spec.adapter is None:
        return check_squared_range(model._validate_points(X, device, reset=False), spec)
    return spec.adapter.convert_rows(_parse_for_model(model, X, spec, device, reset=False), device)


def read_fitted_rows(model: Estimator, name: str, spec: MetricSpec, device: Device) -> Array | Csr:
    """Validate and convert the fitted attribute `name`, which holds rows in the input's format."""
    parsed, adapter = _parse_input(spec, getattr(model, name), device, name), spec.adapter
    if (adapter is None or adapter.is_fixed_length) and parsed.shape[1] != model.n_features_in_:
        raise ValueError(f"{name} has {parsed.shape[1]} features; expected {model.n_features_in_}.")
    return parsed if adapter is None else adapter.convert_rows(parsed, device)


def take_input_rows(X: Any, rows: np.ndarray) -> Any:
    """Return `rows` of the unconverted input, in the input's container type."""
    if is_on_gpu(X) and not is_sparse(X):
        return get_device(X).put(X)[get_device(X).put(rows)]
    return _safe_indexing(to_host(X).tocsr() if is_sparse(X) else X, rows)


def set_metric_tags(tags: Any, metric: object) -> Any:
    """Set the scikit-learn tags that depend on the metric, and return them."""
    name = metric if isinstance(metric, str) else None
    tags.input_tags.sparse = True
    tags.input_tags.pairwise = tags.input_tags.positive_only = name == "precomputed"
    tags.input_tags.allow_nan = name in ("nan_euclidean", "gower", "dtw")
    return tags


def check_finite_distances(distances: Array, spec: MetricSpec) -> None:
    """Raise a `ValueError` for infinite or NaN distances, which only full-row metrics produce."""
    if spec.metric and spec.metric.full_row and not float(abs(distances).max()) < float("inf"):
        raise ValueError(
            f"Some distances under metric={spec.name!r} are infinite or undefined, as between "
            "rows with no known column in common, or distributions with zeros and no smoothing."
        )
