"""Runs t-SNE's early exaggeration on a coarsened graph."""

import itertools
from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust.manifold._multilevel import CoarseGraph, coarsen_graph
from gpuclust.manifold._tsne.optimizer import Descent, Schedule, iter_steps
from gpuclust.manifold._tsne.repulsion import RepulsionFactory

_MAX_COARSE_VERTICES = 6000
# Edges below this fraction of the mean weight are most of the graph, but little of its weight.
_MIN_RELATIVE_WEIGHT = 0.9
# The rest of the early phase runs on the full graph, where rows can leave their groups.
_COARSE_FRACTION = 0.9


def _drop_light_edges(affinities: Csr) -> Csr:
    """Return the heavy edges of affinities whose rows sum to 1 on average."""
    xp, mean_weight = get_namespace(affinities), affinities.shape[0] / len(affinities.data)
    entries = xp.flatnonzero(affinities.data >= np.float32(_MIN_RELATIVE_WEIGHT * mean_weight))
    indptr = xp.searchsorted(entries, affinities.indptr)
    return Csr(affinities.data[entries], affinities.indices[entries], indptr, affinities.shape)


def coarsen_affinities(affinities: Csr, order: Array, seed: int) -> CoarseGraph | None:
    """Coarsen the heavy edges only, since contraction needs temporary storage for each edge."""
    if len(order) <= _MAX_COARSE_VERTICES:
        return None
    return coarsen_graph(_drop_light_edges(affinities), order, _MAX_COARSE_VERTICES, seed)


def iter_multilevel_steps(
    descent: Descent,
    coarse: CoarseGraph,
    factory: RepulsionFactory,
    schedule: Schedule,
    sync_interval: int | None,
) -> Iterator[None]:
    """Like `iter_steps`, but most steps of the early phase move the vertices of `coarse`.

    During those, `descent.embedding` is updated only after every `sync_interval` steps.
    """
    graph, early = descent.graph, schedule.early
    step_count, vertex_count = int(_COARSE_FRACTION * early.n_iter), len(coarse.sizes)
    # Rescale as for a data set of `vertex_count` rows.
    ratio = vertex_count / graph.n_vertices
    coarse_graph = coarse.build_sliced_graph()
    coarse_graph.slices.weights[...] *= np.float32(ratio)
    phase = early._replace(n_iter=step_count, learning_rate=early.learning_rate * ratio)
    init = graph.unpack_rows(descent.embedding, descent.n_dims)
    coarse_descent = Descent(coarse_graph, coarse.restrict_embedding(init))
    coarse_steps = iter_steps(
        coarse_descent,
        RepulsionFactory(factory.method, vertex_count, factory.angle),
        schedule._replace(early=phase),
    )
    for step, _ in enumerate(itertools.islice(coarse_steps, step_count), 1):
        if step == step_count or (sync_interval and step % sync_interval == 0):
            embedding = coarse_graph.unpack_rows(coarse_descent.embedding, descent.n_dims)
            # The tiny initial coordinates separate the rows of a vertex.
            descent.embedding = graph.pack_rows(coarse.prolong_embedding(embedding, graph) + init)
        yield
    remaining = early._replace(n_iter=early.n_iter - step_count)
    yield from iter_steps(descent, factory, schedule._replace(early=remaining))
