"""Adapters for `sklearn.cluster`."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.csgraph import connected_components
from sklearn.cluster._birch import _CFNode, _CFSubcluster
from sklearn.cluster._bisect_k_means import _BisectingTree
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype
from sklearn.cluster._hdbscan.hdbscan import remap_single_linkage_tree
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import check_array
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.validation import _allclose_dense_sparse

from gpuclust.accel._adapters import Arguments, UnsupportedError
from gpuclust.accel._libraries.sklearn_base import Estimator, is_sparse_call


def _cast_labels(backend: Any, *names: str) -> None:
    """Cast the label arrays `names` to `intp`, as in scikit-learn."""
    state = vars(backend)
    state.update({name: state[name].astype(np.intp, copy=False) for name in names if name in state})


class AgglomerativeClustering(Estimator):
    extra_attributes = ("linkage_matrix_",)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        _cast_labels(backend, "labels_")
        return super().get_attributes(model, backend, arguments)


class SpectralClustering(Estimator):
    extra_attributes = ("eigenvalues_",)


class KMeans(Estimator):
    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        return super().get_attributes(model, backend, arguments) | {
            "_n_init": 1 if backend._has_explicit_init() else backend._resolve_n_init(),
            "_n_threads": _openmp_effective_n_threads(),
        }

    def check_model(self, model: Any) -> None:
        # scikit-learn's compiled loop would read out of bounds.
        n_features = getattr(model, "n_features_in_", None)
        if n_features and hasattr(model, "cluster_centers_"):
            shape, expected = np.shape(model.cluster_centers_), f"(n_clusters, {n_features})"
            if shape[1:] != (n_features,) or not shape[0]:
                raise ValueError(f"cluster_centers_ has shape {shape}; expected {expected}.")


class MiniBatchKMeans(KMeans):
    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        return super().get_attributes(model, backend, arguments) | {
            "_batch_size": backend.batch_size,
            "_init_size": min(backend._resolve_init_size(), np.shape(arguments["X"])[0]),
            "_counts": backend._history.counts.astype(backend.cluster_centers_.dtype),
            "_n_since_last_reassign": backend._history.rows_since_review,
            "_random_state": backend._history.random,
        }

    def restore_backend(self, model: Any, backend: Any) -> None:
        backend._history = SimpleNamespace(
            counts=model._counts.astype(np.float64),
            random=model._random_state,
            rows_since_review=model._n_since_last_reassign,
        )


class BisectingKMeans(KMeans):
    extra_attributes = ("n_iter_",)

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        from gpuclust._arrays import to_host

        root = _BisectingTree(None, None, 0)
        leaves = [root]
        for index, centers in backend._splits:
            children = [_BisectingTree(center, None, 0) for center in to_host(centers)]
            leaves[index].left, leaves[index].right = children
            leaves[index : index + 1] = children
        for label, leaf in enumerate(leaves):
            leaf.label = label
        # Replaces the mean that an earlier fit by scikit-learn subtracted from its tree.
        shift = np.zeros_like(backend.cluster_centers_[0])
        tree = {"_bisecting_tree": root, "_X_mean": shift}
        return super().get_attributes(model, backend, arguments) | tree

    def restore_backend(self, model: Any, backend: Any) -> None:
        backend._splits, pending, leaf_count = [], [model._bisecting_tree], 0
        while pending:
            if (node := pending.pop()).left is None:
                leaf_count += 1
            else:
                centers = np.stack([node.left.center, node.right.center])
                backend._splits.append((leaf_count, centers))
                pending += node.right, node.left


class Birch(Estimator):
    extra_attributes = ("subcluster_sizes_",)
    lazy_attributes = ("root_", "dummy_leaf_")

    def get_attributes(self, model: Any, backend: Any, arguments: Arguments) -> dict[str, Any]:
        _cast_labels(backend, "labels_", "subcluster_labels_")
        norms = {"_subcluster_norms": (backend.subcluster_centers_**2).sum(axis=1)}
        return super().get_attributes(model, backend, arguments) | norms

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        from gpuclust_kernels.cluster.hierarchical.birch import NONE, ROOT, CFTree

        tree, dtype = CFTree(*backend._tree), backend.subcluster_centers_.dtype

        def create_node(is_leaf: bool) -> Any:
            sizes = {"branching_factor": tree.slots.shape[1] - 1, "n_features": tree.means.shape[1]}
            return _CFNode(threshold=backend.threshold, is_leaf=is_leaf, dtype=dtype, **sizes)

        def copy_node(node_index: int) -> Any:
            node = leaves[node_index] if node_index in leaves else create_node(False)
            for entry in tree.slots[node_index, : tree.node_sizes[node_index]]:
                sub = _CFSubcluster(linear_sum=tree.means[entry].astype(dtype))
                n_samples = int(tree.counts[entry])
                # In float64, so that `squared_sum_` does not lose the scatter to rounding.
                sub.sq_norm_ = float(sub.sq_norm_)
                sub.n_samples_, sub.linear_sum_ = n_samples, n_samples * sub.centroid_
                if node.is_leaf:
                    sub.squared_sum_ = n_samples * sub.sq_norm_ + float(tree.scatters[entry])
                else:
                    sub.child_ = copy_node(tree.children[entry])
                    sub.squared_sum_ = sum(child.squared_sum_ for child in sub.child_.subclusters_)
                node.append_subcluster(sub)
            return node

        dummy_leaf = previous = create_node(True)
        leaves, node_index = {}, 0
        while node_index != NONE:
            leaf = leaves[node_index] = previous.next_leaf_ = create_node(True)
            leaf.prev_leaf_, previous, node_index = previous, leaf, tree.next_leaf[node_index]
        return {"root_": copy_node(tree.counters[ROOT]), "dummy_leaf_": dummy_leaf}

    def restore_backend(self, model: Any, backend: Any) -> None:
        from gpuclust_kernels.cluster.hierarchical import birch

        nodes = [leaf := model.dummy_leaf_.next_leaf_]
        while (leaf := leaf.next_leaf_) is not None:
            nodes.append(leaf)
        next_leaves = [*range(1, len(nodes)), birch.NONE]
        counters, level = np.zeros(4, np.int64), [model.root_]
        while not level[0].is_leaf:
            nodes += level
            level = [entry.child_ for node in level for entry in node.subclusters_]
            counters[birch.DEPTH] += 1
        indices = {node: index for index, node in enumerate(nodes)}
        entries = [entry for node in nodes for entry in node.subclusters_]
        counters[birch.ENTRIES], counters[birch.NODES] = len(entries), len(nodes)
        counters[birch.ROOT] = indices[model.root_]
        fills = np.array([len(node.subclusters_) for node in nodes])
        slots = np.zeros((len(nodes), model.root_.branching_factor + 1), np.int64)
        slots[np.arange(slots.shape[1]) < fills[:, None]] = np.arange(len(entries))
        scatters = [entry.squared_sum_ - entry.n_samples_ * entry.sq_norm_ for entry in entries]
        tree = birch.CFTree(
            means=np.array([entry.centroid_ for entry in entries], np.float64),
            counts=np.array([entry.n_samples_ for entry in entries], np.float64),
            scatters=np.array(scatters, np.float64).clip(0),
            children=np.array([0 if e.child_ is None else indices[e.child_] for e in entries]),
            slots=slots,
            node_sizes=fills,
            next_leaf=np.array(next_leaves + [birch.NONE] * (len(nodes) - len(next_leaves))),
            counters=counters,
        )
        backend._tree = tuple(tree)


class HDBSCAN(Estimator):
    methods = (*Estimator.methods, "dbscan_clustering")
    ignored_params = (*Estimator.ignored_params, "copy")
    extra_attributes = ("linkage_matrix_", "outlier_scores_")
    lazy_attributes = ("_single_linkage_tree_",)

    def check_fit(self, model: Any, arguments: Arguments) -> None:
        if tree := {"kd_tree": KDTree, "ball_tree": BallTree}.get(model.algorithm):
            if model.metric not in tree.valid_metrics or is_sparse_call(arguments):
                raise UnsupportedError(f"scikit-learn's {model.algorithm} does not take this input")
        elif model.metric == "precomputed":
            distances = check_array(arguments["X"], accept_sparse="csr")
            if issparse(distances) and connected_components(distances, directed=False)[0] > 1:
                raise UnsupportedError("scikit-learn requires a connected graph")
            if not _allclose_dense_sparse(distances, distances.T):
                raise UnsupportedError("scikit-learn takes only symmetric distances")

    def build_lazy_attributes(self, model: Any, backend: Any) -> dict[str, Any]:
        tree = np.rec.fromarrays(backend.linkage_matrix_.T, dtype=HIERARCHY_dtype).view(np.ndarray)
        if backend._nonfinite_labels is not None:
            row_indices = dict(enumerate(np.flatnonzero(backend._nonfinite_labels == 0)))
            tree = remap_single_linkage_tree(
                tree, row_indices, set(np.flatnonzero(backend._nonfinite_labels))
            )
        return {"_single_linkage_tree_": tree}

    def restore_backend(self, model: Any, backend: Any) -> None:
        if not hasattr(backend, "_nonfinite_labels"):
            raise UnsupportedError("the unpickled tree includes non-finite rows")
        tree = model._single_linkage_tree_
        backend.linkage_matrix_ = np.column_stack([tree[name] for name in tree.dtype.names])
