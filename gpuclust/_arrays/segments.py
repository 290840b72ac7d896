"""Splits long CSR rows into segments, so that no GPU thread iterates over a whole row."""

from typing import NamedTuple

import numpy as np

from gpuclust._arrays.transfers import Array, Csr, get_namespace, is_on_gpu

MAX_SEGMENT_LENGTH = 256


class RowSegments(NamedTuple):
    """Segment `s` has the entries `indptr[s]:indptr[s + 1]`, which belong to row `rows[s]`.

    Row `r` has the segments `offsets[r]:offsets[r + 1]`, and at least one.
    """

    indptr: Array
    rows: Array
    offsets: Array

    @property
    def is_split(self) -> bool:
        """Whether any row has several segments."""
        return len(self.indptr) > len(self.offsets)

    def make_view(self, matrix: Csr) -> Csr:
        """Return `matrix` with one row for each segment, without a copy."""
        return Csr(matrix.data, matrix.indices, self.indptr, (len(self.rows), matrix.shape[1]))

    def build_reduction(self, dtype: np.dtype) -> Csr:
        """Return the matrix of ones that sums the segments of each row."""
        xp, nnz = get_namespace(self.rows), len(self.rows)
        shape = len(self.offsets) - 1, nnz
        return Csr(xp.ones(nnz, dtype), xp.arange(nnz, dtype=np.int32), self.offsets, shape)

    def translate_offsets(self, row_offsets: Array) -> Array:
        """Return each segment's first entry in storage where row `r` begins at `row_offsets[r]`."""
        if not self.is_split:
            return row_offsets
        return (row_offsets - self.indptr[self.offsets[:-1]])[self.rows] + self.indptr[:-1]


def has_long_rows(indptr: Array, column_count: int, max_length: int = MAX_SEGMENT_LENGTH) -> bool:
    """Return whether a row has more than `max_length` entries. This can synchronize.

    A CPU thread processes many rows anyway, so the result is False on the host.
    """
    if not is_on_gpu(indptr) or column_count <= max_length or len(indptr) == 1:
        return False
    return int((indptr[1:] - indptr[:-1]).max()) > max_length


def split_rows(
    indptr: Array, column_count: int, max_length: int = MAX_SEGMENT_LENGTH
) -> RowSegments:
    """Split each row after every `max_length` entries, independently of the other rows."""
    xp = get_namespace(indptr)
    offsets = xp.arange(len(indptr))
    if not has_long_rows(indptr, column_count, max_length):
        return RowSegments(indptr, offsets[:-1], offsets)
    offsets[1:] = xp.cumsum(xp.maximum((xp.diff(indptr) + (max_length - 1)) // max_length, 1))
    segments = xp.arange(int(offsets[-1]) + 1)
    rows = xp.searchsorted(offsets, segments, side="right") - 1
    return RowSegments(indptr[rows] + (segments - offsets[rows]) * max_length, rows[:-1], offsets)
