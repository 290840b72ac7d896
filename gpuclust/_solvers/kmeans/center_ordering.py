"""Orders centers on the host so that consecutive ones tend to be close together."""

import numpy as np

_MAX_LEAF_SIZE = 4


def _project_on_main_axis(parts: np.ndarray) -> np.ndarray:
    """Project each matrix of a stack onto its first principal axis, by power iteration."""
    centered = parts - parts.mean(axis=1, keepdims=True)
    projections = centered @ centered[:, 0, :, None]
    for _ in range(2):
        projections /= abs(projections).max(axis=1, keepdims=True) + 1e-30
        projections = centered @ (projections.mT @ centered).mT
    return np.squeeze(projections, 2)


def order_by_proximity(points: np.ndarray) -> np.ndarray:
    """Order rows by recursive bisection along their first principal axis."""
    order, bounds = np.arange(len(points)), np.array([0, len(points)])
    while (sizes := np.diff(bounds)).max() > _MAX_LEAF_SIZE:
        # Each level has at most two part sizes, and each size is processed as one stack.
        for size in np.unique(sizes[sizes > _MAX_LEAF_SIZE]):
            indices = bounds[:-1][sizes == size, None] + np.arange(size)
            # Overflow can degrade the order, but the result is still a permutation.
            with np.errstate(over="ignore", invalid="ignore"):
                projections = _project_on_main_axis(points[order[indices]])
            ranks = np.argsort(projections, axis=1, kind="stable")
            order[indices] = np.take_along_axis(order[indices], ranks, axis=1)
        bounds = np.union1d(bounds, bounds[:-1] + (sizes + 1) // 2)
    return order
