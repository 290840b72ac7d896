"""Ownership of training rows, and edits of fitted attributes, beyond the contract tests."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import sklearn.decomposition
import sklearn.preprocessing
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.spatial.distance import cdist

from gpuclust import config_context
from gpuclust.neighbors import NearestNeighbors
from tests.support.datasets import make_clusters, make_read_only
from tests.support.estimator_registry import fit_estimator, make_estimator, make_sample, run_queries
from tests.support.fitted_state import get_fitted_arrays

SEARCHES = ["NearestNeighbors", "HDBSCAN", "Isomap", "TSNE", "UMAP"]
X, NEW = make_sample("PCA", dtype="f8")


class ArrayWrapper:
    """Exports its own array, as xarray does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def make_read_only_view(values):
    view = values.view()
    view.setflags(write=False)
    return view


CONTAINERS = {
    "read-only view": make_read_only_view,
    "read-only buffer": lambda values: np.asarray(memoryview(values).toreadonly()),
    "pandas": lambda values: pd.DataFrame(values, copy=False),
    "polars": lambda values: pytest.importorskip("polars").DataFrame({"x": values[:, 0]}),
    "wrapper": ArrayWrapper,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_views_of_writable_memory_are_copied(container):
    values = np.arange(20.0)[:, None].copy()
    query = CONTAINERS[container](values.copy())
    model = NearestNeighbors().fit(CONTAINERS[container](values))
    values[:] = values[::-1].copy()
    assert_array_equal(model.kneighbors(query, 1)[1][:, 0], np.arange(20))


@pytest.mark.parametrize("name", SEARCHES)
def test_sparse_input_is_copied(name):
    matrix = scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 200)]))
    original = matrix.copy()
    model = make_estimator(name).fit(matrix)
    matrix.data[:], matrix.indices[:] = 1, matrix.indices + 9
    assert_equal(
        run_queries(model, original), run_queries(make_estimator(name).fit(original), original)
    )


@pytest.mark.parametrize("name", [*SEARCHES, "MDS", "SpectralClustering", "SpectralEmbedding"])
def test_precomputed_input_is_not_referred_to(name):
    options = {"metric": "precomputed", "affinity": "precomputed"}
    options |= {"init": "random"} if name == "TSNE" else {}
    original = make_read_only(cdist(X, X), "f8")
    matrix, query = original.copy(), cdist(NEW, X)
    model, expected = (make_estimator(name, **options).fit(part) for part in (matrix, original))
    matrix.fill(1)
    assert_equal(get_fitted_arrays(model), get_fitted_arrays(expected))
    assert_equal(
        run_queries(pickle.loads(pickle.dumps(model)), query), run_queries(expected, query)
    )


def test_medoids_of_ragged_series_are_copied():
    series = [np.full(3 + index % 4, 10.0 * (index % 3)) for index in range(12)]
    query = copy.deepcopy(series)
    model = make_estimator("KMedoids", metric="dtw").fit(series)
    for values in series:
        values.fill(0)
    assert_array_equal(model.predict(query), model.labels_)


def test_device_input_is_copied(cuda):
    rows = cuda.xp.asarray(X.astype("f4"))
    model = NearestNeighbors().fit(rows)
    rows *= 3
    assert_array_equal(model.kneighbors(X.astype("f4"), 1)[1][:, 0], np.arange(len(X)))


@pytest.mark.parametrize(
    ("kind", "expected_copies"),
    [("writable", 1), ("integers", 1), ("columns", 1), ("read-only", 0), ("memory map", 0)],
)
def test_rows_are_copied_at_most_once(kind, expected_copies, tmp_path):
    rows = make_clusters(4000, 64)[0]
    np.save(tmp_path / "rows.npy", rows)
    data = {
        "writable": rows,
        "integers": rows.astype(int),
        "columns": np.asfortranarray(rows),
        "read-only": make_read_only(rows, "f8"),
        "memory map": np.load(tmp_path / "rows.npy", mmap_mode="r"),
    }[kind]
    NearestNeighbors().fit(data)
    tracemalloc.start()
    NearestNeighbors().fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert round(peak / rows.nbytes) == expected_copies


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_a_change_of_streamed_rows_raises(container):
    rows = container(make_clusters(3000, 32)[0])
    query, values = rows[:3].copy(), rows.data if scipy.sparse.issparse(rows) else rows[-1]
    with config_context(memory_limit=1e6):
        model = NearestNeighbors().fit(rows)
        values[-1] *= 2
        for use in (lambda: model.kneighbors(query), lambda: pickle.dumps(model)):
            with pytest.raises(RuntimeError, match="X was modified after fit"):
                use()
        values[-1] /= 2
        assert model.kneighbors(query, 1)[1].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("name", "options", "attribute"),
    [
        ("MinMaxScaler", {"feature_range": (-1, 3)}, "scale_"),
        ("MinMaxScaler", {}, "min_"),
        ("MinMaxScaler", {}, "data_max_"),
        ("StandardScaler", {}, "var_"),
        ("StandardScaler", {}, "mean_"),
        ("PowerTransformer", {}, "lambdas_"),
        ("QuantileTransformer", {"n_quantiles": 9}, "references_"),
        ("PCA", {"n_components": 2, "whiten": True}, "explained_variance_"),
        ("PCA", {"n_components": 2}, "noise_variance_"),
        ("IncrementalPCA", {"n_components": 2}, "mean_"),
        ("IncrementalPCA", {"n_components": 2}, "singular_values_"),
    ],
)
def test_edits_apply_as_in_scikit_learn(name, options, attribute):
    library = sklearn.decomposition if "PCA" in name else sklearn.preprocessing
    actual, expected = (
        make_estimator(name, **options).fit(X),
        getattr(library, name)(**options).fit(X),
    )
    if name == "QuantileTransformer":
        actual.quantiles_ = expected.quantiles_
    for model in actual, expected:
        setattr(model, attribute, getattr(model, attribute) * 0.75)
    query = 0.3 * (X[:12] + X[12:24] + X[25:37])
    assert_allclose(
        *(np.hstack([*run_queries(m, query).values()][-1:]) for m in (actual, expected)), 1e-5, 1e-6
    )
    if hasattr(expected, "score"):
        assert_allclose(actual.score(query), expected.score(query))
    if hasattr(expected, "partial_fit"):
        assert_allclose(*(m.partial_fit(NEW).transform(query) for m in (actual, expected)), 1e-6)


def test_truncated_components_are_used():
    model = make_estimator("PCA", n_components=4, whiten=True).fit(X)
    expected = model.transform(NEW)[:, :2]
    model.components_, model.explained_variance_ = (
        model.components_[:2],
        model.explained_variance_[:2],
    )
    assert_allclose(model.transform(NEW), expected)


def test_a_mixture_takes_lower_triangular_factors_and_samples_from_its_covariances():
    model = make_estimator("GaussianMixture", n_components=1).fit(X)
    covariance = np.diag([1.0, 2, 3, 4, 5]) + 0.5
    model.covariances_[0] = covariance
    assert_allclose(np.cov(model.sample(20_000)[0].T), covariance, atol=0.15)
    model.precisions_cholesky_[0] = np.linalg.cholesky(np.linalg.inv(covariance))
    expected = scipy.stats.multivariate_normal(model.means_[0], covariance).logpdf(NEW)
    assert_allclose(model.score_samples(NEW), expected)


@pytest.mark.parametrize("name", ["KMeans", "KMedians", "KMedoids"])
@pytest.mark.parametrize("center_count", [1, 150])
def test_the_number_of_centers_may_change(name, center_count):
    model, centers = fit_estimator(name), make_clusters(center_count, 5, 1)[0]
    model.cluster_centers_ = centers
    distances = cdist(X, centers, "cityblock" if name == "KMedians" else "euclidean")
    assert_array_equal(model.predict(X), distances.argmin(axis=1))
    assert_allclose(model.transform(X), distances, 1e-5)


def test_edits_apply_on_a_gpu(cuda):
    model = make_estimator("KMeans").fit(X)
    model.cluster_centers_ = centers = make_clusters(40, 5)[0]
    assert_array_equal(model.predict(X), cdist(X, centers).argmin(axis=1))
    model.cluster_centers_ = centers[:, :3]
    with pytest.raises(ValueError, match=r"cluster_centers_ has shape \(40, 3\)"):
        model.predict(X)
    model = make_estimator("Isomap", device="cpu").fit(X)
    on_device = copy.deepcopy(model)
    on_device.device_ = "cuda:0"
    for _ in range(2):
        assert_allclose(on_device.transform(NEW), model.transform(NEW), atol=1e-6)
        model.dist_matrix_ *= 2
        on_device.dist_matrix_ *= 2


def test_the_inverse_follows_an_edited_embedding():
    model = make_estimator("UMAP").fit(X)
    model.inverse_transform(model.embedding_)
    model.embedding_[:] = model.embedding_[::-1].copy()
    assert_allclose(model.inverse_transform(model.embedding_), X, atol=1e-6)


def test_an_edited_metric_applies_or_raises():
    model = NearestNeighbors().fit(X)
    model.kneighbors(NEW)
    model.effective_metric_ = "chebyshev"
    assert_allclose(model.kneighbors(NEW, 1)[0][:, 0], cdist(NEW, X, "chebyshev").min(axis=1))
    model = NearestNeighbors(metric="seuclidean").fit(X)
    model.effective_metric_params_["V"] *= 2
    with pytest.raises(ValueError, match="effective_metric_params_ was edited"):
        model.kneighbors(NEW)


def test_an_edited_feature_count_raises():
    model = NearestNeighbors().fit(X)
    model.n_features_in_ = 3
    with pytest.raises(ValueError, match="the stored rows have 5"):
        model.kneighbors(NEW[:, :3])


def test_cuts_read_and_check_the_linkage_matrix():
    model = make_estimator("AgglomerativeClustering").fit(X)
    expected = model.cut(height=5)
    model.linkage_matrix_[:, 2] *= 10
    assert_array_equal(model.cut(height=50), expected)
    model.linkage_matrix_[3, 0] = 10**6
    with pytest.raises(ValueError, match="linkage_matrix_ must merge each node once"):
        model.cut(2)
