"""Evaluates several criteria for the number of clusters in one call."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from gpuclust._arrays import Array, is_on_gpu, is_sparse, to_host
from gpuclust._base import check_choice, check_integer, check_points, draw_seed, to_output_array
from gpuclust._base.progress import track_progress
from gpuclust.cluster import KMeans, KModes
from gpuclust.cluster._hierarchical.base import DendrogramClusterer
from gpuclust.metrics import davies_bouldin_score, silhouette_score, sum_of_squares
from gpuclust.selection._bic import MixtureScore
from gpuclust.selection._choice import CRITERIA, KChoice
from gpuclust.selection._gap import compute_gap_statistic, generate_references
from gpuclust.selection._refitting import (
    ResidentData,
    check_estimator,
    clone_with_seed,
    compute_fit_result,
    use_estimator_device,
)

_DEFAULT_MAX_K = 10
_N_INIT = 3
# On uniform data, Lloyd's algorithm runs for hundreds of iterations with negligible improvement.
_GAP_MAX_ITER = 15
# A smaller fraction of the total sum of squares is rounding error.
_ZERO_TOLERANCE = 1e-24


def _get_k_parameter(estimator: Any) -> str:
    for name in ("n_clusters", "n_components"):
        if name in estimator.get_params(deep=False):
            return name
    raise ValueError(
        f"estimator must have n_clusters or n_components, and {type(estimator).__name__} has "
        "neither. For a pipeline, pass its last step and that step's input; for other "
        "parameters, use stability."
    )


def _get_metric(estimator: Any) -> tuple[Any, dict[str, Any]]:
    """Return the metric in which an estimator clusters, and its parameters."""
    parameters = estimator.get_params(deep=False)
    metric = "hamming" if isinstance(estimator, KModes) else parameters.get("metric", "euclidean")
    if get_tags(estimator).input_tags.pairwise and metric != "precomputed":
        raise ValueError("The criteria need rows or distances, not precomputed similarities.")
    return metric, parameters.get("metric_params") or {}


def _check_ks(ks: Any, n_samples: int, sample_size: int) -> np.ndarray:
    if ks is None:
        ks = range(1, min(_DEFAULT_MAX_K, max(2, sample_size // 2)) + 1)
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must list numbers of clusters, as range(1, 11) does; got {ks!r}.")
    ks = sorted({check_integer("ks", k, 1) for k in ks})
    if len(ks) < 2:
        raise ValueError(f"ks must hold at least two different numbers; got {ks}.")
    if ks[-1] >= sample_size:
        limit = "n_samples" if sample_size == n_samples else "sample_size"
        raise ValueError(f"Every k must be below {limit} = {sample_size}; got {ks[-1]}.")
    return np.array(ks)


def _check_criteria(criteria: Any, euclidean: bool) -> list[str]:
    possible = list(CRITERIA) if euclidean else ["elbow", "silhouette"]
    if criteria is None:
        return possible
    names = [criteria] if isinstance(criteria, str) else list(criteria)
    if not names:
        raise ValueError("criteria must name at least one criterion.")
    for name in names:
        if check_choice("criteria", name, CRITERIA) not in possible:
            raise ValueError(f"The criterion {name!r} needs dense rows and the Euclidean metric.")
    return [name for name in possible if name in names]


def _fit_partitions(estimator: Any, X: Any, ks: np.ndarray) -> Iterator[tuple[Array, float]]:
    """Yield the labels for each k, and the estimator's `inertia_` or NaN."""
    name, tree = _get_k_parameter(estimator), None
    for k in ks.tolist():
        model = clone(estimator).set_params(**{name: k})
        if isinstance(model, DendrogramClusterer):
            tree = model.fit(X) if tree is None else tree
            yield tree.cut(k), math.nan
        else:
            yield compute_fit_result(model, X), getattr(model, "inertia_", math.nan)


def _compute_sums_of_squares(points: Array, labels: Array) -> tuple[float, float]:
    """Return the sums of squares within and between clusters."""
    total, within, between = sum_of_squares(points, labels)
    return within if within > _ZERO_TOLERANCE * total else 0.0, between


def _compute_scatter_scores(
    points: Array, labels: np.ndarray, davies_bouldin: bool
) -> dict[str, float]:
    within, between = _compute_sums_of_squares(points, labels)
    scores, k = {"elbow": within}, np.count_nonzero(np.bincount(labels - labels.min()))
    if k > 1:
        # `calinski_harabasz_score` follows scikit-learn in scoring a perfect partition as 1.
        ratio = between / within if within else math.inf
        scores["calinski_harabasz"] = ratio * (len(labels) - k) / (k - 1)
        if davies_bouldin:
            scores["davies_bouldin"] = davies_bouldin_score(points, labels)
    return scores


def _compute_inertias(estimator: Any, points: Array, ks: np.ndarray) -> np.ndarray:
    inertias = np.full(len(ks), np.nan)
    for index, (labels, _) in enumerate(_fit_partitions(estimator, points, ks)):
        inertias[index] = _compute_sums_of_squares(points, labels)[0]
        if not inertias[index]:
            break
    return inertias


def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    estimator: Any = None,
    criteria: str | Iterable[str] | None = None,
    sample_size: int | None = 5000,
    n_references: int = 10,
    random_state: Any = None,
    verbose: bool = False,
    device: str | None = None,
    n_jobs: int | None = None,
) -> KChoice:
    """Cluster `X` for each k, and evaluate several criteria for the number of clusters.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
        It is moved to the device once.
    ks : iterable of int, optional
        The numbers of clusters. By default 1 to 10, and at most half the rows.
    estimator : clusterer, optional
        Any with `n_clusters` or `n_components`; by default `KMeans(n_init=3)`. It is cloned, and
        a dendrogram is built only once.
    criteria : str or iterable of str, optional
        Any of "elbow", "silhouette", "calinski_harabasz", "davies_bouldin", "bic" and "gap". By
        default all that apply: for sparse input or a non-Euclidean metric, only the first two.
    sample_size : int or None, default=5000
        The silhouette, BIC and gap use at most this many rows, the same for every k. Labels and
        the other criteria always use all rows. None disables sampling.
    n_references : int, default=10
        The number of uniform reference datasets that the gap statistic clusters.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sample, the references, and the estimator if its `random_state` is None.
    verbose : bool, default=False
        Show progress bars.
    device : str, optional
        As for `KMeans`. By default, the estimator's device.
    n_jobs : int, optional
        As for `KMeans`.

    Returns
    -------
    KChoice
        `scores`, `picks`, `disagree`, the overall `k`, and `labels` for each k.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust.selection import choose_k
    >>> X, _ = make_blobs(200, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choice = choose_k(X, range(1, 6), random_state=0)
    >>> choice.k, choice.disagree
    (3, False)
    """
    seed, n_references = draw_seed(random_state), check_integer("n_references", n_references, 2)
    max_samples = math.inf if sample_size is None else check_integer("sample_size", sample_size, 3)
    gap_estimator = estimator
    if estimator is None:
        estimator = KMeans(n_init=_N_INIT)
        gap_estimator = KMeans(n_init=_N_INIT, max_iter=_GAP_MAX_ITER)
    check_estimator("estimator", estimator, "fit_predict")
    _get_k_parameter(estimator)
    estimator, (metric, parameters) = clone_with_seed(estimator, seed), _get_metric(estimator)
    euclidean = metric in ("euclidean", "l2") and not parameters and not is_sparse(X)
    names = _check_criteria(criteria, euclidean)
    with use_estimator_device(estimator, X, device, n_jobs) as target:
        data = ResidentData(check_points(X, target) if euclidean else X, [estimator], target)
        size = int(min(data.n_samples, max_samples))
        k_values = _check_ks(ks, data.n_samples, size)
        rows, sample = np.arange(size), data.X
        if size < data.n_samples:
            rows = np.sort(np.random.default_rng(seed).choice(data.n_samples, size, replace=False))
            sample = data.take(rows, estimator)
        if euclidean:
            points, sample = target.put(data.X), target.put(sample)
            if not bool((sample.max(axis=0) > sample.min(axis=0)).any()):
                subject = "X" if size == data.n_samples else "the sample; raise sample_size"
                raise ValueError(f"At least two distinct rows are required in {subject}.")
        bic = MixtureScore(sample) if "bic" in names else None
        scores, labelings = {name: np.full(len(k_values), np.nan) for name in CRITERIA}, {}
        fits = _fit_partitions(estimator, data.X, k_values)
        steps = track_progress(fits, "k", verbose, {"total": len(k_values)})
        for index, (fitted, inertia) in enumerate(steps):
            labels, k_scores = to_host(fitted), {"elbow": inertia}
            labelings[int(k_values[index])] = to_output_array(fitted if is_on_gpu(X) else labels, X)
            if euclidean:
                k_scores = _compute_scatter_scores(points, labels, "davies_bouldin" in names)
            if "silhouette" in names and np.ptp(part := labels[rows]):
                k_scores["silhouette"] = silhouette_score(sample, part, metric=metric, **parameters)
            if bic is not None:
                k_scores["bic"] = bic(labels[rows])
            for name, value in k_scores.items():
                scores[name][index] = value
            if k_scores["elbow"] == 0:  # Each cluster has one distinct row, so k cannot be larger.
                break
        errors = None
        if "gap" in names:
            # The sample is refitted, so that it is clustered exactly as the references are.
            datasets: Iterable[Array]
            datasets = itertools.chain([sample], generate_references(sample, n_references, seed))
            datasets = track_progress(datasets, "Gap", verbose, {"total": 1 + n_references})
            model = clone_with_seed(gap_estimator, seed)
            inertias = np.array([_compute_inertias(model, values, k_values) for values in datasets])
            scores["gap"], errors = compute_gap_statistic(inertias[0], inertias[1:])
    if np.isnan(scores["elbow"]).all() and criteria is None:
        names.remove("elbow")
    requested_scores = {name: scores[name] for name in names}
    return KChoice(k_values, requested_scores, errors, labelings, data.n_samples, size)
