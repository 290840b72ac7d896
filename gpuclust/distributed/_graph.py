"""The k-nearest-neighbor graph of a Dask array."""

import operator
from typing import Any

import dask.array
import numpy as np

from gpuclust._arrays import use_device
from gpuclust._base import draw_seed
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset, get_search_footprint
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.knn_graph import (
    build_sharded_graph,
    check_graph_arguments,
    check_neighbor_count,
)
from gpuclust._search.sharded.exact import ShardResults
from gpuclust.distributed._blocks import DaskBlocks


def check_blockwise_metric(metric_spec: MetricSpec) -> None:
    """Raise `NotImplementedError` for a metric that converts or is fitted to all rows."""
    if get_search_footprint(metric_spec, 1) is None:
        raise NotImplementedError(
            f"metric={metric_spec.name!r} with these parameters is not available on Dask. "
            "Euclidean, cosine, correlation, Manhattan, Chebyshev and Minkowski distances are."
        )


def _slice_shard(shard: tuple[Any, Any], local_slice: slice, rows: Any) -> tuple[Any, Any, Any]:
    return rows, shard[0][local_slice], shard[1][local_slice]


def _merge_slices(*slices: tuple[Any, Any, Any]) -> tuple[Any, Any]:
    rows, distances, indices = map(np.concatenate, zip(*slices, strict=True))
    order = np.argsort(rows, kind="stable")
    return distances[order], indices[order].astype(np.int64)


def _collect_neighbors(span: slice, shards: ShardResults) -> Any:
    """Return a handle to the neighbors of the rows in `span`, merged from their shards."""
    slices = []
    for shard, rows in zip(shards.handles, shards.groups, strict=True):
        local_slice = slice(*np.searchsorted(rows, [span.start, span.stop]))
        if local_slice.stop > local_slice.start:
            slices.append(shards.blocks.submit(_slice_shard, shard, local_slice, rows[local_slice]))
    return shards.blocks.submit(_merge_slices, *slices)


def knn_graph(
    X: Any,
    n_neighbors: int,
    *,
    metric: str = "euclidean",
    metric_params: dict[str, Any] | None = None,
    method: str = "auto",
    target_recall: float = 0.9,
    random_state: Any = None,
    device: str | None = None,
    verbose: bool = False,
) -> tuple[Any, Any]:
    """Compute `gpuclust.knn_graph` across the workers.

    Returns
    -------
    distances, indices : Dask arrays of shape (n_samples, n_neighbors)
        The results stay on the workers, as NumPy blocks.
    """
    k, target = check_graph_arguments(n_neighbors, method, target_recall)
    metric_spec, seed = resolve_metric(metric, metric_params), draw_seed(random_state)
    check_blockwise_metric(metric_spec)
    blocks = DaskBlocks(X, device)
    check_neighbor_count(k, len(blocks))
    dataset = BlockwiseDataset(blocks, metric_spec)
    with use_device(blocks.device):
        shards, _ = build_sharded_graph(dataset, k, method, target, seed, verbose)
    neighbors = [_collect_neighbors(span, shards) for span in blocks.get_row_slices()]

    def build_array(index: int, dtype: Any) -> Any:
        parts = [
            dask.array.from_delayed(blocks.submit(operator.getitem, part, index), (size, k), dtype)
            for part, size in zip(neighbors, np.diff(blocks.offsets).tolist(), strict=True)
        ]
        return dask.array.concatenate(parts).rechunk((blocks.array.chunks[0], k))

    return build_array(0, blocks.dtype), build_array(1, np.int64)
