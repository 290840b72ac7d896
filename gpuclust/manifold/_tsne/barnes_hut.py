"""t-SNE's repulsion by Barnes-Hut, in up to three dimensions."""

import numpy as np

from gpuclust._arrays import Array, get_device
from gpuclust_kernels.manifold.tsne import barnes_hut
from gpuclust_kernels.manifold.tsne.barnes_hut import FANOUT, INDEX_BITS, LEAF_SIZE, NODE_SIZE, Tree

_LEVELS_PER_LAUNCH = 4
# Bits per axis beyond those that separate uniformly spaced points.
_EXTRA_BITS = 4
# `angle` usually bounds a cube's side over its distance; here a ratio bounds a node's radius. In
# each dimension, these ratios are at least as accurate as a standard tree at the same angle.
_RATIO_PER_ANGLE = {1: 0.75, 2: 1.0, 3: 1.1}
# Beyond this ratio, a node's Taylor expansion can be negative.
_MAX_RATIO = 0.8


def _get_first_node(level: int) -> int:
    return int(FANOUT**level - 1) // (FANOUT - 1)


class TreeRepulsion:
    """A tree over the first `n_points` vertices, sorted by their current positions in `box`.

    Each call recomputes the nodes, so a stale order costs time but no accuracy.
    """

    def __init__(self, embedding: Array, n_points: int, box: np.ndarray, angle: float) -> None:
        device, n_dims = get_device(embedding), box.shape[1]
        xp = device.xp
        self.n_dims = max(n_dims, 2)
        self.ratio = min(_RATIO_PER_ANGLE[n_dims] * angle, _MAX_RATIO)
        bits = min(n_points.bit_length() // n_dims + _EXTRA_BITS, (63 - INDEX_BITS) // n_dims)
        scale = np.float32(2**bits / max(float(np.ptp(box, axis=0).max()), 1e-20))
        keys = xp.empty(n_points, np.int64)
        corner = device.put(box[0].astype(np.float32))
        barnes_hut.build_key_kernel(n_dims)(n_points, embedding, corner, scale, bits, keys, cost=50)
        keys.sort()
        # Padding lanes repeat the last vertex.
        keys = keys[xp.minimum(xp.arange(embedding.shape[1]), n_points - 1)]
        self.order = (keys & (2**INDEX_BITS - 1)).astype(np.int32)
        self.n_leaves, self.depth = -(-n_points // LEAF_SIZE), 1
        while FANOUT**self.depth < self.n_leaves:
            self.depth += 1
        nodes = xp.zeros((_get_first_node(self.depth + 1), NODE_SIZE), np.float32)
        points = xp.empty((n_points, self.n_dims), np.float32)
        self.tree = Tree(points, nodes, _get_first_node(self.depth), np.float32(self.ratio))
        self._sums, self._total = xp.empty(n_points, np.float32), xp.empty(1, np.float32)

    def update_nodes(self, embedding: Array) -> None:
        """Compute the statistics of every node, from the leaves up."""
        kernel = barnes_hut.build_leaf_kernel(self.n_dims)
        kernel(self.n_leaves, embedding, self.order, self.tree, cost=120)
        level, n_nodes = self.depth, self.n_leaves
        while level > 1:
            depth = min(_LEVELS_PER_LAUNCH, level - 1)
            level, n_nodes = level - depth, -(-n_nodes // FANOUT**depth)
            kernel = barnes_hut.build_branch_kernel(self.n_dims)
            kernel(n_nodes, _get_first_node(level), depth, self.tree.nodes, cost=20 * FANOUT**depth)

    def compute_forces(
        self, embedding: Array, order: Array, forces: Array, sums: Array, independent: bool = True
    ) -> None:
        """Write the repulsive forces on the vertices in `order`, and their sums of similarities.

        If `independent`, no result depends on other vertices. Otherwise they must be the tree's.
        """
        kernel = barnes_hut.build_traversal_kernel(self.n_dims, independent)
        cost = 50 * self.n_dims / max(self.ratio, 0.02) ** 1.5
        kernel(len(order), self.tree, embedding, order, forces, sums, cost=cost)

    def __call__(self, embedding: Array, forces: Array) -> Array:
        self.update_nodes(embedding)
        self.compute_forces(embedding, self.order, forces, self._sums, independent=False)
        return self._sums.sum(out=self._total, keepdims=True)
