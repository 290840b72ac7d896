"""Shares the training rows between a model and its backend."""

import contextlib
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from gpuclust._arrays import Device, use_device
from gpuclust._base.blocks import Blocks
from gpuclust._base.containers import fill_masked
from gpuclust._base.ownership import assume_private_input, shares_writable_memory, take_ownership
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import get_fitted_metric, prepare_training_points


def reuse_validated_copy(rows: Any, X: Any) -> contextlib.AbstractContextManager[None]:
    """Return a context in which fits do not copy `rows`, if validation copied them from `X`."""
    return contextlib.nullcontext() if shares_writable_memory(rows, X) else assume_private_input()


def get_model_rows(backend: Any, points: Any, X: Any) -> Any:
    """Return `X` for the model to store: the backend's `points`, if they are equal to it."""
    is_unconverted = isinstance(points, np.ndarray) and get_fitted_metric(backend).adapter is None
    if is_unconverted and not issparse(X) and len(points) == len(X):
        return points
    rows = check_array(fill_masked(X), accept_sparse="csr", ensure_all_finite=False)
    return rows if isinstance(points, Blocks) else take_ownership(rows, X)


def restore_backend_rows(backend: Any, rows: Any, metric_spec: MetricSpec) -> Any:
    """Set the backend's metric, and return a model's `rows` in the backend's representation."""
    if metric_spec.adapter is None:
        backend._metric_state = metric_spec.name, metric_spec.parameters, None
        return rows
    state = vars(backend)
    names = {name: state[name] for name in state if name == "feature_names_in_"}
    with use_device(Device()) as host:
        points = prepare_training_points(backend, rows, metric_spec, host)[0]
    state.update(names)
    return points
