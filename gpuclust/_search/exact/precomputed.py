"""Search in a precomputed distance matrix."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._search.exact.base import Radii, Search
from gpuclust_kernels.distances import inverted_index
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX


def check_distances(matrix: Array | Csr, square: bool) -> None:
    """Raise a `ValueError` for negative distances or, if `square`, for a non-square matrix."""
    if square and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Precomputed matrix must be square. Got shape {tuple(matrix.shape)}.")
    values = matrix.data if isinstance(matrix, Csr) else matrix
    if values.size and float(values.min()) < 0:
        raise ValueError("Negative values in data passed as a precomputed distance matrix.")


class PrecomputedSearch(Search):
    """The dataset is the queries' matrix. If it is sparse, only stored entries are candidates."""

    def __init__(self, dataset: MetricDataset) -> None:
        super().__init__(dataset)
        self.n_rows, self.query_cost = dataset.n_features, 10 * dataset.cost

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        if queries.sparse:
            inverted_index.make_stored_kernel(handler)(len(rows), state, cost=self.query_cost)
        else:
            super().visit_candidates(queries, rows, handler, state, radius)

    def find_nearest(
        self, queries: MetricDataset | None, k: int, verbose: object = False
    ) -> tuple[Array, Array]:
        distances, indices = super().find_nearest(queries, k, verbose)
        incomplete = self.xp.flatnonzero(indices[:, -1] == np.int32(INVALID_INDEX))
        if len(incomplete):
            raise ValueError(
                f"{k} neighbors per samples are required, but row {int(incomplete[0])} of the "
                "precomputed sparse matrix stores fewer. Decrease n_neighbors or store more."
            )
        return distances, indices
