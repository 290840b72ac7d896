"""The base class of estimators that search their training rows to process new rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, Csr, Device
from gpuclust._base import Estimator
from gpuclust._base.ownership import take_ownership
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.input_validation import (
    check_finite_distances,
    get_fitted_metric,
    prepare_query_points,
    set_metric_tags,
)
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust._search.index import Index, restore_index


class NeighborGraphEstimator(Estimator):
    """A model of a neighbor graph, with the training rows in `_raw_data`."""

    _cost = Cost.GRAPH
    metric: str | Callable[..., float]
    verbose: int

    def _store_training_rows(
        self, points: Array | Csr, X: Any, metric_spec: MetricSpec
    ) -> MetricDataset:
        """Store what queries need of the validated rows of `X`, and return their dataset."""
        if metric_spec.metric is not None:
            self._raw_data = take_ownership(points, X)
            self._derived["index"] = index = Index(self._raw_data, metric_spec)
            return index.dataset
        # New rows come with precomputed distances, so only the shape is stored.
        data, indptr = np.empty(0, points.dtype), np.zeros(points.shape[0] + 1, np.int64)
        self._raw_data = Csr(data, np.empty(0, np.int32), indptr, points.shape)
        return make_dataset(points, metric_spec)

    def _get_index(self, device: Device, k: int) -> Index:
        """Return the index of the training rows, which is rebuilt after unpickling."""
        if "index" not in self._derived:
            self._derived["index"] = restore_index(
                self._raw_data, get_fitted_metric(self), device, k
            )
        return self._derived["index"]

    def _search_training_rows(self, X: Any, device: Device, k: int) -> tuple[Array, Array]:
        """Return the finite distances and indices of each new row's `k` nearest training rows."""
        search, queries = self._get_index(device, k).prepare_search(
            prepare_query_points(self, X, device)
        )
        distances, indices = search.find_nearest(queries, k, self.verbose)
        check_finite_distances(distances, queries.metric_spec)
        return distances, indices

    def __sklearn_tags__(self) -> Any:
        return set_metric_tags(super().__sklearn_tags__(), self.metric)
