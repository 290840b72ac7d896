"""The stability of a clustering or embedding across resamples, seeds, parameters and algorithms."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from gpuclust._arrays import Array, get_device, to_host
from gpuclust._base import check_choice, check_integer, check_real, draw_seed, to_output_array
from gpuclust._base.progress import track_progress
from gpuclust.metrics import adjusted_rand_score, contingency_matrix, neighbor_overlap
from gpuclust.selection._refitting import (
    ResidentData,
    check_estimator,
    clone_with_seed,
    compute_fit_result,
    format_setting,
    has_random_state,
    use_estimator_device,
)
from gpuclust.selection._stability_report import Stability


class _Run(NamedTuple):
    kind: str
    name: str
    estimator: Any
    #: The seed of the resample, or None to use all rows.
    seed: int | None = None


def _plan_runs(
    estimator: Any, method: str, seeds: list[int], resampled: bool, parameters: Any, others: Any
) -> list[_Run]:
    reseeded = [clone_with_seed(estimator, seed, replace=True) for seed in seeds]
    runs = [_Run("resamples", "resamples", *pair) for pair in zip(reseeded, seeds, strict=True)]
    runs = runs if resampled else []
    if has_random_state(estimator):
        runs += [_Run("seeds", "seeds", clone(model)) for model in reseeded]
    for setting in ParameterGrid(parameters) if parameters else ():
        runs.append(
            _Run("parameters", format_setting(setting), clone(estimator).set_params(**setting))
        )
    if not isinstance(others, Mapping):
        listed = others if isinstance(others, list | tuple) else [others]
        others = {" ".join(repr(other).split()): other for other in listed}
    for name, other in others.items():
        check_estimator("Each of others", other, method)
        if name in ("resamples", "seeds"):
            raise ValueError(f"The name {name!r} in others is reserved; choose another.")
        runs.append(_Run("algorithms", str(name), clone_with_seed(other, seeds[0])))
    if not runs:
        raise ValueError("There is nothing to compare: pass resample, parameters or others.")
    return runs


def _draw_rows(n_samples: int, resample: str | None, size: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return rng.choice(
        n_samples, n_samples if resample == "bootstrap" else size, replace=resample == "bootstrap"
    )


def _relabel_noise(labels: np.ndarray) -> np.ndarray:
    """Give each noise row a unique label, so that noise does not count as a cluster."""
    return np.where(labels < 0, -1 - np.arange(len(labels)), labels)


def _match_clusters(reference: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return each cluster's highest Jaccard index with one of `labels`, and NaN if it is absent."""
    contingency = contingency_matrix(reference, labels, sparse=True).tocoo()
    (reference_ids, reference_sizes), (run_ids, run_sizes) = (
        np.unique(values, return_counts=True) for values in (reference, labels)
    )
    unions = reference_sizes[contingency.row] + run_sizes[contingency.col] - contingency.data
    best = np.zeros(len(reference_ids))
    np.maximum.at(
        best, contingency.row, contingency.data / unions * (run_ids[contingency.col] >= 0)
    )
    scores = np.full(len(clusters), np.nan)
    scores[np.searchsorted(clusters, reference_ids[reference_ids >= 0])] = best[reference_ids >= 0]
    return scores


def _select_rows(values: Array, rows: np.ndarray | None) -> Array:
    return values if rows is None else values[get_device(values).put(rows)]


def _count_clusters(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    clusters, sizes = np.unique(labels[labels >= 0], return_counts=True)
    if not len(clusters) or sizes[0] == len(labels):
        outcome = "puts every row in one cluster" if len(clusters) else "labels every row noise"
        raise ValueError(f"The estimator {outcome}, so there is no structure to test.")
    return clusters, sizes


def stability(
    estimator: Any,
    X: Any,
    *,
    resample: str | None = "subsample",
    fraction: float = 0.8,
    n_runs: int = 10,
    parameters: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]] | None = None,
    others: Mapping[str, Any] | Sequence[Any] = (),
    n_neighbors: int = 15,
    random_state: Any = None,
    verbose: bool = False,
    device: str | None = None,
    n_jobs: int | None = None,
) -> Stability:
    """Fit once to all rows, and measure how well other runs agree with that fit.

    Clusterings are compared on the host, by the adjusted Rand index and cluster by cluster. Rows
    with negative labels are noise, and each counts as a singleton. Embeddings are compared by the
    mean Jaccard index of each row's nearest neighbors.

    Parameters
    ----------
    estimator : estimator or pipeline
        A clusterer with `fit_predict`, or else an embedding with `fit_transform`. It is cloned.
    X : array, data frame or sparse matrix
        Any input that the estimator accepts. Numeric input is moved to the device once.
    resample : {"subsample", "bootstrap"} or None, default="subsample"
        Draw `fraction` of the rows without replacement, or `n_samples` rows with replacement. A
        run is compared with the reference on the distinct rows that it drew.
    fraction : float, default=0.8
        The fraction of the rows in a subsample.
    n_runs : int, default=10
        The number of resamples, each fitted with a new seed, and of reseeded fits on all rows.
    parameters : dict of str to list, or list of those, optional
        Other parameter values. Every combination is fitted to all rows, as in `ParameterGrid`.
    others : list or dict of estimators, optional
        Other algorithms, fitted to all rows. The keys of a dict name them in the result.
    n_neighbors : int, default=15
        The neighborhood size by which embeddings are compared.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the runs, and the reference if the estimator's `random_state` is None.
    verbose : bool, default=False
        Show a progress bar.
    device : str, optional
        As for `KMeans`. By default, the estimator's device.
    n_jobs : int, optional
        As for `KMeans`.

    Returns
    -------
    Stability
        The `scores` of each run, and `cluster_scores` for each cluster.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust.cluster import KMeans
    >>> from gpuclust.selection import stability
    >>> X, _ = make_blobs(200, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    >>> stability(KMeans(3), X, random_state=0).cluster_scores["resamples"]
    array([1., 1., 1.])
    """
    method = check_estimator("estimator", estimator, "fit_predict", "fit_transform")
    if resample is not None:
        check_choice("resample", resample, ("subsample", "bootstrap"))
    fraction = check_real("fraction", fraction, 0, 1, above=True)
    k, n_runs = check_integer("n_neighbors", n_neighbors, 1), check_integer("n_runs", n_runs, 1)
    rng = np.random.default_rng(draw_seed(random_state))
    first, *seeds = rng.integers(2**31 - 1, size=n_runs + 1).tolist()
    estimator, is_embedding = clone_with_seed(estimator, first), method == "fit_transform"
    runs = _plan_runs(estimator, method, seeds, resample is not None, parameters, others)
    scores, counts, matches = defaultdict(list), defaultdict(list), defaultdict(list)
    clusters = sizes = np.empty(0, np.int64)
    with use_estimator_device(estimator, X, device, n_jobs) as target:
        data = ResidentData(X, [estimator, *(run.estimator for run in runs)], target)
        size = round(fraction * data.n_samples) if resample == "subsample" else data.n_samples
        if data.n_samples and size < (min_size := k + 2 if is_embedding else 2):
            raise ValueError(
                f"A run would have {size} of {data.n_samples} rows, and needs at least {min_size}. "
                f"Raise fraction{' or lower n_neighbors' if is_embedding else ''}."
            )
        result = compute_fit_result(clone(estimator), data.X, method)
        reference = result if is_embedding else to_host(result)
        if not is_embedding:
            clusters, sizes = _count_clusters(reference)
        for run in track_progress(runs, "Stability", verbose):
            part, rows, first_indices = data.X, None, None
            if run.seed is not None:
                drawn = _draw_rows(data.n_samples, resample, size, run.seed)
                part, (rows, first_indices) = data.take(drawn, estimator), np.unique(drawn, True)
            # A clone is fitted, so that each fitted model is freed after its run.
            output = compute_fit_result(clone(run.estimator), part, method)
            expected = _select_rows(reference, rows)
            actual = _select_rows(output if is_embedding else to_host(output), first_indices)
            if is_embedding:
                scores[run.name].append(neighbor_overlap(expected, actual, n_neighbors=k))
                continue
            scores[run.name].append(adjusted_rand_score(*map(_relabel_noise, (expected, actual))))
            counts[run.name].append(len(np.unique(actual[actual >= 0])))
            matches[run.kind].append(_match_clusters(expected, actual, clusters))
        result = to_output_array(result, X)
    return Stability(
        result,
        "Neighbor overlap" if is_embedding else "ARI",
        {name: np.array(values) for name, values in scores.items()},
        {name: np.array(values) for name, values in counts.items()},
        clusters,
        sizes,
        {kind: np.ma.masked_invalid(runs).mean(0).filled(np.nan) for kind, runs in matches.items()},
    )
