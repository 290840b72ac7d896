"""KernelKMeans against distances in feature space taken from the whole kernel matrix."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, pairwise_kernels

from gpuclust.cluster import KernelKMeans, KMeans
from gpuclust.cluster._kmeans import kernel_kmeans, kernel_lloyd
from tests.support.datasets import make_clusters, make_read_only


def compute_squared_distances(gram, labels, weights):
    memberships = np.eye(labels.max() + 1)[labels] * weights[:, None]
    memberships /= memberships.sum(axis=0)
    return (
        gram.diagonal()[:, None]
        - 2 * gram @ memberships
        + (memberships.T @ gram @ memberships).diagonal()
    )


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(kernel_kmeans, "_SAMPLE_ROWS", 50)
    monkeypatch.setattr(kernel_lloyd, "_COLUMNS", 70)
    monkeypatch.setattr(kernel_lloyd, "get_block_size", lambda *_: 80)


def assert_is_fixed_point(model, X, gram, weights):
    distances = compute_squared_distances(gram, model.labels_, weights)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1) @ weights, 1e-5)
    assert_array_equal(model.predict(X), model.labels_)


def test_separates_concentric_circles(device, small_blocks):
    X, rings = make_circles(140, factor=0.2, noise=0.04, random_state=0)
    model = KernelKMeans(2, gamma=3, n_init=4, random_state=0).fit(make_read_only(X))
    assert adjusted_rand_score(model.labels_, rings) == 1
    assert adjusted_rand_score(KMeans(2, device="cpu", random_state=0).fit_predict(X), rings) < 0.3
    assert_is_fixed_point(
        model, make_read_only(X), pairwise_kernels(X, metric="rbf", gamma=3), np.ones(140)
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear", "cosine"])
def test_ends_at_a_fixed_point(kernel, small_blocks):
    X, weights = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) % 3 * 0.7
    model = KernelKMeans(5, kernel=kernel, n_init=2, random_state=0).fit(X, sample_weight=weights)
    gram = pairwise_kernels(X, metric=kernel, gamma=model.gamma_, filter_params=True)
    assert_is_fixed_point(model, X, gram, weights)
    assert model.n_iter_ > 2


def test_each_step_matches_reference():
    X = np.random.default_rng(0).normal(size=(150, 2))
    gram, weights = pairwise_kernels(X, metric="rbf"), np.ones(150)
    labels = init = np.arange(150, dtype="i4") % 6
    for n_iter in (1, 2, 3):
        labels = compute_squared_distances(gram, labels, weights).argmin(axis=1)
        assert_array_equal(
            kernel_lloyd.run_kernel_lloyd(gram, init, weights, 6, n_iter).labels, labels
        )


def test_precomputed_callable_and_sparse_agree(small_blocks):
    X = np.pad(make_clusters(60, 4)[0], [(0, 0), (0, 140)])
    settings, gram = (
        {"n_clusters": 4, "random_state": 0},
        pairwise_kernels(X, metric="rbf", gamma=0.1),
    )
    expected = KernelKMeans(gamma=0.1, **settings).fit_predict(X)
    for kernel, data in [
        ("precomputed", gram),
        ("rbf", scipy.sparse.csr_matrix(X)),
        (lambda a, b: np.exp(-0.1 * (a - b) @ (a - b)), X),
    ]:
        model = KernelKMeans(kernel=kernel, gamma=0.1, **settings).fit(data)
        assert_array_equal(model.labels_, expected)
        assert_array_equal(model.predict(data[:7]), expected[:7])


def test_linear_kernel_is_offset_invariant():
    X, labels = make_clusters()
    model = KernelKMeans(3, kernel="linear", random_state=0).fit(X + 1.7e9)
    assert model.inertia_ == pytest.approx(KMeans(3, init=X[:3]).fit(X).inertia_)
    assert adjusted_rand_score(model.labels_, labels) == 1


def test_empty_cluster_is_relocated():
    X = np.array([[0.0], [1], [2], [50]])
    fit = kernel_lloyd.run_kernel_lloyd(X @ X.T, np.zeros(4, "i4"), np.ones(4), 2, 10)
    assert fit.labels.tolist() == [0, 0, 0, 1]


def test_too_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert KernelKMeans(3, random_state=0).fit(np.eye(2).repeat(9, axis=0)).inertia_ < 1e-9


def test_a_kernel_must_be_symmetric():
    with pytest.raises(ValueError, match="symmetric"):
        KernelKMeans(2, kernel="precomputed").fit(np.tri(4))
