"""The public signatures of umap-learn 0.6 and pynndescent 0.8, used until the libraries load."""

# The originals have no annotations, and `inspect.signature` must show the same parameters.
# mypy: ignore-errors
# ruff: noqa: ANN001, ANN003, ANN202, ANN204
import sys

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin


def _mark_as_stub(method):
    """Mark a method that has only the original's signature. A fallback calls the base class's."""
    method.is_stub = True
    return method


def _store_params(model, arguments):
    vars(model).update({name: value for name, value in arguments.items() if name != "self"})


# The signatures are copies, compared with the originals by a test, and are wrapped as paragraphs.
# fmt: off
class UMAP(BaseEstimator, ClassNamePrefixFeaturesOutMixin):
    """umap-learn's estimator. Its documentation describes the parameters."""

    def __init__(
        self, n_neighbors=15, n_components=2, metric="euclidean", metric_kwds=None,
        output_metric="euclidean", output_metric_kwds=None, n_epochs=None, learning_rate=1.0,
        init="auto", min_dist=0.1, spread=1.0, low_memory=True, n_jobs=-1, set_op_mix_ratio=1.0,
        local_connectivity=1.0, repulsion_strength=1.0, negative_sample_rate=5,
        transform_queue_size=4.0, a=None, b=None, random_state=None, angular_rp_forest=False,
        target_n_neighbors=-1, target_metric="categorical", target_metric_kwds=None,
        target_weight=0.5, transform_seed=42, transform_mode="embedding",
        force_approximation_algorithm=False, verbose=False, tqdm_kwds=None, unique=False,
        densmap=False, dens_lambda=2.0, dens_frac=0.3, dens_var_shift=0.1, output_dens=False,
        disconnection_distance=None, precomputed_knn=(None, None, None), compatibility_layout=None,
        optimizer=None, negative_selection_range="auto", negative_sample_scale=None,
        exclude_graph_neighbors=False, negative_sample_scale_adaptation_samples=128,
        recursive_coarsening_ratio=4, nearest_neighbor_backend="auto",
        coarse_layout_weights="transition", coarsen_on_layout_weights=True, init_rescale="balance",
        init_scale_factor=1.0, recursive_init_kwds=None, umato=False, umato_n_hubs=None,
        umato_global_epochs=None,
    ):
        _store_params(self, locals())

    @_mark_as_stub
    def fit(self, X, y=None, ensure_all_finite=True, **kwargs): ...

    @_mark_as_stub
    def fit_transform(self, X, y=None, ensure_all_finite=True, **kwargs): ...

    @_mark_as_stub
    def transform(self, X, ensure_all_finite=True): ...

    @_mark_as_stub
    def inverse_transform(self, X): ...

    @_mark_as_stub
    def update(self, X, ensure_all_finite=True): ...

    @_mark_as_stub
    def __add__(self, other): ...

    @_mark_as_stub
    def __mul__(self, other): ...

    @_mark_as_stub
    def __sub__(self, other): ...

    @_mark_as_stub
    def _validate_parameters(self): ...

    def __setstate__(self, state):
        if "graph_" in state and "_gpuclust_fit" not in state:
            # umap-learn upgrades its own older pickles. Accessing any other name loads it.
            hasattr(sys.modules[UMAP.__module__], "smooth_knn_dist")
        super().__setstate__(state)


def find_ab_params(spread, min_dist): ...


def nearest_neighbors(
    X, n_neighbors, metric, metric_kwds, angular, random_state, low_memory=True,
    use_pynndescent=True, n_jobs=-1, compatibility_layout=True, verbose=False,
    nearest_neighbor_backend="auto", graph_only=False,
): ...


def fuzzy_simplicial_set(
    X, n_neighbors, random_state, metric, metric_kwds=None, knn_indices=None, knn_dists=None,
    angular=False, set_op_mix_ratio=1.0, local_connectivity=1.0, apply_set_operations=True,
    verbose=False, return_dists=None, compatibility_layout=True,
): ...


def simplicial_set_embedding(
    data, graph, n_components, initial_alpha, a, b, gamma, negative_sample_rate, n_epochs, init,
    random_state, metric, metric_kwds, densmap, densmap_kwds, output_dens, output_metric=None,
    output_metric_kwds=None, euclidean_output=True, parallel=False, verbose=False,
    compatibility_layout=None, optimizer=None, tqdm_kwds=None, negative_selection_range="auto",
    negative_sample_scale=None, exclude_graph_neighbors=False,
    negative_sample_scale_adaptation_samples=128, good_initialization=None,
    recursive_coarsening_ratio=4, coarse_layout_weights="transition",
    coarsen_on_layout_weights=True, init_rescale="balance", init_scale_factor=1.0,
    recursive_init_kwds=None,
): ...


class _PlaceholderBase:
    """Python cannot change the bases of a class whose only base is `object`."""


class NNDescent(_PlaceholderBase):
    """pynndescent's index. Its documentation describes the parameters."""

    @_mark_as_stub
    def __init__(
        self, data, metric="euclidean", metric_kwds=None, n_neighbors=30, n_trees=None,
        leaf_size=None, pruning_degree_multiplier=1.5, diversify_prob=1.0,
        diversify_method="standard", degree_prune_aggressiveness=1.0, diversify_alpha=1.0,
        n_search_trees=None, search_tree_leaf_size=None, max_search_tree_depth=None,
        quantization=None, tree_init="auto", init_graph=None, init_dist=None, random_state=None,
        low_memory=True, max_candidates=None, max_rptree_depth=200, n_iters=None, delta=0.001,
        n_jobs=None, compressed=False, parallel_batch_queries=False, verbose=False,
        bit_metric=False, angular_trees=False, search_tree_leaf_budget=1,
        rerank_precision="float32", quantization_dims=None, progressive_build="auto",
        tree_codes="auto", propagation_width=None,
    ): ...

    @_mark_as_stub
    def prepare(self, compile_search=False, query_sample=None, query_neighbors=None): ...

    @_mark_as_stub
    def compress_index(self): ...

    @_mark_as_stub
    def query(
        self, query_data, k=10, epsilon=0.1, proxy_beam_size=None, candidate_width=None,
        rerank_width=None, return_distances=True, pre_normalized=False,
    ): ...

    @_mark_as_stub
    def query_indices(
        self, query_data, k=10, epsilon=0.1, proxy_beam_size=None, candidate_width=None,
        rerank_width=None, pre_normalized=False,
    ): ...

    @_mark_as_stub
    def update(
        self, xs_fresh=None, xs_updated=None, updated_indices=None, query_sample=None,
        query_neighbors=None,
    ): ...

    @_mark_as_stub
    def __setstate__(self, state): ...

    @property
    def neighbor_graph(self):
        if "_raw_data" in vars(self):
            return super().neighbor_graph
        return tuple(part.copy() for part in vars(self)["_gpuclust_graph"])


class PyNNDescentTransformer(TransformerMixin, BaseEstimator):
    """pynndescent's transformer. Its documentation describes the parameters."""

    def __init__(
        self, n_neighbors=30, metric="euclidean", metric_kwds=None, n_trees=None, leaf_size=None,
        search_epsilon=0.1, pruning_degree_multiplier=1.5, diversify_prob=1.0, n_search_trees=None,
        tree_init="auto", random_state=None, n_jobs=None, low_memory=True, max_candidates=None,
        n_iters=None, early_termination_value=0.001, parallel_batch_queries=False, verbose=False,
        quantization=None, rerank_precision="float32", quantization_dims=None,
        progressive_build="auto", propagation_width=None,
    ):
        _store_params(self, locals())

    @_mark_as_stub
    def fit(self, X, y=None, *, compress_index=True): ...

    @_mark_as_stub
    def transform(self, X, y=None): ...

    @_mark_as_stub
    def fit_transform(self, X, y=None, **fit_params): ...

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
