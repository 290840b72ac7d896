"""The adapter for `scanpy.tl.ingest`. The functions replace methods of scanpy's `Ingest`."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.accel._adapters import Arguments, FunctionAdapter, UnsupportedError
from gpuclust.accel._compatibility import describe_unsupported_version
from gpuclust.accel._libraries.pynndescent import check_metric, read_rows
from gpuclust.accel._overrides import find_attribute, override_steps


def _check_search(ingest: Any, distances: Any, rng: Any = None) -> None:
    """Replace `_init_pynndescent`. The exact search needs neither a graph nor a seed."""
    check_metric(ingest._metric)


def _create_umap(ingest: Any, adata: Any, keys: Any = None) -> None:
    """Replace `_init_umap`: create a model that is fitted to the reference's embedding."""
    from gpuclust._base import check_real
    from gpuclust._distances.input_validation import prepare_training_points
    from gpuclust._distances.metric_resolution import resolve_metric
    from gpuclust.manifold import UMAP

    # scanpy 1.12 passes no `keys`.
    params = adata.uns[keys.uns if keys else "umap"]["params"]
    embedding = np.asarray(adata.obsm[keys.obsm if keys else "X_umap"], np.float32)
    rows, metric_kwds = read_rows(ingest._rep), dict(ingest._metric_kwds)
    model = UMAP(int(ingest._n_neighbors), embedding.shape[1], ingest._metric, metric_kwds)
    with model._enter_fit(rows) as device:
        metric_spec = resolve_metric(model.metric, metric_kwds)
        points, metric_spec = prepare_training_points(model, rows, metric_spec, device)
        model._store_training_rows(points, rows, metric_spec)
        model._n_neighbors = min(model.n_neighbors, len(embedding))
        model._a, model._b = (check_real(name, params[name], above=True) for name in "ab")
        model._n_features_out, model.embedding_ = embedding.shape[1], embedding
    ingest._umap = model.set_output(transform="default")


def _find_neighbors(
    ingest: Any, k: Any = None, queue_size: Any = 5, epsilon: Any = 0.1, random_state: Any = 0
) -> None:
    """Replace `neighbors`. The parameters after `k` only tune an approximate search."""
    from gpuclust.neighbors import NearestNeighbors

    search = NearestNeighbors(metric=ingest._metric, metric_params=dict(ingest._metric_kwds))
    ingest._distances, ingest._indices = search.fit(read_rows(ingest._rep)).kneighbors(
        read_rows(ingest._obsm["rep"]), ingest._n_neighbors if k is None else k
    )


def _vote_labels(ingest: Any, key: str) -> Any:
    """Replace `_knn_classify`: missing labels do not vote, and the first category wins a tie."""
    labels = ingest._adata_ref.obs[key].astype("category").array
    codes = labels.codes[ingest._indices]
    rows, columns = np.nonzero(codes >= 0)
    # Column 0 has no votes. It is the argmax, and gives code -1, only if no neighbor has a label.
    entries = np.ones(len(rows)), (rows, codes[rows, columns].astype(np.int64) + 1)
    votes = scipy.sparse.csr_array(entries, shape=(len(codes), len(labels.categories) + 1))
    return labels.from_codes(votes.argmax(axis=1) - 1, labels.categories)


_OVERRIDES: dict[str, Callable[..., Any]] = {
    "Ingest._init_pynndescent": _check_search,
    "Ingest._init_umap": _create_umap,
    "Ingest.neighbors": _find_neighbors,
    "Ingest._knn_classify": _vote_labels,
}


class Ingest(FunctionAdapter):
    """Runs scanpy's function with an exact search and gpuclust's `UMAP.transform`."""

    def call_function(self, arguments: Arguments) -> Any:
        for path in _OVERRIDES:
            if not find_attribute(sys.modules["scanpy.tools._ingest"], path):
                raise UnsupportedError(describe_unsupported_version("scanpy", f"it has no {path}"))
        with override_steps(_OVERRIDES):
            return self.original(**arguments)
