"""Kernels between all pairs of rows."""

import math
from typing import Any

import numpy as np

from gpuclust._arrays import (
    Array,
    Cost,
    Device,
    get_namespace,
    map_blocks,
    resolve_device,
    use_device,
)
from gpuclust._base import check_choice, check_points, check_real, to_output_array
from gpuclust._base.overflow import check_no_overflow, get_max_magnitude
from gpuclust._distances.adapters.distributions import check_nonnegative
from gpuclust._distances.adapters.numeric import normalize_rows
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust.metrics._pairwise import MetricName, pairwise_distances
from gpuclust_kernels.distances.derived_metrics import CHI_SQUARE, INNER_PRODUCT
from gpuclust_kernels.distances.metrics import MANHATTAN, SQUARED_EUCLIDEAN

_POLYNOMIAL = INNER_PRODUCT, {"gamma": None, "coef0": 1, "degree": 3}
#: Each kernel's underlying metric, and its default parameters.
KERNELS: dict[str, Any] = {
    "linear": (INNER_PRODUCT, {}),
    "cosine": (INNER_PRODUCT, {}),
    "poly": _POLYNOMIAL,
    "polynomial": _POLYNOMIAL,
    "sigmoid": (INNER_PRODUCT, {"gamma": None, "coef0": 1}),
    "rbf": (SQUARED_EUCLIDEAN, {"gamma": None}),
    "laplacian": (MANHATTAN, {"gamma": None}),
    "chi2": (CHI_SQUARE, {"gamma": 1}),
    "additive_chi2": (CHI_SQUARE, {}),
    "precomputed": (None, {}),
}
_BLOCK_ENTRIES = 2**16


def _apply_kernel(block: Array, name: str, params: dict[str, float]) -> None:
    """Convert inner products or distances to kernel values, in place."""
    xp = get_namespace(block)
    if "coef0" not in params:
        block *= -params.get("gamma", 1)
        if "gamma" in params:
            xp.exp(block, out=block)
        return
    block *= params["gamma"]
    block += params["coef0"]
    if name == "sigmoid":
        xp.tanh(block, out=block)
    else:
        with np.errstate(over="ignore"):  # The caller raises for overflow.
            block **= params["degree"]


def _may_overflow(name: str, parameters: dict[str, Any], parts: list[Array], dtype: Any) -> bool:
    """Bound a kernel's values by its input, which is cheaper than a pass over the matrix."""
    if name not in ("linear", "poly", "polynomial", "sigmoid"):
        return False
    magnitudes = list(map(get_max_magnitude, parts))
    bound = magnitudes[0] * magnitudes[-1] * parts[0].shape[1] * max(parameters.get("gamma", 1), 1)
    limit = float(np.finfo(dtype).max) ** (1 / parameters.get("degree", 1))
    return bool(bound + abs(parameters.get("coef0", 0)) >= limit)


def _check_precomputed(X: Any, Y: Any, device: Device) -> Array:
    matrix, other = check_points(X, device), X if Y is None else Y
    if matrix.shape[1] != (n_rows := other.shape[0] if hasattr(other, "shape") else len(other)):
        raise ValueError(f"A precomputed kernel needs {n_rows} columns; got shape {matrix.shape}.")
    return matrix


def pairwise_kernels(
    X: Any,
    Y: Any = None,
    metric: MetricName = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    device: str | None = None,
    **kwds: Any,
) -> Array:
    """Return the kernel between each row of `X` and each row of `Y`.

    Parameters
    ----------
    X, Y, n_jobs, device
        As for `pairwise_distances`.
    metric : str or callable, default="linear"
        "linear", "cosine", "polynomial" or "poly" (`gamma`, `coef0`, `degree`), "sigmoid" (`gamma`,
        `coef0`), "rbf", "laplacian", "chi2" (`gamma`), "additive_chi2" or "precomputed".
    filter_params : bool, default=False
        Ignore the parameters that the kernel does not accept, instead of raising an error.
    **kwds
        `gamma` is 1 / n_features by default (1 for "chi2"), `coef0` is 1 and `degree` is 3.

    Examples
    --------
    >>> from gpuclust.metrics import pairwise_kernels
    >>> pairwise_kernels([[0.0], [1.0]], metric="rbf").round(3).tolist()
    [[1.0, 0.368], [0.368, 1.0]]
    """
    if callable(metric):
        return pairwise_distances(X, Y, metric, n_jobs=n_jobs, device=device, **kwds)
    base, defaults = KERNELS[check_choice("metric", metric, KERNELS)]
    if (unused := sorted(set(kwds) - set(defaults))) and not filter_params:
        raise ValueError(f"metric={metric!r} does not take the parameters {unused}")
    params = {key: kwds.get(key, default) for key, default in defaults.items()}
    for key, value in params.items():
        if key != "gamma" or value is not None:
            params[key] = check_real(key, value, {"gamma": 0, "degree": 1}.get(key, -math.inf))
    target = resolve_device(device, X, Cost.MATRIX, other=Y, metric=metric)
    with use_device(target, n_jobs):
        if base is None:
            return to_output_array(_check_precomputed(X, Y, target), X)
        inputs = {"X": X} if Y is None or Y is X else {"X": X, "Y": Y}
        metric_spec, parts = prepare_points(MetricSpec(metric, base), target, **inputs)
        dtype = np.result_type(*(part.dtype for part in parts))
        for part in parts if base is CHI_SQUARE else ():
            check_nonnegative(part, f"the {metric} kernel")
        datasets = [
            MetricDataset(normalize_rows(x) if metric == "cosine" else x, metric_spec)
            for x in parts
        ]
        matrix = make_distance_matrix(datasets[0], datasets[-1], dtype)
        out = matrix.compute_full("Pass X in batches.")
        if params.get("gamma", 0) is None:
            params["gamma"] = 1 / datasets[0].n_features
        if metric not in ("linear", "cosine"):
            size = _BLOCK_ENTRIES // out.shape[1] + 1
            map_blocks(lambda rows: _apply_kernel(out[rows], metric, params), out, len(out), size)
        if _may_overflow(metric, params, parts, dtype):
            check_no_overflow(out, f"The {metric} kernel")
        return to_output_array(out, X)
