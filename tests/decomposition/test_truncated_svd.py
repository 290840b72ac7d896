"""TruncatedSVD against a float64 SVD and scikit-learn, on both devices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.decomposition import TruncatedSVD
from tests.support.datasets import BAD_DATA, CONTAINERS
from tests.support.pca_reference import make_count_data, make_decaying_data

ALGORITHMS = ["randomized", "arpack"]
ATTRIBUTES = ["components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("shape", [(120, 20), (20, 120), (90, 80)])
def test_matches_scikit_learn(device, algorithm, container, shape):
    X = container(make_decaying_data(*shape))
    actual = TruncatedSVD(4, algorithm=algorithm, random_state=0)
    expected = decomposition.TruncatedSVD(4, algorithm="arpack", random_state=0)
    scores = actual.fit_transform(X)
    assert_allclose(scores, expected.fit_transform(X), atol=1e-7)
    assert_array_equal(scores[::-1], actual.transform(X[::-1]))
    assert_allclose(actual.inverse_transform(scores), expected.inverse_transform(scores), atol=1e-7)
    for name in ATTRIBUTES:
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-7, err_msg=name)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e3), ("f4", 1e5), ("f8", 1.7e9)])
@pytest.mark.parametrize("shape", [(500, 6), (330, 320)])
def test_offset(algorithm, container, dtype, offset, shape):
    X = (make_decaying_data(*shape) * 10 + offset).astype(dtype)
    _, values, axes = np.linalg.svd(X.astype("f8"), full_matrices=False)
    svd = TruncatedSVD(4, algorithm=algorithm, random_state=0).fit(container(X))
    assert svd.components_.dtype == dtype
    assert_allclose(svd.singular_values_, values[:4], rtol=1e-3)
    assert_allclose(abs(svd.components_ @ axes[:4].T), np.eye(4), atol=1e-2)
    variances = ((X - X.mean(axis=0, dtype="f8")) @ axes[:4].T).var(axis=0)
    assert_allclose(svd.explained_variance_, variances, atol=5e-3 * variances.max())


def test_lanczos_on_sparse_counts():
    X = make_count_data(400, 350)
    values = np.linalg.svd(X.toarray().astype("f8"), compute_uv=False)
    fits = [TruncatedSVD(5, algorithm="arpack", random_state=0, n_jobs=n).fit(X) for n in (1, 3)]
    assert_allclose(fits[0].singular_values_, values[:5], rtol=1e-5)
    assert_array_equal(fits[0].components_, fits[1].components_)


@pytest.mark.parametrize("X", [np.zeros((5, 4)), np.full((5, 4), 3.0), np.ones((1, 4))])
def test_degenerate_rows(X):
    svd = TruncatedSVD(2).fit(X)
    assert_allclose(svd.components_ @ svd.components_.T, np.eye(min(2, len(X))), atol=1e-12)
    assert_allclose(svd.inverse_transform(svd.transform(X)), X, atol=1e-12)
    assert not svd.explained_variance_ratio_.any()


def test_device_arrays_stay_on_device(cuda):
    X = make_decaying_data(dtype="f4")
    svd = TruncatedSVD(3, random_state=0)
    scores = svd.fit_transform(cuda.xp.asarray(X))
    assert isinstance(svd.components_, cuda.xp.ndarray)
    assert_array_equal(pickle.loads(pickle.dumps(svd)).transform(X), scores.get())


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X = make_count_data(40, 8, 3).toarray().astype("f8")
    expected = TruncatedSVD().fit_transform(X)
    assert_allclose(TruncatedSVD().fit_transform(CONTAINERS[container](X)), expected, atol=1e-9)


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    with pytest.raises(ValueError, match=BAD_DATA[kind][1]):
        TruncatedSVD().fit(BAD_DATA[kind][0])


@pytest.mark.parametrize(
    "parameters",
    [{"n_components": 21}, {"n_components": 20, "algorithm": "arpack"}, {"n_iter": -1}],
)
def test_bad_parameters(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        TruncatedSVD(**parameters).fit(make_decaying_data())


@parametrize_with_checks([TruncatedSVD()])
def test_estimator_checks(estimator, check):
    check(estimator)
