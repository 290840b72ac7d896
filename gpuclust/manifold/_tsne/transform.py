"""Embeds new points in a fixed t-SNE embedding, each by minimizing its own KL divergence."""

from functools import partial

import numpy as np

from gpuclust._arrays import Array, get_namespace
from gpuclust._arrays.sparse import rows_to_csr
from gpuclust._base.progress import track_progress
from gpuclust._graphs.perplexity import compute_probabilities
from gpuclust._graphs.sliced_ell import SlicedGraph, pack_coords
from gpuclust.manifold._tsne.barnes_hut import TreeRepulsion
from gpuclust.manifold._tsne.optimizer import Descent, fetch_bounding_box
from gpuclust.manifold._tsne.repulsion import MAX_COMPONENTS, compute_exact_forces

#: A small neighborhood keeps a new point from converging between two clusters.
TRANSFORM_PERPLEXITY = 5.0
_ITERATIONS = 100
_RATE, _MOMENTUM, _MAX_STEP_NORM = 0.2, 0.5, 0.5


def embed_new_points(
    distances: Array, indices: Array, fixed: Array, params: tuple[float, float, float], verbose: int
) -> Array:
    """Embed points, given their nearest rows of `fixed`.

    `params` are the perplexity, the exaggeration and the angle, where 0 means exact sums. A point's
    result depends neither on other points nor on its position in the batch.
    """
    perplexity, exaggeration, angle = params
    xp, (n_fixed, n_dims) = get_namespace(fixed), fixed.shape
    links = rows_to_csr(compute_probabilities(distances, [perplexity]), indices, len(fixed))
    reference, order = pack_coords(fixed, n_fixed), xp.arange(len(indices), dtype=np.int32)
    tree = None
    if angle and n_dims <= MAX_COMPONENTS["barnes_hut"]:
        box, _ = fetch_bounding_box(reference, n_fixed, n_dims)
        tree = TreeRepulsion(reference, n_fixed, box, angle)
        tree.update_nodes(reference)
        # Nearby points have similar traversals, so they share a SIMD register or warp.
        order = xp.argsort(xp.argsort(tree.order)[indices[:, 0]])
    graph = SlicedGraph(links, order, closed=False)
    if tree is None:
        skipped = xp.full(graph.size, -1, np.int32)
        repel = partial(compute_exact_forces, sources=fixed, skipped=skipped, n_dims=n_dims)
    else:
        repel = partial(tree.compute_forces, order=xp.arange(graph.size, dtype=np.int32))
    init = _select_init(links.data.reshape(indices.shape), fixed[indices])
    descent = Descent(graph, init, reference)
    sums = xp.empty(graph.size, np.float32)
    for step in track_progress(range(_ITERATIONS), "Transform", verbose):
        repel(descent.embedding, forces=descent.forces, sums=sums)
        max_step_norm = _MAX_STEP_NORM * (1 - step / _ITERATIONS)
        descent.take_step(sums, exaggeration, _RATE, _MOMENTUM, max_step_norm)
    return graph.unpack_rows(descent.embedding, n_dims)


def _select_init(weights: Array, positions: Array) -> Array:
    """Return each point's neighbor position with the highest weighted similarity to the others.

    A mean or a median could lie between clusters, far from every neighbor.
    """
    xp, scores = get_namespace(positions), get_namespace(positions).zeros_like(weights)
    for other in range(positions.shape[1]):
        squares = xp.ones_like(weights)
        for axis in range(positions.shape[2]):
            squares += (positions[:, :, axis] - positions[:, other, None, axis]) ** 2
        scores += weights[:, other, None] / xp.sqrt(squares)
    return positions[xp.arange(len(positions)), scores.argmax(axis=1)]
