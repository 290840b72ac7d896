"""Validates user-supplied nearest neighbors."""

from typing import Any

import numpy as np

from gpuclust._arrays import Device, is_on_gpu
from gpuclust._base import check_points
from gpuclust._base.containers import check_unmasked
from gpuclust._search.knn_graph import Graph


def check_precomputed_knn(
    indices: Any, distances: Any, n_rows: int, k: int, device: Device
) -> Graph:
    """Return the `k` nearest other rows from unsorted lists that may include the row itself."""
    xp = device.xp
    distances = check_points(distances, device, name="precomputed_knn's distances", sparse=False)
    indices = check_unmasked(indices, "precomputed_knn's indices")
    indices = device.put(indices if is_on_gpu(indices) else np.asarray(indices))
    if indices.shape != distances.shape or len(indices) != n_rows or indices.dtype.kind not in "iu":
        raise ValueError(
            f"precomputed_knn must be (integer indices, distances), both with {n_rows} rows; got "
            f"{indices.dtype} of shape {indices.shape} and distances of shape {distances.shape}."
        )
    if int(indices.min()) < 0 or int(indices.max()) >= n_rows or float(distances.min()) < 0:
        raise ValueError(f"precomputed_knn has negative distances or indices not in [0, {n_rows}).")
    in_order = xp.sort(indices, axis=1)
    if bool((in_order[:, 1:] == in_order[:, :-1]).any()):
        raise ValueError("precomputed_knn lists the same neighbor twice in one row.")
    is_self = indices == xp.arange(n_rows)[:, None]
    n_others = indices.shape[1] - bool(is_self.any())
    if n_others < k:
        raise ValueError(f"precomputed_knn has {n_others} non-self neighbors per row; needs {k}.")
    nearest = xp.argsort(xp.where(is_self, np.inf, distances), axis=1, kind="stable")[:, :k]
    distances, indices = (xp.take_along_axis(a, nearest, axis=1) for a in (distances, indices))
    return Graph(xp.ascontiguousarray(distances), indices.astype(np.int32, order="C"))
