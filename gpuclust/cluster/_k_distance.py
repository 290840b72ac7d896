"""The k-distance curve, for choosing DBSCAN's `eps`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuclust._arrays import Array, Cost, get_namespace, resolve_device, use_device
from gpuclust._base import check_integer, to_output_array
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.undirected import add_self_loops
from gpuclust._public_module import pickle_by_public_name
from gpuclust._search.exact.dispatch import build_exact_search, make_dataset


@pickle_by_public_name
class KDistanceCurve(NamedTuple):
    """Sorted float64 `distances`, the index of their `knee`, and the distance there, `eps`."""

    distances: Array
    knee: int
    eps: float


def _find_knee(distances: Array) -> int:
    """Return the index farthest below the chord. For a straight curve, that is the last."""
    xp = get_namespace(distances)
    finite = distances[: int(xp.isfinite(distances).sum())]
    if len(finite) < 2:
        return 0
    chord = finite[0] + (finite[-1] - finite[0]) * xp.linspace(0, 1, len(finite))
    return len(finite) - 1 - int((chord - finite)[::-1].argmax())


def k_distance_curve(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str | Callable[..., float] = "euclidean",
    metric_params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> KDistanceCurve:
    """Return the sorted values of `eps` at which each sample becomes core, and their knee.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    min_samples : int, default=5
        Counts the sample itself, so each distance is to the (`min_samples` - 1)th neighbor.
    metric, metric_params, n_jobs, device
        As for `DBSCAN`.

    Returns
    -------
    KDistanceCurve
        `distances`, `knee` and `eps`. The knee is the point farthest below the straight line
        between the ends of the curve's finite part.

    Examples
    --------
    >>> from gpuclust.cluster import k_distance_curve
    >>> curve = k_distance_curve([[0], [1], [2], [4], [30]], min_samples=2)
    >>> curve.distances.tolist(), curve.eps
    ([1.0, 1.0, 1.0, 2.0, 26.0], 2.0)
    """
    k = check_integer("min_samples", min_samples, 1)
    metric_spec = resolve_metric(metric, metric_params)
    with use_device(resolve_device(device, X, Cost.PAIRWISE, metric=metric), n_jobs) as target:
        metric_spec, (points,) = prepare_points(metric_spec, target, X=X)
        dataset = add_self_loops(make_dataset(points, metric_spec))
        if k > dataset.n_rows:
            raise ValueError(f"min_samples = {k} must be at most n_samples = {dataset.n_rows}.")
        distances = target.xp.sort(
            build_exact_search(dataset, dataset.n_rows).compute_kth_distances(k)
        )
        knee = _find_knee(distances)
        return KDistanceCurve(to_output_array(distances, X), knee, float(distances[knee]))
