"""The hdbscan package's formulas for new rows and soft membership, on a gpuclust fit.

`gpuclust.cluster.HDBSCAN` has different formulas. Distances are computed on the device, and the
rest on the host. A lambda is the inverse of a distance.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from gpuclust._arrays import Device, to_host
from gpuclust._base.containers import read_host_array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import prepare_query_points
from gpuclust.accel._adapters import UnsupportedError
from gpuclust.cluster._density.hdbscan.condensed_tree import (
    CondensedTree,
    divide_lambdas,
    to_lambda,
)
from gpuclust.cluster._density.hdbscan.prediction import (
    allocate_memberships,
    compute_split_lambdas,
    find_exemplars,
    iter_distances,
)

#: The package's replacement for, or addition to, a divisor that may be zero.
_EPSILON = 1e-8
#: A relative difference between lambdas that exceeds their rounding error.
LAMBDA_MARGIN = 1e-12
#: Replaces the infinite lambda of duplicate rows in divisions and subtractions.
_MAX_LAMBDA = 1e150


def _get_hierarchy(backend: Any, *, allow_root: bool = False) -> CondensedTree:
    hierarchy = CondensedTree(*backend._condensed_tree)
    if not len(hierarchy.selected) or not (allow_root or hierarchy.selected[0]):
        raise UnsupportedError("the model has no clusters below its root")
    return hierarchy


def get_root_rule(hierarchy: CondensedTree) -> tuple[np.ndarray, float] | None:
    """Return core distances and a birth lambda if the root is the selected cluster, else None.

    With them, the package's formula gives label 0 to rows that persist to the root's entry lambda.
    """
    if not len(hierarchy.selected) or hierarchy.selected[0]:
        return None
    birth = float(hierarchy.min_lambdas[0]) * (1 - 2 * LAMBDA_MARGIN)
    return to_lambda(hierarchy.point_lambdas) * (1 + LAMBDA_MARGIN), birth


def _find_nearest(
    backend: Any, X: Any, device: Device
) -> tuple[MetricDataset, np.ndarray, np.ndarray, np.ndarray]:
    """Return the queries, their nearest training rows by mutual reachability, and the lambdas.

    The last result is the index of a training row at distance zero, or -1.
    """
    index, k = backend._get_index(device), backend._scale[0] - 1
    X = read_host_array(X, "points_to_predict")
    search, queries = index.prepare_search(prepare_query_points(backend, X, device))
    if 2 * k > search.n_rows:
        raise UnsupportedError("the model has fewer than 2 * min_samples rows")
    distances, indices = map(to_host, search.find_nearest(queries, 2 * k))
    # Here, unlike in its fit, the package counts a training row among its `min_samples`.
    cores = backend._derived.setdefault("prediction core distances", np.full(search.n_rows, np.nan))
    if (rule := get_root_rule(CondensedTree(*backend._condensed_tree))) is not None:
        cores = rule[0]
    elif len(unknown := np.unique(indices[np.isnan(cores[indices])])):
        search, dataset = index.prepare_search(None)
        subset = dataset.take_subset(device.put(unknown))
        cores[unknown] = to_host(search.find_nearest(subset, k)[0][:, -1])
    reachability = np.maximum(np.maximum(distances, distances[:, k, None]), cores[indices])
    best = np.arange(len(reachability)), reachability.argmin(axis=1)
    matches = np.where(distances[:, 0] == 0, indices[:, 0], -1)
    return queries, indices[best], to_lambda(reachability[best]), matches


def approximate_predict(
    backend: Any, points_to_predict: Any, return_connecting_points: bool = False
) -> tuple[np.ndarray, ...]:
    """Return labels and probabilities, and optionally the training rows that new rows join."""
    hierarchy = _get_hierarchy(backend, allow_root=True)
    with backend._enter_inference() as device:
        _, nearest_rows, lambdas, matches = _find_nearest(backend, points_to_predict, device)
    sources = np.where(matches < 0, nearest_rows, matches)
    labels = hierarchy.assign_labels(
        hierarchy.point_clusters[sources], hierarchy.point_lambdas[sources]
    )[0]
    labels = labels.astype(np.int32)
    clusters, rule = hierarchy.selected[labels], get_root_rule(hierarchy)
    births = hierarchy.births[clusters] if rule is None else rule[1]
    labels[
        (matches < 0) & (lambdas < hierarchy.point_lambdas[nearest_rows]) & (lambdas <= births)
    ] = -1
    result = labels, divide_lambdas(lambdas, hierarchy.deaths[clusters]) * (labels >= 0)
    return (*result, nearest_rows.astype(np.int32)) if return_connecting_points else result


def _iterate_terms(
    queries: MetricDataset,
    stored: MetricDataset,
    parents: np.ndarray,
    lambdas: np.ndarray,
    hierarchy: CondensedTree,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield row slices, with inverse distances and merge lambdas by cluster, and maximum lambdas.

    The maximum is the death of the cluster with the highest merge lambda, or the row's if higher.
    """
    (rows, offsets), split_lambdas = find_exemplars(hierarchy), compute_split_lambdas(hierarchy)
    lambdas, deaths = (np.minimum(part, _MAX_LAMBDA) for part in (lambdas, hierarchy.deaths))
    for span, distances in iter_distances(queries, stored, rows):
        inverse = np.minimum(to_lambda(np.fmin.reduceat(distances, offsets, axis=1)), _MAX_LAMBDA)
        merges = split_lambdas[parents[span]]
        merges = np.where(merges == np.inf, lambdas[span, None], merges)
        maxima = np.maximum(deaths[hierarchy.selected[merges.argmax(axis=1)]], lambdas[span])
        yield span, inverse, merges, maxima


def membership_vector(backend: Any, points_to_predict: Any) -> np.ndarray:
    """Return each new row's membership probability in each cluster."""
    hierarchy = _get_hierarchy(backend)
    with backend._enter_inference() as device:
        queries, nearest, lambdas, _ = _find_nearest(backend, points_to_predict, device)
        parents, lambdas = (
            hierarchy.point_clusters[nearest],
            np.minimum(lambdas, hierarchy.point_lambdas[nearest]),
        )
        deaths = np.minimum(hierarchy.deaths[parents, None], _MAX_LAMBDA)
        membership, stored = (
            allocate_memberships(len(parents), hierarchy),
            backend._get_index(device).dataset,
        )
        terms = _iterate_terms(queries, stored, parents, lambdas, hierarchy)
        for span, inverse, merges, maxima in terms:
            diff = np.where(deaths[span] > merges, deaths[span] - merges, _EPSILON)
            weights = np.sqrt(inverse) * softmax(deaths[span] / diff, 1) ** 2
            scale = merges.max(axis=1) / (maxima + _EPSILON) / weights.sum(axis=1)
            membership[span] = weights * scale[:, None]
    return membership


def all_points_membership_vectors(backend: Any) -> np.ndarray:
    """Return each training row's membership probability in each cluster."""
    hierarchy = _get_hierarchy(backend)
    parents, lambdas = hierarchy.point_clusters, hierarchy.point_lambdas
    deaths = np.minimum(hierarchy.deaths[parents, None], _MAX_LAMBDA) + _EPSILON
    with backend._enter_inference() as device:
        membership, stored = (
            allocate_memberships(len(parents), hierarchy),
            backend._get_index(device).dataset,
        )
        terms = _iterate_terms(stored, stored, parents, lambdas, hierarchy)
        for span, inverse, merges, maxima in terms:
            weights = inverse * np.exp(np.exp(-deaths[span] * to_lambda(merges)))
            scale = merges.max(axis=1) / maxima / weights.sum(axis=1)
            membership[span] = weights * scale[:, None]
    return membership
