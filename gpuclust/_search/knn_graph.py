"""Builds k-nearest-neighbor graphs: exact or approximate, in memory or block by block."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array
from gpuclust._base import check_choice, check_integer, check_real
from gpuclust._distances.core.blockwise_dataset import AnyDataset, BlockwiseDataset
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import check_finite_distances
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust._search.approximate.ivf_graph import build_ivf_graph
from gpuclust._search.approximate.sparse_graph import build_sparse_graph
from gpuclust._search.duplicates import has_many_duplicates, select_first_copies
from gpuclust._search.exact import dispatch
from gpuclust._search.exact.base import check_result_memory

METHODS = ("auto", "exact", "approximate")


class Graph(NamedTuple):
    """Each row's nearest other rows, with int32 indices. `order` keeps nearby rows together."""

    distances: Array
    indices: Array
    order: Array | None = None


def build_graph(
    dataset: AnyDataset,
    k: int,
    method: str,
    target_recall: float,
    seed: int,
    verbose: object = False,
) -> Graph:
    """Return the graph on the dataset's device, for `k < n_rows`. Its distances are finite."""
    graph = compute_graph(dataset, k, method, target_recall, seed, verbose)
    if isinstance(dataset, BlockwiseDataset):
        put = dataset.points.device.put
        order = None if graph.order is None else put(graph.order)
        return Graph(put(graph.distances), put(graph.indices), order)
    check_finite_distances(graph.distances, dataset.metric_spec)
    return graph


def _can_approximate(dataset: AnyDataset, method: str, target_recall: float) -> bool:
    is_large = dataset.n_rows >= dispatch.MIN_ROWS_FOR_IVF
    is_allowed = method == "approximate" or (method == "auto" and is_large)
    return is_allowed and target_recall < 1 and dataset.metric is not None


def build_sharded_graph(
    dataset: BlockwiseDataset, k: int, method: str, target_recall: float, seed: int, verbose: object
) -> tuple[Any, Array | None]:
    """Return the graph as `ShardResults` and, if it is approximate, each row's IVF list."""
    # Imported lazily to keep the in-memory case's import time low.
    from gpuclust._search.sharded.approximate import build_approximate_shards
    from gpuclust._search.sharded.exact import build_exact_shards

    result, is_wide = None, dataset.n_features > dispatch.MAX_FEATURES_FOR_BVH
    if _can_approximate(dataset, method, target_recall) and not dataset.sparse and is_wide:
        result = build_approximate_shards(dataset, k, target_recall, seed, verbose)
    return result or (build_exact_shards(dataset, None, k, verbose), None)


def compute_graph(
    dataset: AnyDataset, k: int, method: str, target_recall: float, seed: int, verbose: object
) -> Graph:
    """Return the graph, whose distances may be infinite. That of blocks stays on the host."""
    if isinstance(dataset, BlockwiseDataset):
        shards, list_indices = build_sharded_graph(dataset, k, method, target_recall, seed, verbose)
        distances, indices = shards.gather_results()
        order = None if list_indices is None else group_by_label(np, list_indices, 0)[0]
        return Graph(distances, indices, order)
    check_result_memory(dataset, k)
    if not (dispatch.should_use_prefilter(dataset) and has_many_duplicates(dataset)):
        return Graph(*_search_graph(dataset, k, method, target_recall, seed, verbose))
    xp, (retained, representatives) = dataset.xp, select_first_copies(dataset, k)
    subset = dataset.take_subset(retained)
    distances, indices, order = _search_graph(subset, k, method, target_recall, seed, verbose)
    ranks = xp.empty(len(retained), np.int32)
    ranks[order] = xp.arange(len(retained), dtype=np.int32)
    order = group_by_label(xp, ranks[representatives], 0)[0]
    return Graph(distances[representatives], retained[indices][representatives], order)


def _search_graph(
    dataset: MetricDataset, k: int, method: str, target_recall: float, seed: int, verbose: object
) -> tuple[Array, Array, Array]:
    allow_approximate, graph = _can_approximate(dataset, method, target_recall), None
    if allow_approximate and dispatch.should_use_prefilter(dataset):
        graph = build_ivf_graph(dataset, k, target_recall, seed, verbose)
    if graph is not None:
        return graph
    search = dispatch.build_exact_search(dataset, dataset.n_rows)
    if allow_approximate and dataset.sparse:
        graph = build_sparse_graph(search, k, target_recall, seed, method == "approximate", verbose)
    return graph or (*search.find_nearest(None, k, verbose), search.order_queries(dataset))


def check_graph_arguments(n_neighbors: Any, method: Any, target_recall: Any) -> tuple[int, float]:
    """Validate the arguments of `knn_graph`, and return `n_neighbors` and `target_recall`."""
    k = check_integer("n_neighbors", n_neighbors, 1)
    check_choice("method", method, METHODS)
    return k, check_real("target_recall", target_recall, 0, 1, above=True)


def check_neighbor_count(k: int, n_rows: int) -> None:
    """Raise a `ValueError` unless every row has at least `k` other rows."""
    if k >= n_rows:
        raise ValueError(
            f"n_neighbors = {k} must be below n_samples = {n_rows}: a row is not its own neighbor."
        )
