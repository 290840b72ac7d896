"""The inverted index of sparse rows."""

import numpy as np

from gpuclust._arrays.sparse import compact_columns, transpose_csr
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust_kernels.distances import inverted_index as kernels
from gpuclust_kernels.distances.metrics import add_power
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import SLICE

# Processing one register of a dense column costs as much as this many postings.
_ENTRIES_PER_REGISTER = 2


def build_inverted_index(dataset: MetricDataset) -> tuple[kernels.Postings, float]:
    """Return the inverted index, and the estimated nanoseconds per query."""
    metric, n_rows, xp = dataset.metric, dataset.n_rows, dataset.xp
    assert metric is not None
    compacted, column_ids = compact_columns(dataset.points)
    column_ids = xp.empty(0, np.int32) if column_ids is None else column_ids
    by_column = transpose_csr(compacted)
    row_totals, means, norms = xp.zeros((3, -(-n_rows // SLICE) * SLICE))
    kernel, p = kernels.make_row_totals_kernel(metric), np.float64(dataset.metric_spec.p)
    kernel(n_rows, dataset.rows, p, row_totals, cost=dataset.cost)
    if metric.angular:
        means[:n_rows], norms[:n_rows] = dataset.rows.means, dataset.rows.squared_norms
    # Powers are not vectorized.
    lanes = 1 if metric.step is add_power else get_target(row_totals).LANES
    sizes, threshold = xp.diff(by_column.indptr), _ENTRIES_PER_REGISTER * len(row_totals) // lanes
    columns = xp.flatnonzero(sizes >= threshold)
    dense_ids = xp.empty(len(by_column.data) // threshold + 1, np.int64)
    dense_columns = xp.zeros((len(columns), len(row_totals)), by_column.data.dtype)
    parts = by_column.data, by_column.indices, by_column.indptr, column_ids
    postings = kernels.Postings(
        *parts, row_totals, means, norms, int(threshold), dense_ids, dense_columns
    )
    kernels.fill_dense_column(len(columns), columns, postings, cost=n_rows)
    overlaps = float((sizes.astype(np.float64) * xp.minimum(sizes, threshold)).sum())
    return postings, 2 * n_rows + overlaps / n_rows
