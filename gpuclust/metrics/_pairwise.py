"""Distances between all pairs of rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sklearn

from gpuclust._arrays import Array, Cost, Device, resolve_device, use_device
from gpuclust._base import check_flag, check_points, check_real, to_output_array
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.base import DistanceMatrix
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.index import Index

MetricName = str | Callable[..., float]


def _read_inputs(
    X: Any, Y: Any, metric_spec: MetricSpec, device: Device
) -> tuple[MetricSpec, list[Array]]:
    if Y is None or Y is X:
        return prepare_points(metric_spec, device, X=X)
    if metric_spec.metric is not None:
        return prepare_points(metric_spec, device, X=X, Y=Y)
    points = check_points(X, device)
    if points.shape[1] != (n_rows := Y.shape[0] if hasattr(Y, "shape") else len(Y)):
        raise ValueError(
            f"Precomputed distances need a column for each of the {n_rows} rows of Y; "
            f"got shape {points.shape}."
        )
    return metric_spec, [points]


def _create_matrix(X: Any, Y: Any, metric_spec: MetricSpec, device: Device) -> DistanceMatrix:
    metric_spec, parts = _read_inputs(X, Y, metric_spec, device)
    datasets = [make_dataset(points, metric_spec, square=Y is None) for points in parts]
    return make_distance_matrix(datasets[0], datasets[-1])


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: MetricName = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    device: str | None = None,
    **kwds: Any,
) -> Array:
    """Return the distance from each row of `X` to each row of `Y`.

    Parameters
    ----------
    X, Y : arrays, data frames or sparse matrices
        `Y` is `X` by default. For "dtw", also lists of series.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski" (`p`), all with weights
        `w`; "seuclidean" (`V`), "mahalanobis" (`VI`), "cosine", "correlation", "chord", "kernel"
        (`kernel`, `gamma`), "canberra", "braycurtis", "haversine", "nan_euclidean", "jaccard",
        "dice", "hamming", "ordinal" (`levels`), "gower" (`types`, `weights`), "dtw" (`window`),
        "kl", "symmetric_kl", "jensenshannon" (`smoothing`), "hellinger", "wasserstein"
        (`positions`, `samples`) or "precomputed". A function of two rows is called on the CPU.
    n_jobs : int, optional
        The number of CPU threads. By default, all that the process may use.
    ensure_all_finite : bool or "allow-nan", default=True
        Has no effect: "nan_euclidean", "gower", "dtw" and callables accept NaN, the other metrics
        do not, and none accepts infinity.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        By default, the configured device.
    **kwds
        The metric's parameters. Omitted ones, such as a covariance or the ranges of columns, are
        estimated from `X` and `Y` together.

    Returns
    -------
    array of shape (len(X), len(Y))
        float32 if the input is. Equal rows are at exactly 0, and without `Y` the matrix is exactly
        symmetric, except under "kl".

    Examples
    --------
    >>> from gpuclust.metrics import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    if ensure_all_finite != "allow-nan":
        check_flag("ensure_all_finite", ensure_all_finite)
    metric_spec = resolve_metric(metric, kwds)
    target = resolve_device(device, X, Cost.MATRIX, other=Y, metric=metric)
    with use_device(target, n_jobs):
        return to_output_array(_create_matrix(X, Y, metric_spec, target).compute_full(), X)


def _check_reduced(reduced: Any, n_rows: int) -> None:
    parts = reduced if isinstance(reduced, tuple) else (reduced,)
    if not all(hasattr(part, "__len__") for part in parts):
        raise TypeError(
            f"reduce_func returned {reduced!r}. Expected sequence(s) of length {n_rows}."
        )
    lengths = tuple(part.shape[0] if hasattr(part, "shape") else len(part) for part in parts)
    if any(length != n_rows for length in lengths):
        actual = lengths if parts is reduced else lengths[0]
        raise ValueError(f"reduce_func's result has length {actual}. Rows in its input: {n_rows}.")


def pairwise_distances_chunked(
    X: Any,
    Y: Any = None,
    *,
    reduce_func: Callable[[Array, int], Any] | None = None,
    metric: MetricName = "euclidean",
    n_jobs: int | None = None,
    working_memory: float | None = None,
    device: str | None = None,
    **kwds: Any,
) -> Iterator[Any]:
    """Yield consecutive rows of `pairwise_distances`, or `reduce_func(rows, start)` of them.

    A chunk takes at most `working_memory` MiB, by default scikit-learn's setting, but has at least
    one row. Input is validated by this call, before the first chunk is requested.
    """
    if working_memory is None:
        working_memory = sklearn.get_config()["working_memory"]
    max_bytes = check_real("working_memory", working_memory) * 2**20
    if reduce_func is not None and not callable(reduce_func):
        raise InvalidParameterError(f"reduce_func must be callable. Got {reduce_func!r} instead.")
    metric_spec = resolve_metric(metric, kwds)
    target = resolve_device(device, X, Cost.MATRIX, other=Y, metric=metric)
    with use_device(target, n_jobs):
        matrix = _create_matrix(X, Y, metric_spec, target)
    size = max(1, int(max_bytes // (matrix.shape[1] * matrix.dtype.itemsize)))

    def iterate_chunks() -> Iterator[Any]:
        blocks = matrix.iter_blocks(size)
        for start in range(0, matrix.shape[0], size):
            # Between chunks, the caller's code runs with its own device and thread settings.
            with use_device(target, n_jobs):
                chunk = to_output_array(next(blocks)[1], X)
            if reduce_func is not None:
                n_rows, chunk = len(chunk), reduce_func(chunk, start)
                if chunk is not None:
                    _check_reduced(chunk, n_rows)
            yield chunk

    return iterate_chunks()


def pairwise_distances_argmin_min(
    X: Any,
    Y: Any,
    *,
    axis: int = 1,
    metric: MetricName = "euclidean",
    metric_kwargs: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Return the nearest row of `Y` to each row of `X`, and its distance, with no full matrix.

    `axis=0` exchanges `X` and `Y`. Ties go to the lower index.
    """
    if axis not in (0, 1):
        raise InvalidParameterError(f"The 'axis' parameter must be 0 or 1. Got {axis!r} instead.")
    metric_spec = resolve_metric(metric, metric_kwargs)
    target = resolve_device(device, X, Cost.PAIRWISE, other=Y, metric=metric)
    with use_device(target, n_jobs):
        if metric_spec.metric is None:
            matrix = _create_matrix(X, Y, metric_spec, target).compute_full()
            indices, distances = matrix.argmin(axis=axis), matrix.min(axis=axis)
        else:
            metric_spec, parts = _read_inputs(X, Y, metric_spec, target)
            query_rows, database = (parts[0], parts[-1]) if axis else (parts[-1], parts[0])
            search, queries = Index(database, metric_spec).prepare_search(query_rows)
            distances, indices = (part[:, 0] for part in search.find_nearest(queries, 1))
        return to_output_array(indices.astype(np.int64), X), to_output_array(distances, X)


def pairwise_distances_argmin(
    X: Any,
    Y: Any,
    *,
    axis: int = 1,
    metric: MetricName = "euclidean",
    metric_kwargs: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> Array:
    """Return the indices of `pairwise_distances_argmin_min`."""
    return pairwise_distances_argmin_min(
        X, Y, axis=axis, metric=metric, metric_kwargs=metric_kwargs, n_jobs=n_jobs, device=device
    )[0]
