"""Interpolates rows of data from coordinates in an embedding."""

import functools
import operator

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace, map_blocks
from gpuclust._arrays.sparse import take_rows, to_dense
from gpuclust._solvers.pca.centered_operator import get_cache_rows


def _compute_weights(distances: Array) -> Array:
    """Weight by inverse distance minus the last neighbor's, so that weights are continuous."""
    xp, nearest = get_namespace(distances), distances[:, :1]
    closeness = xp.where(distances > nearest, nearest / (distances + (distances == 0)), 1)
    weights = closeness - closeness[:, -1:]
    weights[:, 0] += weights[:, 0] == 0
    # Summed column by column, because a GPU's reduction order depends on the batch size.
    return weights / functools.reduce(operator.add, weights.T)[:, None]


def interpolate_rows(points: Array | Csr, distances: Array, indices: Array) -> Array:
    """Interpolate the rows `indices` of `points`, given their sorted distances in the embedding."""
    weights = _compute_weights(distances.astype(np.float64)).astype(points.dtype)

    def take_dense(rows: Array) -> Array:
        return to_dense(take_rows(points, rows)) if isinstance(points, Csr) else points[rows]

    def interpolate_block(block: slice) -> Array:
        # Differences from the nearest row stay precise when the data has a large offset.
        nearest = take_dense(indices[block, 0])
        shift = get_namespace(nearest).zeros_like(nearest)
        for column in range(1, indices.shape[1] - 1):
            shift += (take_dense(indices[block, column]) - nearest) * weights[block, column, None]
        return nearest + shift

    blocks = map_blocks(interpolate_block, weights, len(weights), get_cache_rows(points.shape[1]))
    return get_namespace(weights).concatenate(blocks)
