"""The functions of `umap.umap_`, implemented by gpuclust, with umap-learn's parameter names."""

from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._arrays import Cost, resolve_device, use_device
from gpuclust._base import check_integer, check_points, check_real, draw_seed, to_output_array
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._graphs.fuzzy import compute_fuzzy_union, compute_memberships, get_vertex_order
from gpuclust._search.exact.dispatch import make_dataset
from gpuclust.accel._adapters import UnsupportedError
from gpuclust.accel._libraries import pynndescent
from gpuclust.accel._libraries.umap_init import translate_init
from gpuclust.manifold import UMAP
from gpuclust.manifold._initialization import check_init
from gpuclust.manifold._umap.optimizer import compute_layout, fit_curve
from gpuclust.manifold._umap.parameters import check_options, make_schedule
from gpuclust.manifold._umap.precomputed_knn import check_precomputed_knn


def find_ab_params(spread: float, min_dist: float) -> tuple[float, float]:
    """Implement `find_ab_params`."""
    spread = check_real("spread", spread, above=True)
    return fit_curve(spread, check_real("min_dist", min_dist))


def find_neighbors(
    X: Any,
    n_neighbors: int,
    metric: str,
    metric_kwds: Any,
    random_state: Any,
    graph_only: bool = False,
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Implement `nearest_neighbors`."""
    pynndescent.check_metric(metric, "precomputed")
    options = {"metric": metric, "metric_kwds": metric_kwds, "random_state": random_state}
    if graph_only or metric == "precomputed":
        rows = pynndescent.read_rows(X)
        return *pynndescent.compute_knn_with_self(rows, n_neighbors, **options), None
    index = pynndescent.NNDescent.create_index(data=X, n_neighbors=n_neighbors, **options)
    indices, distances = index._gpuclust_graph
    return indices.copy(), distances.copy(), index


def build_fuzzy_graph(
    X: Any,
    n_neighbors: int,
    random_state: Any,
    metric: Any,
    metric_kwds: Any = None,
    knn_indices: Any = None,
    knn_dists: Any = None,
    set_op_mix_ratio: float = 1.0,
    local_connectivity: float = 1.0,
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Implement `fuzzy_simplicial_set`: return the graph, and each row's sigma and rho."""
    check_integer("n_neighbors", n_neighbors, 2)
    check_real("set_op_mix_ratio", set_op_mix_ratio, 0, 1)
    check_real("local_connectivity", local_connectivity)
    if knn_indices is None and knn_dists is None:
        knn_indices, knn_dists, _ = find_neighbors(
            X, n_neighbors, metric, metric_kwds, random_state, True
        )
    indices, distances = np.asarray(knn_indices), np.asarray(knn_dists, np.float32)
    n_samples, k = indices.shape
    # umap-learn excludes the first column from the bandwidth, whatever its values.
    if k < 2 or not ((indices[:, 0] == np.arange(n_samples)) | (distances[..., 0] == 0)).all():
        raise UnsupportedError("a row of knn_indices does not start with the row itself")
    with use_device(resolve_device(None, indices, Cost.LINEAR), None) as device:
        knn = check_precomputed_knn(indices, distances, X.shape[0], k - 1, device)
        mean_distance = float(distances.mean(dtype=np.float64))
        membership = compute_memberships(
            knn.distances, n_neighbors, local_connectivity, mean_distance
        )
        graph = compute_fuzzy_union(
            knn.indices, membership.strengths, get_vertex_order(knn), set_op_mix_ratio
        )
        return (
            to_output_array(graph, None),
            to_output_array(membership.sigmas, None),
            to_output_array(membership.rhos, None),
        )


def _symmetrize_graph(graph: Any) -> Any:
    """Return a symmetric float32 copy, since umap-learn moves both ends of each edge."""
    graph = scipy.sparse.csr_matrix(graph, dtype=np.float32)
    graph = graph + graph.T
    if not graph.nnz or graph.data.min() < 0:
        raise UnsupportedError("the graph is empty or has negative weights")
    graph.data /= graph.data.max()
    return graph


def embed_graph(
    data: Any,
    graph: Any,
    n_components: int,
    initial_alpha: float,
    a: float,
    b: float,
    gamma: float,
    negative_sample_rate: float,
    n_epochs: Any,
    init: Any,
    random_state: Any,
    metric: Any,
    verbose: bool = False,
    compatibility_layout: bool | None = None,
    optimizer: str | None = None,
    tqdm_kwds: Any = None,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Implement `simplicial_set_embedding`. `data` and `metric` only affect initialization."""
    model = UMAP(
        n_components=n_components,
        learning_rate=initial_alpha,
        a=a,
        b=b,
        repulsion_strength=gamma,
        negative_sample_rate=negative_sample_rate,
        n_epochs=n_epochs,
        init=translate_init(init),
        verbose=verbose,
        compatibility_layout=compatibility_layout,
        optimizer=optimizer,
        tqdm_kwds=tqdm_kwds,
    )
    check_options(model, supervised=False)
    n_samples = graph.shape[0]
    schedule = make_schedule(model, n_samples, draw_seed(random_state))
    # Without data, the rows of the graph serve as features.
    data = graph if data is None else data
    if np.shape(data)[:1] != (n_samples,):
        raise UnsupportedError("gpuclust needs a row of data for each vertex to initialize")
    with use_device(resolve_device(None, graph, Cost.GRAPH), None) as device:
        metric_spec = resolve_metric(metric if metric in ("cosine", "correlation") else "euclidean")
        dataset = make_dataset(check_points(data, device, name="data"), metric_spec)
        start = check_init(model.init, (n_samples, n_components), device)
        edges: Any = check_points(_symmetrize_graph(graph), device, name="graph")
        order = device.xp.arange(n_samples, dtype=np.int32)
        layouts = compute_layout(model, dataset, edges, order, start, schedule)
        embeddings = [to_output_array(layout, None) for layout in layouts]
    return embeddings[-1], {"embedding_list": embeddings} if schedule.saved_epochs else {}
