"""Symmetry and self-loops of precomputed distances, as spanning trees and union-find need."""

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.sparse import transpose_csr
from gpuclust._distances.core.metric_dataset import MetricDataset

_BLOCK_ROWS = 256


def is_symmetric(matrix: Array | Csr, radius: float | None = None) -> bool:
    """Return whether `matrix`, or with a radius `matrix <= radius`, equals its transpose."""
    xp = get_namespace(matrix)

    def is_equal(a: Array, b: Array) -> Array:
        if radius is None:
            return (a == b).all()
        return ((a <= np.float64(radius)) == (b <= np.float64(radius))).all()

    if not isinstance(matrix, Csr):
        blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(matrix), _BLOCK_ROWS)]
        checks = [is_equal(matrix[b.start :, b], matrix[b, b.start :].T) for b in blocks]
        return bool(xp.stack(checks).all())
    if radius is not None:
        entries = xp.flatnonzero(matrix.data <= np.float64(radius))
        indptr = xp.searchsorted(entries, matrix.indptr)
        matrix = Csr(matrix.data[entries], matrix.indices[entries], indptr, matrix.shape)
    other = transpose_csr(matrix)
    aligned = (other.indptr == matrix.indptr).all() & (other.indices == matrix.indices).all()
    return bool(aligned & is_equal(other.data, matrix.data))


def _symmetrize_sparse(matrix: Csr) -> Csr:
    xp, rows, columns = (
        get_namespace(matrix),
        matrix.get_entry_rows(),
        matrix.indices.astype(np.int64),
    )
    values = xp.concatenate([matrix.data, matrix.data])
    order = xp.argsort(values)
    keys = xp.concatenate([rows << 32 | columns, columns << 32 | rows])[order]
    keys, first = xp.unique(keys, return_index=True)
    indptr = xp.searchsorted(keys, xp.arange(matrix.shape[0] + 1) << 32)
    return Csr(values[order[first]], keys.astype(np.int32), indptr, matrix.shape)


def is_stored_graph(dataset: MetricDataset) -> bool:
    """Return whether this is a sparse precomputed matrix, where absent pairs are not neighbors."""
    return dataset.sparse and dataset.metric_spec.metric is None


def add_self_loops(dataset: MetricDataset) -> MetricDataset:
    """Return the dataset, with missing diagonal entries of a sparse graph stored as zeros."""
    if dataset.metric_spec.metric is not None or not isinstance(matrix := dataset.points, Csr):
        return dataset
    xp, rows = dataset.xp, matrix.get_entry_rows()
    lacks_loop = xp.ones(dataset.n_rows, bool)
    lacks_loop[rows[matrix.indices == rows]] = False
    loops = xp.flatnonzero(lacks_loop)
    if not len(loops):
        return dataset
    # Inserting each loop at its sorted position avoids sorting all entries.
    before = xp.searchsorted(rows << 32 | matrix.indices, loops << 32 | loops)
    positions, size = before + xp.arange(len(loops)), len(rows) + len(loops)
    is_old = xp.ones(size, bool)
    is_old[positions] = False
    data, indices = xp.zeros(size, matrix.dtype), xp.empty(size, np.int32)
    data[is_old], indices[is_old] = matrix.data, matrix.indices
    indices[positions] = loops.astype(np.int32)
    indptr = matrix.indptr + xp.searchsorted(loops, xp.arange(dataset.n_rows + 1))
    return MetricDataset(Csr(data, indices, indptr, matrix.shape), dataset.metric_spec)


def make_undirected(dataset: MetricDataset) -> MetricDataset:
    """Return a symmetric dataset. A precomputed `D` becomes `minimum(D, D.T)`."""
    metric, matrix = dataset.metric_spec.metric, dataset.points
    if metric is not None and not metric.symmetric:
        raise ValueError(
            f"metric={dataset.metric_spec.name!r} is not symmetric; use a symmetric one."
        )
    if metric is not None or is_symmetric(matrix):
        return dataset
    if isinstance(matrix, Csr):
        return MetricDataset(_symmetrize_sparse(matrix), dataset.metric_spec)
    matrix = dataset.xp.minimum(matrix, matrix.T)
    return MetricDataset(dataset.xp.ascontiguousarray(matrix), dataset.metric_spec)
