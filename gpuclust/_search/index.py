"""The exact search index, for rows in memory or in blocks."""

from typing import Any

from gpuclust._arrays import Array, Csr, Device
from gpuclust._base import restore_points
from gpuclust._base.streaming import check_points_or_stream
from gpuclust._distances.core.blockwise_dataset import BlockwiseDataset, get_search_footprint
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._search.exact.dispatch import InMemoryIndex

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


class Index(InMemoryIndex):
    """Validates the queries' shape, and also accepts stored rows that are `Blocks`."""

    def prepare_search(self, points: Array | Csr | None) -> tuple[Any, Any]:
        dataset, adapter = self.dataset, self.dataset.metric_spec.adapter
        n_features = dataset.n_features if points is None else points.shape[1]
        if n_features != dataset.n_features and (adapter is None or adapter.is_fixed_length):
            raise ValueError(
                f"X has {n_features} features; the stored rows have {dataset.n_features}."
            )
        if not isinstance(dataset, BlockwiseDataset):
            return super().prepare_search(points)
        from gpuclust._search.sharded.exact import ShardedSearch

        dataset.points.verify_checksums()
        search = ShardedSearch(dataset)
        return search, dataset if points is None else search.wrap_queries(points)


def restore_index(stored: Any, spec: MetricSpec, device: Device, k: int) -> Index:
    """Rebuild the index of a fitted model's rows, for example after unpickling."""
    footprint = get_search_footprint(spec, k)
    if footprint is None or isinstance(stored, Csr):
        return Index(restore_points(stored, device), spec)
    return Index(check_points_or_stream(stored, device, footprint), spec)
