"""The adapter for `scanpy.tl.leiden`: scanpy selects the graph and stores gpuclust's labels."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.accel._adapters import Arguments, FunctionAdapter, UnsupportedError, is_default
from gpuclust.accel._compatibility import describe_unsupported_version
from gpuclust.accel._overrides import override_steps

_LEIDENALG_OBJECTIVES = {
    "RBConfigurationVertexPartition": "modularity",
    "ModularityVertexPartition": "modularity",
    "CPMVertexPartition": "cpm",
}
#: The keywords of igraph and leidenalg that gpuclust supports only at these defaults.
_DEFAULT_OPTIONS = {"beta": 0.01, "max_comm_size": 0} | dict.fromkeys(
    ("weights", "initial_membership", "node_weights", "node_in_weights", "node_sizes")
)


class _Partition(NamedTuple):
    """The attributes of igraph's `VertexClustering` that scanpy reads."""

    membership: np.ndarray
    modularity: float


class _Graph:
    """Replaces the `igraph.Graph` that scanpy builds, with the members that scanpy uses."""

    def __init__(
        self, adjacency: Any, is_directed: bool, community_leiden: Callable[..., _Partition]
    ) -> None:
        self.arcs, self.is_directed = _read_adjacency(adjacency), is_directed
        self.es = {"weight": self.arcs.data}
        self._community_leiden = community_leiden

    def ecount(self) -> int:
        """Return 0, so that scanpy does not recommend NetworKit for speed."""
        return 0

    def strength(self, **options: Any) -> None:
        """Return the default `node_weights`, which gpuclust computes from the graph."""

    def community_leiden(self, **options: Any) -> _Partition:
        return self._community_leiden(self, **options)

    def build_adjacency(self, use_weights: bool) -> Any:
        """Return the matrix whose row sums are the degrees in scanpy's graph."""
        arcs = self.arcs if use_weights else _drop_weights(self.arcs)
        if self.is_directed:
            return arcs  # If it is symmetric, the objectives equal the undirected ones.
        preset = getattr(sys.modules["scanpy"].settings, "preset", None)
        if getattr(preset, "name", None) == "ScanpyV2Preview":
            return arcs.maximum(arcs.T) + scipy.sparse.diags_array(arcs.diagonal())
        return arcs + arcs.T  # Each entry is an edge, so mutual neighbors have two.


def _read_adjacency(adjacency: Any) -> Any:
    """Return a floating-point CSR copy without duplicate entries or stored zeros."""
    from gpuclust._base.containers import check_unmasked

    matrix = scipy.sparse.csr_array(check_unmasked(adjacency, "adjacency"))
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _drop_weights(matrix: Any) -> Any:
    return (matrix != 0).astype(np.float32)


def _compute_modularity(adjacency: Any, labels: np.ndarray, resolution: float) -> float:
    from gpuclust._arrays import Cost, resolve_device, use_device
    from gpuclust._base import check_points
    from gpuclust._graphs.adjacency import check_adjacency
    from gpuclust._graphs.leiden import LeidenGraph

    with use_device(resolve_device(None, adjacency, Cost.LINEAR), None) as device:
        matrix = check_points(adjacency, device, name="adjacency", checked=False)
        graph = LeidenGraph(check_adjacency(matrix, "adjacency"), "modularity")
        return graph.compute_modularity(device.put(labels), resolution)


class _LeidenCall:
    """Implements the three flavors' partition functions for one call of `scanpy.tl.leiden`.

    Each reports the modularity that its original does.
    """

    def __init__(self, leiden: Callable[..., np.ndarray], arguments: Arguments) -> None:
        self._leiden, self._arguments = leiden, arguments
        self._use_weights = bool(arguments.get("use_weights", True))
        self.has_run = False

    def create_graph(self, adjacency: Any, *, directed: bool) -> _Graph:
        """Replace `get_igraph_from_adjacency`."""
        return _Graph(adjacency, directed, self.run_igraph)

    def run_igraph(
        self,
        graph: _Graph,
        *,
        objective_function: str,
        n_iterations: int,
        resolution: float = 1.0,
        **options: Any,
    ) -> _Partition:
        """Replace `igraph.Graph.community_leiden`."""
        self._check_options(options)
        adjacency = graph.build_adjacency(self._use_weights)
        labels = self._find_labels(adjacency, objective_function.lower(), resolution, n_iterations)
        return _Partition(labels, _compute_modularity(adjacency, labels, resolution))

    def run_leidenalg(
        self, graph: _Graph, partition_type: type, *, n_iterations: int, seed: Any, **options: Any
    ) -> _Partition:
        """Replace `leidenalg.find_partition`, whose `modularity` ignores weights and resolution."""
        name = partition_type.__name__
        is_builtin = partition_type is getattr(sys.modules["leidenalg"], name, None)
        if not (is_builtin and name in _LEIDENALG_OBJECTIVES):
            raise UnsupportedError(f"gpuclust has no partition_type {name}")
        has_resolution = name != "ModularityVertexPartition"
        resolution = options.pop("resolution_parameter", 1.0) if has_resolution else 1.0
        self._check_options(options)
        adjacency = graph.build_adjacency(self._use_weights)
        labels = self._find_labels(adjacency, _LEIDENALG_OBJECTIVES[name], resolution, n_iterations)
        return _Partition(labels, _compute_modularity(graph.build_adjacency(False), labels, 1.0))

    def run_networkit(
        self, adjacency: Any, *, n_iterations: int, resolution: float | None, **options: Any
    ) -> _Partition:
        """Replace `_leiden_networkit`, which reads only the entries above the diagonal."""
        upper = scipy.sparse.triu(_read_adjacency(adjacency), k=1, format="csr")
        adjacency = upper + upper.T if self._use_weights else _drop_weights(upper + upper.T)
        resolution = 1.0 if resolution is None else resolution
        labels = self._find_labels(adjacency, "modularity", resolution, n_iterations)
        return _Partition(labels, _compute_modularity(adjacency, labels, 1.0))

    def _check_options(self, options: Arguments) -> None:
        for name, value in options.items():
            if name == "weights" and self._use_weights:
                continue  # scanpy has set it to the graph's weights.
            if name not in _DEFAULT_OPTIONS or not is_default(value, _DEFAULT_OPTIONS[name]):
                raise UnsupportedError(f"gpuclust has no parameter {name}")

    def _find_labels(
        self, adjacency: Any, objective: str, resolution: float, n_iterations: int
    ) -> np.ndarray:
        from gpuclust._base import check_real

        if "rng" in self._arguments:
            random_state = np.random.default_rng(self._arguments["rng"])
        else:
            random_state = self._arguments.get("random_state", 0)
        self.has_run = True
        return self._leiden(
            adjacency,
            check_real("resolution", resolution),
            objective=objective,
            n_iterations=max(n_iterations, -1),
            random_state=random_state,
        )


class Leiden(FunctionAdapter):
    """Runs scanpy's function with gpuclust's algorithm, and without an igraph graph."""

    def call_function(self, arguments: Arguments) -> Any:
        call = _LeidenCall(self.accelerated, arguments)
        overrides: dict[str, Callable[..., Any]] = {
            "get_igraph_from_adjacency": call.create_graph,
            "find_partition": call.run_leidenalg,
            "_leiden_networkit": call.run_networkit,
        }
        with override_steps(overrides):
            result = self.original(**arguments)
        if not call.has_run:
            problem = "tl.leiden does not call get_igraph_from_adjacency"
            raise UnsupportedError(describe_unsupported_version("scanpy", problem))
        return result
