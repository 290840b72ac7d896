"""t-SNE's optimizer: gradient descent with momentum and gains, for any repulsion method."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace, to_host
from gpuclust._arrays.sums import sum_elements
from gpuclust._graphs.sliced_ell import SlicedGraph
from gpuclust.manifold._tsne.fft_interpolation import GridRepulsion
from gpuclust.manifold._tsne.repulsion import Repulsion, RepulsionFactory, build_precise_repulsion
from gpuclust_kernels.graphs.sliced_ell import SlicedEll
from gpuclust_kernels.manifold.tsne import gradient_descent as kernels
from gpuclust_kernels.manifold.tsne.exact_repulsion import get_dof
from gpuclust_kernels.manifold.tsne.fft_interpolation import ForceField, build_interpolator
from gpuclust_kernels.runtime import thread_pool
from gpuclust_kernels.runtime.kernel import get_target
from gpuclust_kernels.runtime.primitives import SLICE

# Iterations between downloads of the bounding box, the only synchronizations with the device.
_BOX_INTERVAL = 10
_CHECK_INTERVAL = 50
_MAX_STEP_NORM = 5
# Above this many edges, the attraction has a separate kernel. On a CPU, each of its items takes a
# whole slice of vertices, so that it reads the edges sequentially.
_MAX_FUSED_EDGES = Tuning(cpu=2**17, gpu=math.inf)
_VERTICES_PER_ITEM = Tuning(cpu=SLICE, gpu=1)
# Each vertex's heaviest edges are summed in every step, and the others once per interval. That
# starts after a warm-up of the late phase, when light edges are long and their forces vary slowly.
_HEAVY_FRACTION, _LIGHT_EDGE_INTERVAL, _LIGHT_EDGE_WARM_UP = 0.3, 5, 30
_TASKS_PER_THREAD, _MAX_TASK_SLICES = 10, 512
# Exaggeration can shrink an embedding without bound. At these spans the dynamics are scale-free.
_MIN_SPAN, _RESTORED_SPAN = 1e-4, 1e-3


class Phase(NamedTuple):
    """Iterations with the same parameters. `learning_rate` multiplies the true gradient."""

    n_iter: int
    exaggeration: float
    learning_rate: float
    momentum: float


class Schedule(NamedTuple):
    """The parameters of one optimization. Only the late phase can stop early."""

    early: Phase
    late: Phase
    n_iter_without_progress: int
    min_grad_norm: float


def get_gradient_scale(n_points: int, n_dims: int) -> float:
    """Return the factor that converts the kernels' gradient to that of the KL divergence."""
    dof = get_dof(n_dims)
    return 2 * (dof + 1) / (dof * n_points)


class Descent:
    """An embedding's optimizer state. Edges point to its vertices, or into a fixed `reference`."""

    def __init__(self, graph: SlicedGraph, init: Array, reference: Array | None = None) -> None:
        self.graph, self.reference, self.xp, self.n_dims = graph, reference, graph.xp, init.shape[1]
        self.embedding = graph.pack_rows(init)
        #: The repulsive forces before a step, unless a grid holds them, and the gradient after it.
        self.forces = self.xp.zeros_like(self.embedding)
        self._scratch = self.xp.zeros_like(self.embedding)
        self._kernel_dims = n_dims = max(self.n_dims, 2)
        shape = n_dims, graph.size
        velocities, gains = self.xp.zeros(shape, np.float32), self.xp.ones(shape, np.float32)
        self.state = kernels.MomentumState(velocities, gains)
        self._fused = len(graph.slices.indices) <= _MAX_FUSED_EDGES.get_for(init)
        self._batch = _VERTICES_PER_ITEM.get_for(init)
        groups = self._batch // get_target(init).LANES
        self._attraction_kernel = kernels.build_attraction_kernel(n_dims, groups)
        self._has_attraction = False
        # The heavy and the light edges, and the latter's attraction `_light_age` steps ago.
        self._edge_split: tuple[SlicedEll, SlicedEll, Array] | None = None
        self._light_age = 0
        self._partials = graph.allocate_partials(len(self.embedding))
        # The step interpolates a grid's forces itself; other methods store theirs in `forces`.
        self._field: ForceField | None = None

    def _get_sweep_inputs(self) -> tuple[SlicedEll, Array, Array]:
        reference = self.embedding if self.reference is None else self.reference
        return self.graph.slices, self.embedding, reference

    def _sum_attraction(self, start: int, stop: int) -> None:
        """Store the attraction of a range of whole slices, of either vertices or segments."""
        graph = self.graph
        is_real = start < graph.size
        output = (0, self._scratch) if is_real else (graph.size, self._partials)
        degree = graph.mean_degree if is_real else graph.segment_length
        cost = self._batch * (degree + 2) * len(self.embedding) * 0.65
        item_count = (stop - start) // self._batch
        edges, *embeddings = self._get_sweep_inputs()
        if not is_real or self._edge_split is None:
            self._attraction_kernel(item_count, start, edges, *embeddings, *output, cost=cost)
            return
        heavy, light, cached = self._edge_split
        if self._light_age == 0:
            self._attraction_kernel(item_count, start, light, *embeddings, 0, cached, cost=cost)
        cost *= _HEAVY_FRACTION
        self._attraction_kernel(item_count, start, heavy, *embeddings, *output, cost=cost)
        self._scratch[:, start:stop] += cached[:, start:stop]

    def cache_light_edges(self) -> None:
        """From now on, reuse the attraction of light edges for several steps, if it is separate."""
        if not self._fused:
            cached, self._light_age = self.xp.empty_like(self.embedding), 0
            self._edge_split = *self.graph.split_edges(_HEAVY_FRACTION), cached

    def compute_repulsion(self, repulsion: Repulsion | GridRepulsion) -> Array:
        """Compute the repulsive forces for the next step, and return the sum of all similarities.

        A grid's many short steps occupy few CPU threads, so the others sum the attraction.
        """
        threads, size, results = thread_pool.get_thread_count(), self.graph.size, []
        if not isinstance(repulsion, GridRepulsion):
            self._field = None
            return repulsion(self.embedding, self.forces)
        if self._fused or threads == 1:
            self._field, total = repulsion.compute_field(self.embedding)
            return total
        chunk = SLICE * min(-(-size // (SLICE * _TASKS_PER_THREAD * threads)), _MAX_TASK_SLICES)

        def run_chunk(start: int, stop: int) -> None:
            if start:
                self._sum_attraction(start - chunk, stop - chunk)
            else:
                with thread_pool.use_threads(threads // 2):
                    results.append(repulsion.compute_field(self.embedding))

        thread_pool.run_chunks(run_chunk, chunk + size, chunk)
        (self._field, total), self._has_attraction = results[0], True
        return total

    def take_step(
        self, sums: Array, exaggeration: float, rate: float, momentum: float, max_step_norm: float
    ) -> None:
        """Take one step, given the sum of all similarities or, with `reference`, each vertex's."""
        graph, field, independent = self.graph, self._field, self.reference is not None
        if not (self._fused or self._has_attraction):
            self._sum_attraction(0, graph.size)
        if graph.segment_count:
            self._sum_attraction(graph.size, graph.size + graph.segment_count)
        load = kernels.load_repulsion if field is None else build_interpolator(field.grid.rows == 1)
        kernel = kernels.build_step_kernel(self._kernel_dims, self._fused, independent, load)
        sum_scale = 1 if independent else 1 / graph.n_vertices
        values = exaggeration, rate, momentum, max_step_norm, sum_scale
        params = kernels.StepParams(*map(np.float32, values))
        source = self.forces if field is None else field
        state = self._partials, source, self.forces, sums, self.state, params, self._scratch
        edge_count = graph.mean_degree if self._fused else 0
        cost = (edge_count + (6 if field is None else 14)) * len(self.embedding) * 0.65
        kernel(graph.size, *self._get_sweep_inputs(), *state, cost=cost)
        self.embedding, self._scratch, self._has_attraction = self._scratch, self.embedding, False
        self._light_age = (self._light_age + 1) % _LIGHT_EDGE_INTERVAL

    def compute_divergence(self, total: Array, exaggeration: float = 1) -> Array:
        """Return, on the device, the KL divergence or the objective of exaggerated steps.

        `total` is the sum of all similarities.
        """
        xp, graph = self.xp, self.graph
        terms = xp.empty(graph.size + graph.segment_count, np.float32)
        kernel = kernels.build_divergence_kernel(self._kernel_dims)
        kernel(len(terms), graph.slices, self.embedding, terms, cost=2 * graph.mean_degree)
        attraction = sum_elements(terms) * (exaggeration / graph.n_vertices)
        mean_total = total[0].astype(np.float64) / graph.n_vertices
        return attraction + xp.log(xp.maximum(mean_total, 1e-300))

    def compute_kl(self) -> float:
        """Return the KL divergence of the current embedding."""
        box, _ = fetch_bounding_box(self.embedding, self.graph.n_vertices, self.n_dims)
        repel = build_precise_repulsion(self.embedding, self.graph.n_vertices, box)
        return float(self.compute_divergence(repel(self.embedding, self._scratch)))

    def expand_if_tiny(self, box: np.ndarray) -> np.ndarray:
        """Center and enlarge an embedding that float32 could soon not resolve. Return its box."""
        span = float(np.ptp(box, axis=0).max())
        if not 1e-30 < span < _MIN_SPAN:
            return box
        center, factor = box.mean(axis=0), _RESTORED_SPAN / span
        for axis in range(self.n_dims):
            column = self.embedding[axis // 2, : self.graph.n_vertices, axis % 2]
            column[...] = (column - float(center[axis])) * factor
        self.state.velocities[:, : self.graph.n_vertices] *= factor
        return (box - center) * factor


def fetch_bounding_box(
    embedding: Array, n_points: int, n_dims: int, *scalars: Array
) -> tuple[Array, list[float]]:
    """Download the bounding box, as rows of minima and maxima, together with `scalars`."""
    xp = get_namespace(embedding)
    # Copied, because CuPy reduces a strided column with a single block of threads.
    columns = [embedding[axis // 2, :n_points, axis % 2].copy() for axis in range(n_dims)]
    ends = [column.min() for column in columns] + [column.max() for column in columns]
    values = to_host(xp.stack([*ends, *scalars])).astype(np.float64)
    return values[: 2 * n_dims].reshape(2, n_dims), values[2 * n_dims :].tolist()


def _predict_bounds(box: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """Return a conservative estimate of the points' extent until the next bounding box download."""
    signs = np.array([[-1], [1]])
    growth = np.ptp(box, axis=0) / 2 if previous is None else ((box - previous) * signs).clip(0)
    return box + signs * (1 + np.minimum(2 * growth, _BOX_INTERVAL * _MAX_STEP_NORM))


def iter_steps(descent: Descent, factory: RepulsionFactory, schedule: Schedule) -> Iterator[None]:
    """Yield after each iteration, until the schedule ends or the divergence stops decreasing."""
    n_points, n_dims = descent.graph.n_vertices, descent.n_dims
    scale = get_gradient_scale(n_points, n_dims)
    for phase in schedule.early, schedule.late:
        box: np.ndarray | None = None
        best, best_iteration = math.inf, 0
        progress: list[Array] = []
        for iteration in range(phase.n_iter):
            if iteration % _BOX_INTERVAL == 0:
                previous = box
                box, scalars = fetch_bounding_box(descent.embedding, n_points, n_dims, *progress)
                if scalars:
                    (divergence, sq_norm), progress = scalars, []
                    if divergence < best:
                        best, best_iteration = divergence, iteration
                    stalled = iteration - best_iteration > max(schedule.n_iter_without_progress, 0)
                    if stalled or scale * math.sqrt(sq_norm) <= schedule.min_grad_norm:
                        return
                box = descent.expand_if_tiny(box)
                bounds = _predict_bounds(box, previous)
                repulsion = factory.get_repulsion(descent.embedding, box, bounds)
            if phase is schedule.late and iteration == _LIGHT_EDGE_WARM_UP:
                descent.cache_light_edges()
            total = descent.compute_repulsion(repulsion)
            is_checked = phase is schedule.late and (iteration + 1) % _CHECK_INTERVAL == 0
            if is_checked:
                progress = [descent.compute_divergence(total, phase.exaggeration)]
            rate = phase.learning_rate * scale
            descent.take_step(total, phase.exaggeration, rate, phase.momentum, _MAX_STEP_NORM)
            if is_checked:
                progress.append(sum_elements(descent.forces[:, :n_points].astype(np.float64) ** 2))
            yield
