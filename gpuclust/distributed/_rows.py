"""Applies the methods of fitted models to each block of a Dask array."""

import functools
import pickle
from typing import Any

import dask
import numpy as np
import scipy.sparse

from gpuclust._arrays import resolve_device, to_host
from gpuclust._base import Estimator, to_output_array
from gpuclust._config import config_context
from gpuclust.cluster import KMeans
from gpuclust.decomposition._principal_model import PrincipalModel
from gpuclust.distributed._blocks import rechunk_by_rows, select_worker_device
from gpuclust.mixture import GaussianMixture
from gpuclust.preprocessing._affine import AffineScaler

# These accept any finite row and build no index, so a placeholder row reveals the result's dtype.
_ACCEPT_PLACEHOLDER = AffineScaler, PrincipalModel, KMeans, GaussianMixture
# Up to this size, embedding a model in each task is faster than transfers between workers.
_MAX_INLINE_BYTES = 2**16


def _load_model(pickled: bytes, device: str) -> Any:
    model = pickle.loads(pickled)
    if isinstance(model, Estimator) and "device_" in vars(model):
        model.device_, model.n_jobs = resolve_device(device).name, None
    return model


def _call_method(name: str, empty_result: Any, rows: Any, model: Any) -> Any:
    if not rows.shape[0]:
        return to_output_array(empty_result, rows)
    with config_context(n_jobs=1):
        result = getattr(model, name)(rows)
    return np.asarray(result) if hasattr(result, "columns") else result


def _load_and_call(name: str, empty_result: Any, pickled: bytes, device: str, rows: Any) -> Any:
    return _call_method(name, empty_result, rows, _load_model(pickled, device))


def _infer_empty_result(name: str, row: Any, model: Any) -> Any:
    result = _call_method(name, None, row, model)
    if not hasattr(result, "shape") or not result.shape:
        raise TypeError(f"The method must return one array of rows, not {type(result).__name__}.")
    return to_host(result)[:0]


def _make_placeholder_row(X: Any) -> Any:
    row = np.ones((1, X.shape[1]), X.dtype)
    return scipy.sparse.csr_matrix(row) if hasattr(X._meta, "tocsr") else row


def apply(model: Any, method: str, X: Any) -> Any:
    """Call a fitted model's method on each block of `X`, lazily.

    Parameters
    ----------
    model : estimator
        Any fitted estimator or pipeline. Each worker gets a copy of its current state.
    method : str
        A method that returns one row or one value for each input row, such as "predict_proba".
    X : Dask array of shape (n_samples, n_features)

    Returns
    -------
    Dask array
        With the same row chunks as `X`. To infer its dtype, one row is computed eagerly, except
        for gpuclust's scalers, PCA, k-means and mixtures.
    """
    X = rechunk_by_rows(X)
    device = select_worker_device(X, getattr(model, "device", None), model)
    pickled = pickle.dumps(model)
    delayed_model = dask.delayed(_load_model)(pickled, device)
    if isinstance(model, _ACCEPT_PLACEHOLDER) and type(model).__module__.startswith("gpuclust."):
        empty = _infer_empty_result(method, _make_placeholder_row(X), _load_model(pickled, "cpu"))
    else:
        empty = dask.delayed(_infer_empty_result)(method, X[:1], delayed_model).compute()
    options = {"dtype": empty.dtype, "meta": to_output_array(empty, X._meta)}
    options |= {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    if len(pickled) > _MAX_INLINE_BYTES:
        call = functools.partial(_call_method, method, empty)
        return X.map_blocks(call, delayed_model, **options)
    call = functools.partial(_load_and_call, method, empty, pickled, device)
    return X.map_blocks(call, **options)


def transform(model: Any, X: Any) -> Any:
    """Return `model.transform(X)` as a Dask array. See `apply`."""
    return apply(model, "transform", X)


def predict(model: Any, X: Any) -> Any:
    """Return `model.predict(X)` as a Dask array. See `apply`."""
    return apply(model, "predict", X)
