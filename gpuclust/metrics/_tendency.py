"""Scores of clustering tendency: whether data has any cluster structure."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuclust._arrays import Cost, get_device, resolve_device, to_host, use_device
from gpuclust._base import check_integer, check_points, check_real, draw_seed
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.index import Index
from gpuclust.metrics._input import read_dataset
from gpuclust.metrics._pairwise import MetricName

_MAX_SAMPLE_SIZE = 2000


def compute_sample_distances(
    dataset: MetricDataset, rows: np.ndarray, dtype: Any = None
) -> np.ndarray:
    """Return the distances between `rows` on the host, in the order of SciPy's `pdist`."""
    subset = dataset.take_subset(get_device(dataset.points).put(rows))
    matrix = make_distance_matrix(subset, subset, dtype).compute_full("Lower sample_size.")
    check_finite_distances(matrix, dataset.metric_spec)
    return to_host(matrix)[~np.tri(len(rows), dtype=bool)]  # type: ignore[no-any-return]


def compute_distance_ranges(dataset: MetricDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's smallest positive distance (inf if it has none) and its largest."""
    xp = dataset.xp
    nearest, farthest = xp.empty((2, dataset.n_rows))
    for span, block in make_distance_matrix(dataset, dataset).iter_blocks():
        farthest[span] = block.max(axis=1)
        nearest[span] = xp.where(block > 0, block, np.inf).min(axis=1)
    check_finite_distances(farthest, dataset.metric_spec)
    if not float(farthest.max()) > 0:
        raise ValueError("At least two distinct rows are required.")
    return to_host(nearest), to_host(farthest)


def distance_contrast(
    X: Any,
    *,
    metric: MetricName = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> float:
    """Return the median over rows of (farthest - nearest) / nearest, excluding duplicates.

    It approaches 0 as distances concentrate, and nearest neighbors are then not meaningful.
    """
    with use_device(resolve_device(device, X, Cost.PAIRWISE, metric=metric), n_jobs) as target:
        nearest, farthest = compute_distance_ranges(read_dataset(X, metric, metric_params, target))
    return float(np.median(farthest / nearest - 1))


def hopkins_statistic(
    X: Any,
    *,
    sample_size: int | None = None,
    power: float | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> float:
    """Return Hopkins' statistic: about 0.5 for uniform data, and near 1 for clustered data.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
    sample_size : int, optional
        The number of rows, and of uniform points in their bounding box, whose distance to the
        nearest row is computed. By default a tenth of the rows, and at most 2,000.
    power : float, optional
        The power of those distances. By default the number of columns that vary, with which
        uniform data gives a Beta(sample_size, sample_size) variable. 1 gives the plain ratio.
    random_state, n_jobs, device
        As for `knn_graph`.
    """
    random = np.random.default_rng(draw_seed(random_state))
    power = None if power is None else check_real("power", power, above=True)
    with use_device(resolve_device(device, X, Cost.PAIRWISE), n_jobs) as target:
        points = check_points(X, target, sparse=False, min_rows=2)
        n_rows, n_features = points.shape
        size = min(-(-n_rows // 10), _MAX_SAMPLE_SIZE) if sample_size is None else sample_size
        if check_integer("sample_size", size, 1) > n_rows:
            raise ValueError(f"sample_size = {size} exceeds n_samples = {n_rows}.")
        low, high = (to_host(end).astype(float) for end in (points.min(axis=0), points.max(axis=0)))
        if not (varying := int((high > low).sum())):
            raise ValueError("At least two distinct rows are required.")
        probes = target.put(random.uniform(low, high, (size, n_features)))
        rows = points[target.put(random.choice(n_rows, size, replace=False))]
        index, distances = Index(points, resolve_metric("euclidean")), []
        for query_rows, k in ((probes, 1), (rows.astype(np.float64), 2)):
            search, queries = index.prepare_search(query_rows)
            distances.append(to_host(search.find_nearest(queries, k)[0])[:, -1])
    # Scaled first, so that a high power cannot overflow.
    scaled = np.array(distances) / np.max(distances)
    uniform_sum, sample_sum = (scaled ** (power or varying)).sum(axis=1)
    return float(uniform_sum / (uniform_sum + sample_sum))
