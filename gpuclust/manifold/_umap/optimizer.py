"""UMAP's optimizer: attraction along the edges, and repulsion from negative samples."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace
from gpuclust._arrays.random import draw_permutation
from gpuclust._arrays.sums import sum_elements
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._graphs.sliced_ell import SlicedGraph, pack_coords
from gpuclust.manifold._initialization import (
    compute_init,
    compute_pca_init,
    draw_random_init,
    normalize_scale,
)
from gpuclust.manifold._multilevel import CoarseGraph, coarsen_graph
from gpuclust.manifold._umap.densmap import DensityParams, DensityTerm
from gpuclust_kernels.manifold.umap import layout_epoch as kernels
from gpuclust_kernels.manifold.umap.layout_epoch import BETA1, BETA2, NegativeSamples
from gpuclust_kernels.runtime.primitives import SLICE

_DRAWS_PER_RATE = 3
# An epoch's negative samples come from this many points, few enough to stay in the cache.
_POOL_SIZE = 8192
_INIT_SCALE = 4.0
_MIN_FIRST_STEP, _MAX_FIRST_STEP = 0.5, 1.5
_TRANSFORM_STEP = 0.2
_DECAY_FRACTION = 0.8
_SPECTRAL_SWEEPS = 1000
# The values of `init` that start from an embedding of the coarsened graph.
_MULTILEVEL_INITS = ("auto", "spectral", "tswspectral")
_COARSE_EPOCHS = 300
# Once per interval, the coarse embedding moves this fraction of the way to the PCA scores.
# Clusters would otherwise drift from that arrangement; a larger fraction splits overlapping ones.
_ANCHOR_INTERVAL, _ANCHOR_FRACTION = 10, np.float32(0.01)
# Replaces NaN coordinates; large enough that the repulsive force is zero.
_FAR_COORDINATE = np.float32(1e7)


@functools.cache
def fit_curve(spread: float, min_dist: float) -> tuple[float, float]:
    """Fit `1 / (1 + a d**(2 b))` to a curve that is 1 up to `min_dist` and then decays."""
    from scipy.optimize import least_squares

    # Fitted in units of `spread`, where the same initial guess always converges.
    spans = np.linspace(0, 3, 300)[1:]
    target = np.exp(-np.maximum(spans - min_dist / spread, 0))
    a, b = least_squares(lambda ab: 1 / (1 + ab[0] * spans ** (2 * ab[1])) - target, [1, 1]).x
    return float(a / spread ** (2 * b)), float(b)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The parameters of one optimization. The embedding is saved after each of `saved_epochs`."""

    a: float
    b: float
    repulsion_strength: float
    negative_sample_rate: float
    learning_rate: float
    n_epochs: int
    seed: int
    first_step: float
    saved_epochs: tuple[int, ...] = ()
    density: DensityParams | None = None
    has_classic_forces: bool = False


def select_first_step(n_rows: int, n_dims: int, n_epochs: int, init: str | None) -> float:
    """Return an initial step size that unfolds an embedding without scattering its clusters.

    Large graphs have more folds, and an eigenmap compresses clusters, so both need long steps. A
    displaced point needs many epochs, and a second dimension, to pass other clusters and return. A
    random initialization has no structure to lose.
    """
    folding = 1 if init in ("spectral", "tswspectral") else min(1, math.sqrt(n_rows / 50_000))
    fraction = folding * min(1, n_epochs / 200) * (n_dims > 1)
    return max(_MIN_FIRST_STEP, max(fraction, init == "random") * _MAX_FIRST_STEP)


def iter_epochs(
    graph: SlicedGraph,
    embedding: Array,
    schedule: Schedule,
    reference: Array | None = None,
    keys: Array | None = None,
    radii: Array | None = None,
) -> Iterator[Array]:
    """Yield the packed embedding after each epoch. Each is overwritten two epochs later.

    With `reference`, edges point into that fixed packed embedding, and each vertex's negative
    samples depend on its entry in `keys`, which is below the number of reference points. `radii`
    are the rows' log radii in the data, for the schedule's density term.
    """
    xp, keyed = graph.xp, reference is not None
    population = graph.n_vertices if reference is None else reference.shape[1]
    n_draws = math.ceil(_DRAWS_PER_RATE * schedule.negative_sample_rate)
    span = population if keyed else min(population, _POOL_SIZE)
    pool = span + n_draws + (population if keyed else SLICE)
    if keyed:
        # Stored models must keep embedding new rows as they did, so this stream cannot change.
        order = np.random.default_rng(schedule.seed).permutation(population)
        shuffled = get_device(embedding).put(order.astype(np.int32))
    else:
        shuffled = draw_permutation(embedding, population, schedule.seed)
    shuffled = shuffled[xp.arange(pool if keyed else population + pool) % population]
    gamma = schedule.repulsion_strength * schedule.negative_sample_rate / max(n_draws, 1)
    if schedule.has_classic_forces and not keyed:
        # The classic update moves both ends of an edge, but only one end of a negative sample.
        gamma /= 2
    adam = kernels.AdamState(*xp.zeros((2, 2 * len(embedding), graph.size), np.float32))
    kernel, scratch = kernels.build_epoch_kernel(len(embedding), keyed), xp.empty_like(embedding)
    cost = (graph.mean_degree + n_draws + 8) * (1 + len(embedding)) / 2
    if keyed:
        negatives = NegativeSamples(xp.take(reference, shuffled, axis=1), keys, span, n_draws)
    else:
        samples = xp.empty((len(embedding), pool, 2), np.float32)
        negatives = NegativeSamples(samples, shuffled, span, n_draws)
    attract_segments = kernels.build_segment_kernel(len(embedding))
    partials = graph.allocate_partials(len(embedding))
    segment_cost, density = graph.segment_length * len(embedding), schedule.density
    term = None if density is None or radii is None else DensityTerm(graph, radii, density)
    for epoch in range(schedule.n_epochs):
        if not keyed:
            first = epoch * span % population
            xp.take(embedding, shuffled[first : first + pool], axis=1, out=negatives.embedding)
        # Adam's bias correction, since the running means start at zero.
        correction = math.sqrt(1 - BETA2 ** (epoch + 1)) / (1 - BETA1 ** (epoch + 1))
        # Repulsion starts weak, so that clusters pass through each other without splitting.
        elapsed = epoch / schedule.n_epochs
        repulsion = gamma * min(1, 0.25 + 8 * elapsed)
        params = kernels.GradientParams(*map(np.float32, (schedule.a, schedule.b, repulsion)))
        # Full steps separate clusters, and a long tail of short ones refines neighborhoods.
        # densMAP keeps longer steps, since its term acts only at the end.
        decay = min(1, (1 - elapsed) / _DECAY_FRACTION) ** 3.5 if term is None else 1 - elapsed
        step = schedule.first_step * decay
        rate = np.float32(schedule.learning_rate * correction * step)
        slices = graph.slices
        if term is not None and epoch + 1 > (1 - term.params.fraction) * schedule.n_epochs:
            slices = term.update_graph(embedding, params)
        edges = slices, embedding, reference if keyed else embedding
        attract_segments(graph.segment_count, *edges, params, partials, cost=segment_cost)
        inputs = *edges, negatives, params, partials, adam
        kernel(graph.size, *inputs, schedule.seed + epoch, rate, scratch, cost=cost)
        embedding, scratch = scratch, embedding
        yield embedding


def _rescale_init(init: Array, seed: int) -> Array:
    """Scale to the size of a converged embedding, clip outliers, and separate equal points."""
    noise = np.float32(1e-3) * draw_random_init(init, init.shape, seed + 2)
    return get_namespace(init).clip(normalize_scale(init), -4, 4) * _INIT_SCALE + noise


def _embed_coarse_graph(
    model: Any, dataset: MetricDataset, coarse: CoarseGraph, schedule: Schedule
) -> Array:
    """Optimize `model.init` on the coarse graph. "auto" stays anchored to the PCA scores."""
    name, n_dims, seed = model.init, model.n_components, schedule.seed

    @functools.cache
    def compute_scores(column_count: int) -> Array:
        return coarse.restrict_embedding(compute_pca_init(dataset, column_count, seed))

    sliced = coarse.build_sliced_graph()
    init = compute_init(name, compute_scores, coarse.graph, sliced, n_dims, _SPECTRAL_SWEEPS, seed)
    packed = sliced.pack_rows(_rescale_init(init, seed))
    anchor = None
    if name == "auto":
        anchor = sliced.pack_rows(_rescale_init(compute_scores(n_dims), seed))
    first_step = select_first_step(len(coarse.labels), n_dims, _COARSE_EPOCHS, name)
    schedule = dataclasses.replace(schedule, n_epochs=_COARSE_EPOCHS, first_step=first_step)
    steps = iter_epochs(sliced, packed, schedule)
    for epoch, packed in enumerate(steps):
        if anchor is not None and epoch % _ANCHOR_INTERVAL == 0:
            scale = (sum_elements(abs(packed)) / sum_elements(abs(anchor))).astype(np.float32)
            packed[...] += _ANCHOR_FRACTION * (anchor * scale - packed)
    return sliced.unpack_rows(packed, n_dims)


def _build_init(
    model: Any, dataset: MetricDataset, graph: Csr, sliced: SlicedGraph, schedule: Schedule
) -> Array:
    """Return the initialization that `model.init` names, optimized on a coarse graph if large."""
    seed = schedule.seed
    coarse = coarsen_graph(graph, sliced.rows, seed) if model.init in _MULTILEVEL_INITS else None
    if coarse is None:
        compute_scores = functools.partial(compute_pca_init, dataset, seed=seed)
        options = model.n_components, _SPECTRAL_SWEEPS, seed
        init = compute_init(model.init, compute_scores, graph, sliced, *options)
    else:
        coarse_embedding = _embed_coarse_graph(model, dataset, coarse, schedule)
        init = coarse.prolong_embedding(coarse_embedding, sliced)
    return _rescale_init(init, seed)


def compute_layout(
    model: Any,
    dataset: MetricDataset,
    graph: Csr,
    order: Array,
    init: Array | None,
    schedule: Schedule,
    radii: Array | None = None,
) -> list[Array]:
    """Return the embeddings that the schedule saves, starting from `init` or else `model.init`."""
    sliced, n_dims = SlicedGraph(graph, order), model.n_components
    if init is None:
        init = _build_init(model, dataset, graph, sliced, schedule)
    saved = schedule.saved_epochs or (schedule.n_epochs,)
    embeddings = [init.astype(np.float32)] if saved[0] == 0 else []
    steps = iter_epochs(sliced, sliced.pack_rows(init), schedule, radii=radii)
    counter = track_progress(
        range(1, schedule.n_epochs + 1), "Epochs", model.verbose, model.tqdm_kwds
    )
    for epoch, packed in zip(counter, steps, strict=True):
        if epoch in saved:
            embeddings.append(sliced.unpack_rows(packed, n_dims))
    return embeddings


def embed_new_points(links: Csr, fixed: Array, schedule: Schedule) -> Array:
    """Embed points in the embedding `fixed`, to which each has the same number of `links`.

    A point's result depends neither on other points nor on its position in the batch. Links to NaN
    coordinates must have strength zero.
    """
    xp, n_rows = get_namespace(fixed), links.shape[0]
    graph = SlicedGraph(links, xp.arange(n_rows, dtype=np.int32), closed=False)
    reference = pack_coords(xp.where(xp.isnan(fixed), _FAR_COORDINATE, fixed), len(fixed))
    packed = xp.zeros((len(reference), graph.size, 2), np.float32)
    graph.average_neighbors(reference, packed, (1, 0, 0), packed)
    keys = xp.zeros(graph.size, np.int32)
    index_sums = links.indices.reshape(n_rows, -1).sum(axis=1, dtype=np.int64)
    keys[:n_rows] = (index_sums[graph.rows] % len(fixed)).astype(np.int32)
    schedule = dataclasses.replace(schedule, first_step=_TRANSFORM_STEP)
    *_, packed = packed, *iter_epochs(graph, packed, schedule, reference, keys)
    return graph.unpack_rows(packed, fixed.shape[1])
