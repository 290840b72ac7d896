"""Search under a metric with no prefilter: computes blocks of the distance matrix."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.base import get_block_size
from gpuclust._distances.pairwise.dispatch import make_distance_matrix
from gpuclust._search.exact.base import Radii, Search
from gpuclust_kernels.distances.metrics import DenseRows, Pairs
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.runtime.primitives import Function


class BruteForceSearch(Search):
    """Each batch packs the stored rows again, which costs about as much as one query."""

    def get_batch_size(self, queries: MetricDataset, k: int) -> int:
        return get_block_size(queries.rows.values, self.n_rows)

    def visit_candidates(
        self,
        queries: MetricDataset,
        rows: Array,
        handler: Function,
        state: Any,
        radius: Radii = None,
    ) -> None:
        matrix, unused = make_distance_matrix(queries, self.dataset, np.float64), self.xp.zeros(1)
        # If one batch holds the entire graph, only one triangle of the matrix is computed.
        is_full = len(rows) == queries.n_rows
        values = matrix.compute_full() if is_full else matrix.compute_block(rows)
        block = DenseRows(values, unused, unused)
        state = state._replace(pairs=Pairs(block, block, rows, np.float64(0)))
        kernel = candidate_handlers.make_scan_kernel(handler)
        kernel(len(rows), self.n_rows, state, cost=5 * self.n_rows)
