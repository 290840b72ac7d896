"""Scores of how well `X_embedded` preserves the structure of `X`.

`metric` and `metric_params` apply to `X`, as in `pairwise_distances`. Embeddings are Euclidean.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict, Unpack

import numpy as np
import scipy.stats

from gpuclust._arrays import Array, Cost, get_device, resolve_device, to_host, use_device
from gpuclust._base import check_choice, check_flag, check_integer, draw_seed
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.pairwise.base import get_block_size
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.exact.dispatch import build_exact_search
from gpuclust._solvers.kmeans.lloyd import compute_group_means
from gpuclust.metrics._input import encode_labels, read_dataset
from gpuclust.metrics._pairwise import MetricName
from gpuclust.metrics._tendency import compute_distance_ranges, compute_sample_distances
from gpuclust_kernels.distances.pairwise import rank_columns

_CORRELATIONS = {"spearman": scipy.stats.spearmanr, "kendall": scipy.stats.kendalltau}


class Options(TypedDict, total=False):
    """The keyword arguments of every embedding score."""

    metric: MetricName
    metric_params: Mapping[str, Any] | None
    n_jobs: int | None
    device: str | None


@contextlib.contextmanager
def _open_datasets(
    X: Any, X_embedded: Any, options: Options
) -> Iterator[tuple[MetricDataset, MetricDataset]]:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(f"Unexpected keyword arguments: {unknown}")
    metric = options.get("metric", "euclidean")
    name = options.get("device")
    device = resolve_device(name, X, Cost.PAIRWISE, other=X_embedded, metric=metric)
    with use_device(device, options.get("n_jobs")):
        high = read_dataset(X, metric, options.get("metric_params"), device)
        low = read_dataset(X_embedded, "euclidean", None, device, "X_embedded")
        if high.n_rows != low.n_rows:
            raise ValueError(f"X has {high.n_rows} rows, but X_embedded has {low.n_rows}.")
        yield high, low


def _find_neighbors(dataset: MetricDataset, k: int) -> Array:
    return build_exact_search(dataset, dataset.n_rows).find_nearest(None, k)[1]


def _count_shared_neighbors(X: Any, X_embedded: Any, k: int, options: Options) -> np.ndarray:
    """Return the number of each row's `k` nearest neighbors that both datasets share."""
    check_integer("n_neighbors", k, 1)
    with _open_datasets(X, X_embedded, options) as (high, low):
        if k >= high.n_rows:
            raise ValueError(f"n_neighbors = {k} must be below n_samples = {high.n_rows}.")
        indices = high.xp.concatenate([_find_neighbors(high, k), _find_neighbors(low, k)], axis=1)
        indices.sort(axis=1)
        return to_host((indices[:, 1:] == indices[:, :-1]).sum(axis=1))  # type: ignore[no-any-return]


def neighbor_recall(
    X: Any, X_embedded: Any, *, n_neighbors: int = 15, **options: Unpack[Options]
) -> float:
    """Return the mean fraction of a row's nearest neighbors that the embedding preserves."""
    return float(_count_shared_neighbors(X, X_embedded, n_neighbors, options).mean() / n_neighbors)


def neighbor_overlap(
    X: Any, X_embedded: Any, *, n_neighbors: int = 15, **options: Unpack[Options]
) -> float:
    """Return the mean Jaccard index of a row's nearest neighbors in `X` and in `X_embedded`."""
    shared = _count_shared_neighbors(X, X_embedded, n_neighbors, options)
    return float((shared / (2 * n_neighbors - shared)).mean())


def trustworthiness(
    X: Any, X_embedded: Any, *, n_neighbors: int = 5, **options: Unpack[Options]
) -> float:
    """Return 1 minus a penalty for neighbors in the embedding that are distant in `X`.

    It is exact and needs linear memory. Equal distances rank by index.

    Examples
    --------
    >>> from gpuclust.metrics import trustworthiness
    >>> trustworthiness([[0, 0], [1, 0], [3, 0], [7, 0]], [[0], [1], [3], [7]], n_neighbors=1)
    1.0
    """
    k = check_integer("n_neighbors", n_neighbors, 1)
    with _open_datasets(X, X_embedded, options) as (high, low):
        xp, n_rows = high.xp, high.n_rows
        if k >= n_rows / 2:
            raise ValueError(f"n_neighbors ({k}) should be less than n_samples / 2 ({n_rows / 2})")
        neighbors, ranks = _find_neighbors(low, k), xp.empty((n_rows, k), np.int64)
        for span, block in make_distance_matrix(high, high).iter_blocks():
            check_finite_distances(block, high.metric_spec)
            n_items, cost = len(block) * k, n_rows / 8
            rank_columns(n_items, span.start, block, neighbors[span], ranks[span], cost=cost)
        penalty = int(xp.maximum(ranks + 1 - k, 0).sum())
    return 1 - 2 * penalty / (n_rows * k * (2 * n_rows - 3 * k - 1))


def _correlate_ranks(first: np.ndarray, second: np.ndarray, method: str) -> float:
    """Return a rank correlation, and 0 if one side is constant."""
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(_CORRELATIONS[method](first, second).statistic) if varied else 0.0


def distance_rank_correlation(
    X: Any,
    X_embedded: Any,
    *,
    method: str = "spearman",
    sample_size: int | None = 1500,
    random_state: Any = 0,
    **options: Unpack[Options],
) -> float:
    """Return the "spearman" or "kendall" correlation of distances in `X` and in `X_embedded`.

    It takes all pairs among `sample_size` rows (None: all rows), and ranks them on the host.
    """
    check_choice("method", method, _CORRELATIONS)
    size = None if sample_size is None else check_integer("sample_size", sample_size, 3)
    random = np.random.default_rng(draw_seed(random_state))
    with _open_datasets(X, X_embedded, options) as datasets:
        if (n_rows := datasets[0].n_rows) < 3:
            raise ValueError(f"At least 3 rows are required; got {n_rows}.")
        rows = np.sort(random.permutation(n_rows)[:size])
        high, low = (compute_sample_distances(dataset, rows, np.float64) for dataset in datasets)
    return _correlate_ranks(high, low, method)


def _compute_group_distances(
    dataset: MetricDataset, codes: np.ndarray, n_labels: int
) -> np.ndarray:
    """Return the mean distance from each group's points to each group's."""
    xp, labels, sizes = dataset.xp, get_device(dataset.points).put(codes), np.bincount(codes)
    totals = np.zeros((n_labels, n_labels))
    for span, sums in make_distance_matrix(dataset, dataset).iter_label_sums(labels, n_labels):
        check_finite_distances(sums, dataset.metric_spec)
        means = to_host(compute_group_means(sums, labels[span], xp.zeros(totals.shape)))
        totals += means * np.bincount(codes[span], minlength=n_labels)[:, None]
    return totals / sizes / sizes[:, None]  # type: ignore[no-any-return]


def group_rank_correlation(
    X: Any, X_embedded: Any, labels: Any, *, method: str = "spearman", **options: Unpack[Options]
) -> float:
    """Return how well the embedding preserves the order of each group's neighboring groups.

    Each group ranks the others by the mean distance between their points and its own. The result
    is the mean "spearman" or "kendall" correlation of its two rankings.
    """
    check_choice("method", method, _CORRELATIONS)
    with _open_datasets(X, X_embedded, options) as datasets:
        codes, n_labels = encode_labels(labels, "labels", datasets[0].n_rows)
        if n_labels < 3:
            raise ValueError(f"At least 3 groups are required; got {n_labels}.")
        others = ~np.eye(n_labels, dtype=bool)
        high, low = (
            _compute_group_distances(dataset, codes, n_labels)[others].reshape(n_labels, -1)
            for dataset in datasets
        )
    return float(np.mean([_correlate_ranks(a, b, method) for a, b in zip(high, low, strict=True)]))


def distance_ratio_inflation(X: Any, X_embedded: Any, **options: Unpack[Options]) -> float:
    """Return the ratio of largest to smallest positive distance in `X_embedded` over `X`'s."""
    with _open_datasets(X, X_embedded, options) as datasets:
        high, low = (far.max() / near.min() for near, far in map(compute_distance_ranges, datasets))
    return float(low / high)


def stress(X: Any, X_embedded: Any, *, rescale: bool = True, **options: Unpack[Options]) -> float:
    """Return sqrt(sum((d - e)**2) / sum(d**2)) for distances `d` in `X` and `e` in `X_embedded`.

    With `rescale`, `e` is first multiplied by the least-squares scale, so its units do not matter.
    """
    check_flag("rescale", rescale)
    with _open_datasets(X, X_embedded, options) as (high, low):
        size, parts = get_block_size(low.points, 4 * low.n_rows), []
        original, embedded = (
            make_distance_matrix(x, x, np.float64).iter_blocks(size) for x in (high, low)
        )
        for (_, d), (_, e) in zip(original, embedded, strict=True):
            check_finite_distances(d, high.metric_spec)
            # Residuals for this block's best scale: expanding the square would cause cancellation.
            ee = (e * e).sum()
            scale = (d * e).sum() / high.xp.where(ee > 0, ee, 1)
            parts.append(high.xp.stack([((d - scale * e) ** 2).sum(), scale, ee, (d * d).sum()]))
        residuals, scales, ee, dd = to_host(high.xp.stack(parts)).T
    if not dd.any():
        raise ValueError("At least two distinct rows are required.")
    best = np.average(scales, weights=ee) if rescale and ee.any() else 1
    return float(np.sqrt((residuals + ee * (scales - best) ** 2).sum() / dd.sum()))
