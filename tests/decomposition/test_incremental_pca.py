"""IncrementalPCA against scikit-learn's and against PCA, on both devices."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.decomposition import IncrementalPCA
from tests.support.datasets import BAD_DATA, CONTAINERS
from tests.support.pca_reference import fit_reference, make_count_data, make_decaying_data

ATTRIBUTES = [
    "components_",
    "singular_values_",
    "explained_variance_",
    "explained_variance_ratio_",
    "mean_",
    "var_",
    "n_samples_seen_",
    "n_components_",
    "batch_size_",
]


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("shape", "n_components", "size"),
    [((123, 20), 4, 30), ((123, 8), None, None), ((700, 60), 5, None), ((150, 200), 5, 70)],
)
def test_matches_scikit_learn(device, container, shape, n_components, size):
    X = make_decaying_data(*shape, decay=0.9)
    actual = IncrementalPCA(n_components, batch_size=size, whiten=True).fit(container(X))
    expected = decomposition.IncrementalPCA(n_components, batch_size=size, whiten=True).fit(X)
    for name in ATTRIBUTES:
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9, err_msg=name)
    scores = actual.transform(container(X))
    assert_allclose(scores, expected.transform(X), atol=1e-8)
    assert_allclose(actual.inverse_transform(scores), expected.inverse_transform(scores), atol=1e-8)


def test_partial_fit_continues_after_a_pickle(device):
    X, pca = make_decaying_data(), IncrementalPCA(3)
    for batch in np.split(X, 4):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(batch)))
    assert_array_equal(pca.components_, IncrementalPCA(3, batch_size=30).fit(X).components_)


def test_noise_variance_covers_every_batch():
    X = make_decaying_data(600)
    pca = IncrementalPCA(5, batch_size=50).fit(X)
    assert_allclose(pca.noise_variance_, fit_reference(X, 5).noise_variance_, rtol=0.01)
    assert_allclose(pca.get_covariance() @ pca.get_precision(), np.eye(20), atol=1e-10)


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e4), ("f8", 1.7e9)])
def test_offset(device, dtype, offset):
    X, pca = (make_decaying_data(300, 5) + offset).astype(dtype), IncrementalPCA()
    for batch in np.split(X, 10):
        pca.partial_fit(batch)
    centered = X - X[0]
    assert_allclose(pca.explained_variance_, fit_reference(centered).explained_variance_, rtol=1e-6)
    assert_allclose(pca.transform(X), fit_reference(centered).transform(centered), atol=1e-5)
    assert pca.transform(X).dtype == dtype


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whitening_leaves_null_directions_at_zero(dtype):
    X = (make_decaying_data(200, 4) @ np.random.default_rng(0).normal(size=(4, 9))).astype(dtype)
    scores = IncrementalPCA(7, whiten=True, batch_size=20).fit_transform(X)
    assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 1, 1, 0, 0, 0], atol=1e-4)


def test_fit_does_not_upcast_its_input():
    X = np.random.default_rng(0).integers(0, 255, (200_000, 32), "u1")
    tracemalloc.start()
    IncrementalPCA(2, batch_size=5000).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_rejected_batch_leaves_model_unchanged():
    X = make_decaying_data()
    pca = IncrementalPCA(3).partial_fit(X)
    before = pickle.dumps(pca)
    for batch, pattern in [(X * np.nan, "NaN"), (X[:, 1:], "19 features")]:
        with pytest.raises(ValueError, match=pattern):
            pca.partial_fit(batch)
    with pytest.raises(ValueError, match="changed from 3 to 4"):
        pca.set_params(n_components=4).partial_fit(X)
    assert pickle.dumps(pca.set_params(n_components=3)) == before
    with pytest.raises(ValueError, match="batch number of samples 2"):
        IncrementalPCA(3).partial_fit(X[:2])


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X, pca = make_count_data(60, 8, 3).toarray().astype("f8"), IncrementalPCA(2, batch_size=25)
    assert_allclose(pca.fit_transform(CONTAINERS[container](X)), pca.fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    with pytest.raises(ValueError, match=BAD_DATA[kind][1]):
        IncrementalPCA().fit(BAD_DATA[kind][0])


@parametrize_with_checks([IncrementalPCA()])
def test_estimator_checks(estimator, check):
    check(estimator)
