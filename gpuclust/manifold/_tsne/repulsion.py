"""The exact repulsion, and the selection among the three repulsion methods."""

from collections.abc import Callable

import numpy as np

from gpuclust._arrays import Array, get_namespace
from gpuclust.manifold._tsne.barnes_hut import TreeRepulsion
from gpuclust.manifold._tsne.fft_interpolation import GridRepulsion, Mesh, round_mesh, select_mesh
from gpuclust_kernels.manifold.tsne.exact_repulsion import build_exact_kernel

#: `repulsion(embedding, forces)` writes the repulsive forces, and returns the sum of all
#: similarities as an array of one float32, which the next call overwrites.
type Repulsion = Callable[[Array, Array], Array]

#: The maximum `n_components` of each method.
MAX_COMPONENTS = {"barnes_hut": 3, "fft": 2}
_MAX_NODES = 2**22
_TREE_COSTS = {1: 4, 2: 9, 3: 25}
# The divergence's normalization is exact up to this many points, and then uses this angle.
_MAX_EXACT_POINTS = 10_000
_FINE_ANGLE = 0.15


def compute_exact_forces(
    embedding: Array, sources: Array, skipped: Array, n_dims: int, forces: Array, sums: Array
) -> None:
    """Write the repulsion from all `sources` except `skipped`, and the sums of similarities."""
    kernel, cost = build_exact_kernel(max(n_dims, 2)), len(sources) * n_dims / 8
    kernel(len(skipped), embedding, sources, skipped, forces, sums, cost=cost)


def build_exact_repulsion(like: Array, n_points: int, n_dims: int) -> Repulsion:
    """Return the all-pairs repulsion of `n_points` vertices, for embeddings shaped as `like`."""
    xp, (n_pairs, size, _) = get_namespace(like), like.shape
    sources = xp.empty((n_points, 2 * n_pairs), np.float32)
    skipped = xp.arange(size, dtype=np.int32)
    packed_sources = sources.reshape(n_points, n_pairs, 2).transpose(1, 0, 2)
    sums, total = xp.empty(size, np.float32), xp.empty(1, np.float32)

    def compute_repulsion(embedding: Array, forces: Array) -> Array:
        packed_sources[...] = embedding[:, :n_points]
        compute_exact_forces(embedding, sources, skipped, n_dims, forces, sums)
        return sums[:n_points].sum(out=total, keepdims=True)

    return compute_repulsion


def build_precise_repulsion(embedding: Array, n_points: int, box: np.ndarray) -> Repulsion:
    """Return a repulsion whose sum of similarities is accurate to about four digits."""
    if n_points <= _MAX_EXACT_POINTS or box.shape[1] > MAX_COMPONENTS["barnes_hut"]:
        return build_exact_repulsion(embedding, n_points, box.shape[1])
    return TreeRepulsion(embedding, n_points, box, _FINE_ANGLE)


def select_method(n_points: int, n_dims: int, mesh: Mesh | None) -> str:
    """Return the method with the lowest estimated nanoseconds per iteration, as fitted on a CPU."""
    costs = {"exact": 30_000 + 0.09 * max(n_dims, 2) * n_points**2}
    if n_dims <= MAX_COMPONENTS["barnes_hut"]:
        costs["barnes_hut"] = 80_000 + n_points * _TREE_COSTS[n_dims] * n_points.bit_length()
    if mesh is not None:
        costs["fft"] = 600_000 + 15 * n_points + 35 * mesh.rows * mesh.columns
    return min(costs, key=costs.__getitem__)


class RepulsionFactory:
    """Provides a method's repulsion for the next few iterations."""

    def __init__(self, method: str, n_points: int, angle: float) -> None:
        self.method, self.n_points, self.angle = method, n_points, angle
        self._grid: GridRepulsion | None = None

    def get_repulsion(
        self, embedding: Array, box: Array, bounds: Array
    ) -> Repulsion | GridRepulsion:
        """`box` is the current bounding box; `bounds` is its estimate until the next call."""
        method, n_dims = self.method, box.shape[1]
        mesh = select_mesh(box, bounds) if n_dims <= MAX_COMPONENTS["fft"] else None
        if mesh is not None and mesh.rows * mesh.columns > _MAX_NODES:
            mesh = None
        if method == "auto":
            method = select_method(self.n_points, n_dims, mesh)
        if method == "exact":
            return build_exact_repulsion(embedding, self.n_points, n_dims)
        if method == "barnes_hut" or mesh is None:
            return TreeRepulsion(embedding, self.n_points, box, self.angle)
        mesh = round_mesh(mesh, embedding)
        if self._grid is None or self._grid.mesh != mesh:
            self._grid = GridRepulsion(embedding, self.n_points, mesh)
        self._grid.center_on(bounds)
        return self._grid
