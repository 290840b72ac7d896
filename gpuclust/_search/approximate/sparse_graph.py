"""The approximate graph of sparse rows: NN-descent, initialized from a dense projection."""

from gpuclust._arrays import Array
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import resolve_builtin_metric
from gpuclust._search.approximate.nn_descent import DescentGraph
from gpuclust._search.approximate.recall_estimation import RecallSample, draw_sample
from gpuclust._search.exact.base import Search
from gpuclust._search.exact.dense import DenseSearch
from gpuclust._solvers.pca.approximate_pca import compute_approximate_scores
from gpuclust_kernels.neighbors import candidate_handlers, nn_descent
from gpuclust_kernels.neighbors.nn_descent import Neighborhoods, NeighborLists
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX, TopK

_SKETCH_FEATURES = 64
_SKETCH_LIST_SIZE = 256
_SKETCH_PROBES = 4
_DEGREE = 20
# The number of exact distances per row in a typical run.
_TYPICAL_DISTANCES = 1500


def _initialize_graph(search: Search, size: int, seed: int) -> DescentGraph:
    dataset, euclidean = search.dataset, resolve_builtin_metric("euclidean")
    sketch = MetricDataset(
        compute_approximate_scores(dataset.to_euclidean(), _SKETCH_FEATURES, seed), euclidean
    )
    dense = DenseSearch.build_fastest(sketch, sketch.n_rows // _SKETCH_LIST_SIZE, seed, exact=False)
    graph = DescentGraph(dense.database.order, size)
    encoded = dense.prefilter.encode_rows(sketch, graph.order)
    candidates = dense.ivf.select_candidates(encoded, 3 * size, _SKETCH_PROBES)
    add_candidates = nn_descent.make_exact_kernels(dataset.distance)[0]
    arguments = candidates, graph.ranks, dataset.make_pairs(dataset, graph.order), graph.lists
    add_candidates(dataset.n_rows, *arguments, cost=3 * size * dataset.cost)
    return graph


def build_sparse_graph(
    search: Search, k: int, target: float, seed: int, force: bool, verbose: object
) -> tuple[Array, Array, Array] | None:
    """Return distances, indices and a row order, or None if the recall stalls below `target`.

    Unless `force` is set, also return None if exact search is expected to be cheaper.
    """
    dataset, size = search.dataset, max(k + k // 4, _DEGREE)
    is_cheaper = search.query_cost >= _TYPICAL_DISTANCES * dataset.cost
    if 8 * (size + 1) > dataset.n_rows or not (force or is_cheaper):
        return None
    sampled = draw_sample(dataset, target, seed)
    sample = RecallSample(sampled, search.find_topk(dataset, sampled, k + 1))
    graph = _initialize_graph(search, size, seed)
    pairs = dataset.make_pairs(dataset, graph.order)

    def join_exactly(lists: NeighborLists, neighborhoods: Neighborhoods, rows: Array) -> None:
        kernel = nn_descent.make_exact_kernels(dataset.distance)[1]
        kernel(len(rows), rows, neighborhoods, pairs, lists, cost=_DEGREE**2 * dataset.cost)

    def refine_rows(rows: Array) -> TopK:
        return search.refine_candidates(dataset, rows, graph.get_candidates(rows, k + 1), k + 1)

    def estimate_recall() -> float:
        return sample.estimate_topk_recall(refine_rows(sampled))

    if not graph.run_rounds(join_exactly, estimate_recall, target, [_DEGREE], verbose):
        return None
    distances, indices = search.allocate_result(dataset, k)
    topk = refine_rows(graph.order)
    candidate_handlers.write_result(dataset.n_rows, graph.order, topk, distances, indices)
    return None if int(indices.max()) == INVALID_INDEX else (distances, indices, graph.order)
