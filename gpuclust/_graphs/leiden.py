"""The Leiden algorithm (Traag, Waltman and van Eck, 2019)."""

import itertools
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, get_namespace
from gpuclust._arrays.sums import sum_elements
from gpuclust._graphs.adjacency import normalize_weights
from gpuclust._graphs.coarsening import (
    allocate_workspace,
    compact_labels,
    contract_graph,
    get_adjacency,
    sum_by_label,
)
from gpuclust._graphs.symmetrize import resolve_roots
from gpuclust_kernels.graphs import leiden as kernels
from gpuclust_kernels.graphs.leiden import Moves, Partition, Subset

# Vertices of one subset do not see each other's moves, which matters more in a small graph.
_SUBSET_BITS, _SMALL_SUBSET_BITS, _MAX_SMALL_VERTICES = 2, 4, 4096
# In a graph that exceeds the cache, a subset takes runs of vertices, whose edges are adjacent.
_RUN_BITS, _MIN_VERTICES_FOR_RUNS = 5, 16_384
_MAX_FRACTION_WITHIN_RUNS = 0.01
# Further rounds only shift boundaries slowly, which the next level does at a third of the cost.
_MAX_ROUNDS, _MAX_SMALL_ROUNDS = 2, 20
# Local moving ends when at most this fraction of the vertices moved in a round.
_MOVE_TOLERANCE = 0.01
_FIXED_POINT_TOTAL = 2.0**60
# Of the total weight. On a large graph, some vertex can almost always gain a little.
_MIN_IMPROVEMENT = 1e-5


def _select_run_bits(graph: Csr) -> int:
    """Return `Subset.run_bits`: 0 if consecutive vertices are neighbors, as on a path or a grid."""
    if min(graph.shape[0], len(graph.data)) < _MIN_VERTICES_FOR_RUNS:
        return 0
    xp = get_namespace(graph)
    edges = xp.arange(0, len(graph.data), len(graph.data) // 1024 | 1)
    spans = abs(xp.searchsorted(graph.indptr, edges, side="right") - 1 - graph.indices[edges])
    return _RUN_BITS if float((spans < 1 << _RUN_BITS).mean()) < _MAX_FRACTION_WITHIN_RUNS else 0


class _Level:
    """One graph of the hierarchy, with the workspace for moving its vertices."""

    def __init__(self, graph: Csr, vertex_weights: Array) -> None:
        self.xp = xp = get_namespace(graph)
        self.graph, self.adjacency, self.vertex_weights = (
            graph,
            get_adjacency(graph),
            vertex_weights,
        )
        self.size, degrees = graph.shape[0], xp.diff(graph.indptr)
        self.cost = 4 * len(graph.data) / self.size + 20
        self._workspace = allocate_workspace(degrees + 1)
        self._is_small, self._run_bits = self.size <= _MAX_SMALL_VERTICES, _select_run_bits(graph)

    def get_vertices(self) -> Array:
        return self.xp.arange(self.size, dtype=np.int32)

    def _run_round(
        self, partition: Partition, vertices: Array, seed: int, communities: Array | None = None
    ) -> Array:
        """Visit each of `vertices` once, and return the mask of those that moved."""
        xp, is_small = self.xp, self._is_small
        bits = min(
            _SMALL_SUBSET_BITS if is_small else _SUBSET_BITS, (len(vertices) - 1).bit_length()
        )
        run_bits = self._run_bits
        proposals = xp.empty(-(-len(vertices) >> bits + run_bits) << run_bits, np.int32)
        has_moved = xp.zeros(self.size, np.uint8)
        propose_moves = kernels.build_proposal_kernel(communities is not None)
        inputs = self.adjacency, partition.labels if communities is None else communities
        for index in range(1 << bits):
            moves = Moves(
                Subset(vertices, bits, run_bits, index, seed), partition, proposals, *inputs
            )
            propose_moves(len(proposals), self._workspace, moves, cost=self.cost)
            kernels.apply_moves(len(proposals), moves, has_moved, cost=10)
        return has_moved

    def move_vertices(self, labels: Array, penalty: np.float32, seed: int) -> tuple[Array, int]:
        """Move vertices to their best communities. Return compact labels and their number."""
        xp, active = self.xp, self.get_vertices()
        totals = sum_by_label(self.vertex_weights, labels, 2 * self.size)
        partition = Partition(labels.copy(), self.vertex_weights, totals, penalty)
        for round_index in range(_MAX_SMALL_ROUNDS if self._is_small else _MAX_ROUNDS):
            has_moved = self._run_round(partition, active, seed + round_index)
            moved = xp.flatnonzero(has_moved.view(bool))
            if len(moved) <= _MOVE_TOLERANCE * self.size:
                break
            # A moved vertex stays active: its subset's other moves may have made its move a loss.
            arguments = moved, self.adjacency, partition.labels, has_moved
            kernels.activate_neighbors(len(moved), *arguments, cost=self.cost / 2)
            active = xp.flatnonzero(has_moved.view(bool)).astype(np.int32)
        return compact_labels(partition.labels, 2 * self.size)

    def refine(self, communities: Array, penalty: np.float32, seed: int) -> tuple[Array, int]:
        """Return connected groups within the communities, and their number."""
        weights = self.vertex_weights
        partition = Partition(self.get_vertices(), weights, weights.copy(), penalty)
        if not bool(self._run_round(partition, self.get_vertices(), seed, communities).any()):
            # Without a merge the next level would repeat this one.
            return self.split_components(communities)
        return compact_labels(partition.labels, self.size)

    def split_components(self, labels: Array) -> tuple[Array, int]:
        """Return the connected parts of the communities, and their number."""
        parents = self.get_vertices()
        kernels.merge_within_labels(self.size, self.adjacency, labels, parents, cost=self.cost)
        return compact_labels(resolve_roots(parents), self.size)

    def sum_internal_weights(self, labels: Array) -> Array:
        """Return each vertex's weight of edges within its label."""
        sums = self.xp.empty(self.size, np.float64)
        kernels.sum_internal_weights(self.size, self.adjacency, labels, sums, cost=self.cost / 3)
        return sums


class Objective(NamedTuple):
    """The sum over communities of internal weight less `scale * resolution * total**2`."""

    vertex_weights: Array
    scale: float


class LeidenGraph:
    """A symmetric graph with positive weights, prepared for any number of partitions."""

    def __init__(self, graph: Csr, objective: str) -> None:
        xp = self.xp = get_namespace(graph)
        graph, unit = normalize_weights(graph)
        ones = xp.ones(graph.shape[0], np.int64)
        self._level = _Level(graph, ones)
        degrees = self._level.sum_internal_weights(xp.zeros(len(ones), np.int32))
        self._total = total = float(sum_elements(degrees)) or 1.0
        # A weight of at least 1 lets a label's total tell whether a vertex is alone in it.
        fixed_degrees = (degrees * (_FIXED_POINT_TOTAL / total)).astype(np.int64) + 1
        self._modularity = Objective(fixed_degrees, total / _FIXED_POINT_TOTAL**2)
        self._objective = Objective(ones, 1 / unit) if objective == "cpm" else self._modularity
        self._level.vertex_weights = self._objective.vertex_weights

    def _evaluate(self, labels: Array, objective: Objective, resolution: float) -> float:
        internal = float(sum_elements(self._level.sum_internal_weights(labels)))
        totals = sum_by_label(objective.vertex_weights, labels, len(labels)).astype(np.float64)
        expected = objective.scale * resolution * float(sum_elements(totals * totals))
        return (internal - expected) / self._total

    def compute_modularity(self, labels: Array, resolution: float) -> float:
        """Return the modularity of int32 `labels`, which are below the number of vertices."""
        return self._evaluate(labels, self._modularity, resolution)

    def _run_iteration(
        self, labels: Array, penalty: np.float32, random: np.random.Generator
    ) -> Array:
        level, hierarchy = self._level, []
        while True:
            move_seed, refine_seed = random.integers(2**31, size=2).tolist()
            labels, group_count = level.move_vertices(labels, penalty, move_seed)
            if group_count < level.size:
                groups, group_count = level.refine(labels, penalty, refine_seed)
            if group_count == level.size:
                break
            hierarchy.append((level, groups))
            coarse_labels = self.xp.empty(group_count, np.int32)
            coarse_labels[groups] = labels
            weights = sum_by_label(level.vertex_weights, groups, group_count)
            level = _Level(contract_graph(level.graph, groups, group_count), weights)
            labels = coarse_labels
        labels = level.get_vertices()
        for level, groups in reversed(hierarchy):
            labels = labels[groups]
            # On the coarse levels, moving again gains as much as two more iterations would.
            if level is not self._level:
                labels, _ = level.move_vertices(labels, penalty, int(random.integers(2**31)))
                labels, _ = level.split_components(labels)
        return labels

    def find_communities(self, resolution: float, n_iterations: int, seed: int) -> Array:
        """Return int32 labels, numbered by decreasing size.

        A negative `n_iterations` continues until the objective stops rising.
        """
        labels = self._level.get_vertices()
        random, best = np.random.default_rng(seed), -np.inf
        penalty = np.float32(min(self._objective.scale * resolution, 1e30))
        for _ in itertools.count() if n_iterations < 0 else range(n_iterations):
            previous, labels = labels, self._run_iteration(labels, penalty, random)
            if n_iterations < 0:
                value = self._evaluate(labels, self._objective, resolution)
                if value <= best + _MIN_IMPROVEMENT:
                    return sort_labels_by_size(labels if value > best else previous)
                best = value
        return sort_labels_by_size(labels)


def sort_labels_by_size(labels: Array) -> Array:
    """Renumber compact int32 labels so that 0 is the most frequent. Ties keep their order."""
    xp, label_count = get_namespace(labels), int(labels.max()) + 1
    sizes = sum_by_label(xp.ones(len(labels), np.int64), labels, label_count)
    ranks = xp.empty(label_count, np.int32)
    ranks[xp.argsort(-sizes, kind="stable")] = xp.arange(label_count, dtype=np.int32)
    return ranks[labels]
