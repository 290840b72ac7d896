"""Adapters for the hdbscan package. They set the trees that its plots and other tools read."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from hdbscan import hdbscan_
from sklearn.utils import check_array

from gpuclust.accel import _fitted_state
from gpuclust.accel._adapters import Arguments, EstimatorAdapter, FunctionAdapter, UnsupportedError
from gpuclust.accel._registry import Entry

if TYPE_CHECKING:
    from gpuclust.cluster._density.hdbscan.condensed_tree import CondensedTree

_TREE_METRICS = {
    **dict.fromkeys(["prims_kdtree", "boruvka_kdtree"], hdbscan_.KDTREE_VALID_METRICS),
    **dict.fromkeys(["prims_balltree", "boruvka_balltree"], hdbscan_.BALLTREE_VALID_METRICS),
}
_TREE_DTYPE = [("parent", "intp"), ("child", "intp"), ("lambda_val", "f8"), ("child_size", "intp")]


def _check_metric(model: Any, is_sparse: bool) -> None:
    """Fall back for a metric that the package's trees lack, so that it raises or warns."""
    if model.algorithm in _TREE_METRICS:
        is_supported = model.metric in _TREE_METRICS[model.algorithm] and not is_sparse
    elif model.algorithm == "best":
        is_supported = is_sparse or model.metric != "cosine"
    else:
        is_supported = model.algorithm == "generic"
    if not is_supported or (model.metric == "minkowski" and model.p is None):
        raise UnsupportedError(f"algorithm={model.algorithm!r} with metric={model.metric!r}")
    needs_tree = model.prediction_data or model.branch_detection_data
    if needs_tree and (is_sparse or model.metric not in hdbscan_.BALLTREE_VALID_METRICS):
        raise UnsupportedError("prediction data needs dense rows and a metric of the ball tree")


def _has_prediction_data(model: Any) -> bool:
    return bool(model.prediction_data or vars(model).get("_prediction_data"))


def _get_hierarchy(backend: Any) -> "CondensedTree":
    from gpuclust.cluster._density.hdbscan.condensed_tree import CondensedTree

    return CondensedTree(*backend._condensed_tree)


def _get_node_ids(hierarchy: "CondensedTree") -> np.ndarray:
    """Return each cluster's id in the package's tree. The ids follow the rows', in label order.

    The package recovers a label's cluster as the lowest id among its rows' parents, which may be a
    descendant, and numbers the results by id.
    """
    return len(hierarchy.point_clusters) + np.argsort(np.argsort(hierarchy.labels, kind="stable"))


def _build_condensed_tree(hierarchy: "CondensedTree") -> np.ndarray:
    """Return the condensed tree in the package's format."""
    n_samples, parents = len(hierarchy.point_clusters), hierarchy.parents
    sizes = np.bincount(hierarchy.point_clusters, minlength=len(parents))
    for cluster in range(len(parents) - 1, 0, -1):
        sizes[parents[cluster]] += sizes[cluster]
    tree = np.empty(n_samples + len(parents) - 1, _TREE_DTYPE)
    node_ids = _get_node_ids(hierarchy)
    tree["parent"] = node_ids[np.r_[hierarchy.point_clusters, parents[1:]]]
    tree["child"] = np.r_[:n_samples, node_ids[1:]]
    tree["lambda_val"] = np.r_[hierarchy.point_lambdas, hierarchy.births[1:]]
    tree["child_size"] = np.r_[np.ones(n_samples, int), sizes[1:]]
    return tree[np.argsort(tree["parent"], kind="stable")]


def _compute_persistence(tree: np.ndarray, hierarchy: "CondensedTree", labels: np.ndarray) -> Any:
    """Return each cluster's stability, as a fraction of the maximum for its size."""
    max_lambda, selected = tree["lambda_val"].max(), hierarchy.selected
    if not 0 < max_lambda < np.inf:
        return np.ones(len(selected))
    clusters = np.argsort(_get_node_ids(hierarchy))[tree["parent"] - len(hierarchy.point_clusters)]
    lifetimes = tree["lambda_val"] - hierarchy.births[clusters]
    stabilities = np.bincount(clusters, lifetimes * tree["child_size"])[selected]
    sizes = np.bincount(labels + 1, minlength=len(selected) + 1)[1:]
    return np.divide(stabilities, sizes * max_lambda, out=np.ones(len(selected)), where=sizes > 0)


def _build_prediction_data(model: Any, hierarchy: "CondensedTree") -> Any:
    """Return the package's prediction data, such that its own functions reproduce `labels_`."""
    from gpuclust.accel._libraries.hdbscan_prediction import LAMBDA_MARGIN, get_root_rule
    from gpuclust.cluster._density.hdbscan.condensed_tree import to_lambda

    tree, node_ids = model.condensed_tree_, _get_node_ids(hierarchy)
    # The package infers the selection from `labels_`, and misses a cluster without direct children.
    tree._select_clusters = node_ids[hierarchy.selected].tolist
    proxy = SimpleNamespace(**vars(model), condensed_tree_=tree)
    hdbscan_.HDBSCAN.generate_prediction_data(proxy)
    data = proxy._prediction_data
    # A row that leaves at its cluster's birth belongs to it, though the package may round lower.
    if len(
        rows := np.flatnonzero(
            hierarchy.point_lambdas == hierarchy.births[hierarchy.point_clusters]
        )
    ):
        neighbor_count = min((model.min_samples or model.min_cluster_size) + 1, len(data.raw_data))
        lambdas = to_lambda(data.tree.query(data.raw_data[rows], neighbor_count)[0][:, -1])
        affected = node_ids[hierarchy.point_clusters[rows[lambdas < hierarchy.point_lambdas[rows]]]]
        is_affected = np.isin(data.cluster_tree["child"], affected)
        data.cluster_tree["lambda_val"][is_affected] *= 1 - LAMBDA_MARGIN
    if (rule := get_root_rule(hierarchy)) is not None:
        # The package labels either no row of a single cluster or all. An added parent of the root
        # represents noise.
        root, (data.core_distances, birth) = len(hierarchy.point_clusters), rule
        root_edge = np.array([(root - 1, root, birth, root)], _TREE_DTYPE)
        data.cluster_tree = np.r_[root_edge, data.cluster_tree]
        data.cluster_tree["lambda_val"] = data.cluster_tree["lambda_val"].clip(birth)
        data.leaf_max_lambdas.setdefault(root, data.max_lambdas[root])
    return data


class HDBSCAN(EstimatorAdapter):
    has_queries = True
    pickled_attributes = ("_scale",)
    methods = ("fit", "fit_predict")
    ignored_params = (
        *("algorithm", "approx_min_span_tree", "core_dist_n_jobs", "memory", "p"),
        *("branch_detection_data", "gen_min_span_tree", "prediction_data"),
    )
    lazy_attributes = ("_prediction_data", "_branch_detection_data")

    def get_backend_params(self, model: Any) -> Arguments:
        if model.alpha != 1 or not isinstance(model.alpha, float):
            raise UnsupportedError("the meaning of alpha depends on the package's algorithm")
        metric_params = {"p": model.p} if model.metric == "minkowski" else {}
        return super().get_backend_params(model) | {
            "max_cluster_size": model.max_cluster_size or None,
            "metric_params": metric_params | model._metric_kwargs,
        }

    def call_method(self, model: Any, backend: Any, method: str, arguments: Arguments) -> Any:
        from gpuclust._base import check_integer
        from gpuclust._base.containers import check_unmasked
        from gpuclust.accel._training_rows import get_model_rows, reuse_validated_copy

        X = check_unmasked(arguments["X"], "X")
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        is_sparse = scipy.sparse.issparse(X)
        _check_metric(model, is_sparse)
        n_samples = X.shape[0] if is_sparse else np.isfinite(X).all(axis=1).sum()
        min_samples = model.min_cluster_size if model.min_samples is None else model.min_samples
        # The package does not count a row among its own neighbors.
        backend.min_samples = min(check_integer("min_samples", min_samples, 1) + 1, n_samples)
        with reuse_validated_copy(X, arguments["X"]):
            points = backend.fit(X)._fit_X
            arguments["X"] = None if points is None else get_model_rows(backend, points, X)
        is_plain = not (is_sparse or model.prediction_data or model.branch_detection_data)
        if backend._nonfinite_labels is not None and not is_plain:
            raise UnsupportedError("sparse input and prediction data need finite rows")
        backend.labels_ = np.maximum(backend.labels_, -1)
        return backend if method == "fit" else backend.labels_

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust._arrays import to_host

        hierarchy, linkage = _get_hierarchy(backend), backend.linkage_matrix_
        tree, spanning_tree = _build_condensed_tree(hierarchy), None
        if model.gen_min_span_tree or model.branch_detection_data:
            endpoints = map(to_host, backend._derived["edge ends"])
            spanning_tree = np.column_stack([*endpoints, linkage[:, 2]])
        persistence = _compute_persistence(tree, hierarchy, backend.labels_)
        scores = backend.outlier_scores_
        if backend._nonfinite_labels is not None:
            row_indices = dict(enumerate(np.flatnonzero(backend._nonfinite_labels == 0)))
            nonfinite = np.flatnonzero(backend._nonfinite_labels).tolist()
            tree, scores = hdbscan_.remap_condensed_tree(tree, row_indices, nonfinite), None
            linkage = hdbscan_.remap_single_linkage_tree(linkage.copy(), row_indices, nonfinite)
        return {
            "labels_": backend.labels_,
            "probabilities_": np.nan_to_num(backend.probabilities_),
            "cluster_persistence_": persistence,
            "_outlier_scores": scores,
            "_condensed_tree": tree,
            "_single_linkage_tree": linkage,
            "_min_spanning_tree": spanning_tree,
            "_raw_data": arguments["X"],
            "_all_finite": backend._nonfinite_labels is None,
        }

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        if backend._nonfinite_labels is None and _has_prediction_data(model):
            model._prediction_data = _build_prediction_data(model, _get_hierarchy(backend))
        if model.branch_detection_data and "_branch_detection_data" not in vars(model):
            model.generate_branch_detection_data()
        return dict.fromkeys(self.lazy_attributes)

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust.accel._training_rows import restore_backend_rows
        from gpuclust.cluster._density.hdbscan.condensed_tree import build_condensed_tree

        if not model._all_finite or model._raw_data is None:
            raise UnsupportedError("prediction needs finite training rows")
        hierarchy = build_condensed_tree(
            model._single_linkage_tree, backend._check_selection_params()
        )
        if not np.array_equal(
            hierarchy.assign_labels(hierarchy.point_clusters, hierarchy.point_lambdas)[0],
            model.labels_,
        ):
            raise UnsupportedError("the parameters or labels_ were changed after the fit")
        backend._condensed_tree = tuple(hierarchy)
        backend._fit_X = restore_backend_rows(backend, model._raw_data, backend._check_metric())


_ESTIMATOR_ADAPTER = HDBSCAN(Entry("hdbscan", "HDBSCAN", "cluster.HDBSCAN", ""), hdbscan_.HDBSCAN)


class Function(FunctionAdapter):
    """`hdbscan.hdbscan`, which returns the estimator's attributes as a tuple."""

    _RESULT_NAMES = (
        *("labels_", "probabilities_", "cluster_persistence_"),
        *("_condensed_tree", "_single_linkage_tree", "_min_spanning_tree"),
    )

    def call_function(self, arguments: Arguments) -> Any:
        data = {"X": arguments.pop("X")}
        # The function's defaults, which differ from the estimator's.
        model = hdbscan_.HDBSCAN(**{"metric": "minkowski", "p": 2} | arguments)
        backend = self.accelerated(**_ESTIMATOR_ADAPTER.get_backend_params(model))
        _ESTIMATOR_ADAPTER.call_method(model, backend, "fit", data)
        if backend._nonfinite_labels is not None:
            raise UnsupportedError("only the estimator excludes non-finite rows")
        attributes = _ESTIMATOR_ADAPTER.get_attributes(model, backend, data)
        return tuple(attributes[name] for name in self._RESULT_NAMES)


class Prediction(FunctionAdapter):
    """A function of a fitted clusterer."""

    def call_function(self, arguments: Arguments) -> Any:
        model = arguments.pop("clusterer")
        backend = _fitted_state.get_backend(_ESTIMATOR_ADAPTER, model)
        if not _has_prediction_data(model):
            raise UnsupportedError("the model has no prediction data")
        return self.accelerated(backend, **arguments)
