"""The distance matrix between two datasets, computed in blocks of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Tuning, get_device
from gpuclust._base.memory import require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.prefilter.packed_database import group_by_label
from gpuclust_kernels.distances.pairwise import mirror_block, sum_columns

_BLOCK_ENTRIES = Tuning(cpu=2**22, gpu=2**26)
_MIRROR_SIDE = Tuning(cpu=64, gpu=1)


class DistanceMatrix:
    """The distances from each query to each stored row. Subclasses implement `fill_rows`."""

    #: Whether computing one triangle and copying it is faster than computing both.
    prefers_symmetry = True

    def __init__(self, queries: MetricDataset, stored: MetricDataset, dtype: Any) -> None:
        self.queries, self.stored, self.xp = queries, stored, stored.xp
        self.dtype, self.shape = np.dtype(dtype), (queries.n_rows, stored.n_rows)

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        """Write the distances of `rows`. If `upper` is set, the lower triangle may be skipped."""
        raise NotImplementedError

    def fill_symmetric(self, out: Array) -> None:
        """Compute one triangle of a symmetric matrix, and copy it to the other."""
        self.fill_rows(self.queries.all_rows, out, upper=True)
        mirror_triangle(out)

    @property
    def use_symmetry(self) -> bool:
        """Whether only one triangle of the full matrix is computed."""
        metric = self.stored.metric
        symmetric = self.queries is self.stored and metric is not None and metric.symmetric
        return symmetric and self.prefers_symmetry

    def compute_block(self, rows: Array) -> Array:
        """Return the distances of the queries `rows`."""
        out = self.xp.empty((len(rows), self.shape[1]), self.dtype)
        if rows is self.queries.all_rows and self.use_symmetry:
            self.fill_symmetric(out)
        else:
            self.fill_rows(rows, out)
        return out

    def iter_batches(
        self, n_columns: int, size: int | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield batches of queries, as a slice and as indices, for results of `n_columns`."""
        rows = self.queries.all_rows
        size = size or get_block_size(rows, n_columns)
        for start in range(0, len(rows), size):
            span = slice(start, min(start + size, len(rows)))
            yield span, rows if size >= len(rows) else rows[span]

    def iter_blocks(self, size: int | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive rows of the matrix."""
        for span, rows in self.iter_batches(self.shape[1], size):
            yield span, self.compute_block(rows)

    def compute_full(self, hint: str = "Use pairwise_distances_chunked.") -> Array:
        """Return the full matrix. `hint` is appended to the `MemoryError` if it does not fit."""
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        subject = f"A matrix of {self.shape[0]:,} by {self.shape[1]:,} distances"
        require_memory(get_device(self.stored.points), size, subject, hint)
        return self.compute_block(self.queries.all_rows)

    def iter_label_sums(self, labels: Array, n_labels: int) -> Iterator[tuple[slice, Array]]:
        """Yield, for consecutive queries, the float64 sum of their distances to each label."""
        order, offsets = group_by_label(self.xp, labels, n_labels)
        for span, block in self.iter_blocks():
            sums = self.xp.empty((len(block), n_labels))
            sum_columns(sums.size, block, order, offsets, sums, cost=5 + len(order) / n_labels)
            yield span, sums


def get_block_size(like: Array, n_columns: int) -> int:
    """Return the number of rows per block that saturates the device in little memory."""
    return max(32, _BLOCK_ENTRIES.get_for(like) // n_columns)


def mirror_triangle(square: Array, *, upwards: bool = False) -> None:
    """Copy the upper triangle to the lower one, or the reverse if `upwards` is set."""
    side = _MIRROR_SIDE.get_for(square)
    patches = -(-len(square) // side)
    mirror_block(patches**2, square, side, int(upwards), cost=side**2 / 3)
