"""GaussianMixture against scikit-learn and SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.mixture import GaussianMixture
from tests.support.kmeans_data import make_gaussian_clusters, make_low_rank_rows

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_both(X, *arguments, **settings):
    actual = GaussianMixture(*arguments, **settings).fit(X)
    return actual, mixture.GaussianMixture(*arguments, **settings).fit(X.astype("f8"))


def assert_same(actual, reference, tolerance):
    for name in ATTRIBUTES:
        expected = getattr(reference, name)
        assert_allclose(getattr(actual, name), expected, atol=tolerance * abs(expected).max())
    assert (actual.n_iter_, actual.converged_) == (reference.n_iter_, reference.converged_)
    assert_allclose(actual.lower_bounds_[1:], reference.lower_bounds_[1:], rtol=tolerance)


@pytest.mark.parametrize("cov_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_same_seed_gives_scikit_learns_fit(cov_type, init):
    X = make_low_rank_rows(500, 13, "f8")
    actual, reference = fit_both(
        X, 3, covariance_type=cov_type, init_params=init, n_init=2, random_state=0
    )
    # From single rows, scikit-learn initializes a tied covariance to the uncentered Gram matrix.
    if cov_type != "tied" or init in ("kmeans", "random"):
        assert_same(actual, reference, 1e-7)
    for name in ATTRIBUTES:
        setattr(reference, name, getattr(actual, name))
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(
            getattr(actual, method)(X + 1), getattr(reference, method)(X + 1), atol=1e-9
        )


@unconverged
@pytest.mark.parametrize(
    ("cov_type", "dtype"),
    [
        ("full", "f4"),
        ("diag", "f4"),
        *(pytest.param(cov_type, "f8", marks=pytest.mark.full) for cov_type in COVARIANCE_TYPES),
    ],
)
def test_iterations_on_each_device(device, cov_type, dtype):
    X = make_low_rank_rows(9000 if device == "cpu" else 200, 13, dtype)
    init = {"init_params": "random", "means_init": X[:3], "random_state": 0}
    actual, reference = fit_both(X, 3, covariance_type=cov_type, max_iter=4, **init)
    assert_same(actual, reference, 1e-3 if dtype == "f4" else 1e-8)
    assert_allclose(actual.predict_proba(X[:70]), reference.predict_proba(X[:70]), atol=1e-3)
    assert actual.means_.dtype == actual.score_samples(X[:1]).dtype == dtype


@pytest.mark.parametrize("n_features", [1, 5, 6, 7, 8, 23])
def test_one_component_is_the_sample_gaussian(n_features):
    X = make_low_rank_rows(301, n_features, "f8")
    model = GaussianMixture(reg_covar=0).fit(X)
    expected = multivariate_normal(X.mean(axis=0), np.cov(X.T, ddof=0))
    assert_allclose(model.score_samples(X), expected.logpdf(X))


@unconverged
@pytest.mark.parametrize("cov_type", COVARIANCE_TYPES)
def test_explicit_init_and_warm_start(cov_type):
    X = make_low_rank_rows(300, 13, "f8")
    first = GaussianMixture(
        3, covariance_type=cov_type, max_iter=2, random_state=0, warm_start=True
    )
    inputs = {"weights_init": first.fit(X).weights_}
    inputs |= {"means_init": first.means_, "precisions_init": first.precisions_}
    actual, reference = fit_both(X, 3, covariance_type=cov_type, max_iter=2, tol=0, **inputs)
    assert_same(actual, reference, 1e-8)
    assert_allclose(first.set_params(tol=0).fit(X).means_, actual.means_)
    with pytest.raises(ValueError, match="warm_start needs"):
        first.set_params(n_components=2).fit(X)


@pytest.mark.parametrize("cov_type", COVARIANCE_TYPES)
def test_samples_follow_the_model(cov_type):
    model = GaussianMixture(2, covariance_type=cov_type, random_state=0).fit(
        make_low_rank_rows(400, 3, "f8")
    )
    rows, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / 60_000, model.weights_, atol=0.01)
    for index in range(2):
        shape = model.covariances_ if cov_type == "tied" else model.covariances_[index]
        expected = shape if np.ndim(shape) == 2 else shape * np.eye(3)
        assert_allclose(rows[labels == index].mean(axis=0), model.means_[index], atol=0.05)
        assert_allclose(np.cov(rows[labels == index].T), expected, atol=0.04 * expected.max())


def test_bic_finds_the_number_of_groups():
    X = make_gaussian_clusters(600, 4)[0]
    assert np.argmin([GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 6)]) == 2


@pytest.mark.parametrize("cov_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(("offset", "dtype"), [(1e5, "f4"), (1.7e9, "f8")])
def test_large_offsets(cov_type, offset, dtype):
    X, groups = make_gaussian_clusters()
    moved = (X + offset).astype(dtype)
    model = GaussianMixture(3, covariance_type=cov_type, random_state=0)
    assert adjusted_rand_score(model.fit_predict(moved), groups) == 1
    plain = GaussianMixture(3, covariance_type=cov_type, random_state=0).fit(
        moved.astype("f8") - offset
    )
    assert_allclose(model.covariances_, plain.covariances_, atol=1e-5)


def test_rank_deficiency_duplicates_and_far_rows():
    random = np.random.default_rng(0)
    flat = (random.normal(size=(500, 4)) @ random.normal(size=(4, 13)) * 30).astype("f4")
    assert np.isfinite(GaussianMixture(2, random_state=0).fit(flat).score(flat))
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        model = GaussianMixture(2, random_state=0).fit(np.full((40, 13), 3, "f4"))
    assert_allclose(model.covariances_[0], 1e-6 * np.eye(13))
    assert_allclose(model.predict_proba(np.full((1, 13), 1e30, "f4")).sum(), 1)


@pytest.mark.parametrize("cov_type", ["full", "diag"])
def test_collapse_is_reported(device, cov_type):
    X = make_low_rank_rows(64, 13)
    X[:, 4] = 2
    with pytest.raises(ValueError, match=r"ill-defined.*reg_covar"):
        GaussianMixture(2, covariance_type=cov_type, reg_covar=0, init_params="random").fit(X)


def test_threads_and_batches_change_no_bit():
    X = make_low_rank_rows(9000, 13)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        one, three = (
            GaussianMixture(4, max_iter=3, tol=0, random_state=0, n_jobs=jobs).fit(X)
            for jobs in (1, 3)
        )
    assert_array_equal(one.covariances_, three.covariances_)
    assert_array_equal(one.predict_proba(X[6::-1])[::-1], one.predict_proba(X)[:7])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 11}, "n_samples >= n_components"),
        ({"covariance_type": "round"}, "covariance_type"),
        ({"init_params": "best"}, "init_params"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"weights_init": [0.5]}, "add up to 1"),
        ({"means_init": [[0]]}, "means_init.*shape"),
        ({"precisions_init": [[[1, 2], [2, 1]]]}, "positive-definite"),
        ({"precisions_init": [[[2, 1], [0, 2]]]}, "symmetric"),
        ({"precisions_init": [0], "covariance_type": "spherical"}, "positive"),
    ],
)
def test_bad_arguments(settings, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**settings).fit(make_low_rank_rows(10, 2, "f8"))


def test_oversized_covariances_raise_memory_error():
    with pytest.raises(MemoryError, match="diag"):
        GaussianMixture().fit(np.zeros((2, 10**6), "f4"))


def test_gpu_stops_where_the_cpu_does_within_its_budgets(cuda, counters):
    X = make_low_rank_rows(300, 13)
    on_cpu = GaussianMixture(2, random_state=0, device="cpu").fit(X)
    model = GaussianMixture(2, random_state=0).fit(cuda.xp.asarray(X))
    # k-means++ downloads an input this small once, with its weights.
    assert counters.downloads.bytes < X.nbytes + 8 * len(X) + 2000
    assert counters.unordered_sums == 0
    assert_same(pickle.loads(pickle.dumps(model)), on_cpu, 1e-3)
    sync_counts = []
    for max_iter in (1, 21):
        counters.reset()
        with pytest.warns(ConvergenceWarning):
            GaussianMixture(2, random_state=0, max_iter=max_iter, tol=0).fit(X)
        sync_counts.append(counters.synchronizations)
        assert counters.uploads.bytes < 1.2 * X.nbytes
    assert sync_counts[1] - sync_counts[0] <= 2


@unconverged
@parametrize_with_checks([GaussianMixture(), GaussianMixture(2, covariance_type="diag")])
def test_estimator_checks(estimator, check):
    check(estimator)
