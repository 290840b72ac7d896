"""Derives the embedding, the cluster layers and the duplicate groups from one neighbor graph."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_namespace, to_host
from gpuclust._base.progress import track_progress
from gpuclust._base.streaming import check_points_or_stream
from gpuclust._distances.core.blockwise_dataset import get_search_footprint
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import check_squared_range, prepare_points
from gpuclust._graphs.adjacency import vote_labels
from gpuclust._graphs.coarsening import compact_labels, contract_graph, sum_by_label
from gpuclust._graphs.duplicate_groups import find_roots_in_graph, label_duplicate_groups
from gpuclust._graphs.fuzzy import build_fuzzy_graph, find_neighbors, get_vertex_order
from gpuclust._graphs.leiden import LeidenGraph, sort_labels_by_size
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.manifold import UMAP
from gpuclust.manifold._umap.optimizer import compute_layout
from gpuclust.manifold._umap.parameters import make_schedule

LAYER_COUNT = 4
_COARSEST_RESOLUTION, _MIN_FINEST_RESOLUTION = 0.25, 4.0
# The finest resolution is 1 at this row count, and grows with its square root.
_UNIT_RESOLUTION_ROWS = 1000
_LEIDEN_ITERATIONS = 2
# At resolution 1, clusters below this fraction of the vertices are merged into a neighbor.
_MIN_CLUSTER_FRACTION = 1 / 2000


class Analysis(NamedTuple):
    """Host arrays for all rows. `clusters` has one row for each layer."""

    embedding: np.ndarray
    clusters: np.ndarray
    resolutions: list[float]
    duplicate_groups: np.ndarray


def choose_resolutions(row_count: int) -> list[float]:
    """Return Leiden resolutions in geometric progression, from coarse to fine."""
    finest = max(_MIN_FINEST_RESOLUTION, (row_count / _UNIT_RESOLUTION_ROWS) ** 0.5)
    return [round(r, 2) for r in np.geomspace(_COARSEST_RESOLUTION, finest, LAYER_COUNT).tolist()]


def _prepare_dataset(
    vectors: np.ndarray, spec: MetricSpec, device: Device, n_neighbors: int
) -> MetricDataset:
    if footprint := get_search_footprint(spec, n_neighbors):
        points = check_squared_range(check_points_or_stream(vectors, device, footprint), spec)
    else:
        spec, (points,) = prepare_points(spec, device, X=vectors)
    dataset: MetricDataset = make_dataset(points, spec)
    return dataset


def merge_small_clusters(graph: Csr, labels: Array, min_size: float) -> Array:
    """Merge each cluster below `min_size` into its main neighbor, unless both are below it.

    Modularity separates small, tight groups from large clusters even at a low resolution, so a
    coarse layer could otherwise have more clusters than a finer one.
    """
    xp, cluster_count = get_namespace(labels), int(labels.max()) + 1
    is_small = sum_by_label(xp.ones(len(labels), np.int64), labels, cluster_count) < min_size
    clusters = xp.arange(cluster_count, dtype=np.int32)
    neighbors = vote_labels(contract_graph(graph, labels, cluster_count), clusters)
    is_merged = is_small & (neighbors >= 0) & ~is_small[neighbors]
    return compact_labels(xp.where(is_merged, neighbors, clusters)[labels], cluster_count)[0]


def analyze_vectors(
    vectors: np.ndarray,
    inverse: Array,
    spec: MetricSpec,
    duplicate_threshold: float,
    seed: int,
    device: Device,
    verbose: bool,
) -> Analysis:
    """Analyze the rows `vectors[inverse]`, where `vectors` are distinct.

    The graph has one vertex for all copies of a row. Otherwise they would fill each other's
    neighbor lists, and become a separate component.
    """
    model, resolutions = UMAP(verbose=verbose), choose_resolutions(len(vectors))
    dataset = _prepare_dataset(vectors, spec, device, model.n_neighbors)
    knn = find_neighbors(dataset, model.n_neighbors, "auto", model.target_recall, seed, verbose)
    graph, order = build_fuzzy_graph(dataset, knn), get_vertex_order(knn)
    inverse = device.put(inverse)
    groups = label_duplicate_groups(find_roots_in_graph(knn, duplicate_threshold)[inverse])
    del knn

    schedule = make_schedule(model, len(vectors), seed)
    embedding = compute_layout(model, dataset, graph, order, None, schedule)[-1][inverse]

    leiden_graph, layers = LeidenGraph(graph, "modularity"), []
    for resolution in track_progress(resolutions, "Clusters", verbose):
        labels = leiden_graph.find_communities(resolution, _LEIDEN_ITERATIONS, seed)
        min_size = _MIN_CLUSTER_FRACTION * len(vectors) / resolution
        labels = merge_small_clusters(graph, labels, min_size)
        layers.append(to_host(sort_labels_by_size(labels[inverse])))
    return Analysis(
        to_host(embedding), np.stack(layers), resolutions, to_host(groups).astype(np.int32)
    )
