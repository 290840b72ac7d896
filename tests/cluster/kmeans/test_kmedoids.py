"""KMedoids against exhaustive swaps and R's PAM."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, cityblock
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from gpuclust.cluster import KMedoids
from gpuclust.metrics import adjusted_rand_score, pairwise_distances, silhouette_samples
from tests.support.metric_data import GROUPS, INPUTS
from tests.support.paths import REFERENCE


def make_uniform_rows(n_rows=150, dtype="f8"):
    X = np.random.default_rng(0).random((n_rows, 4)).astype(dtype)
    X.setflags(write=False)
    return X


def assert_no_swap_gains(model, distances, weights):
    medoids = model.medoid_indices_
    assert_array_equal(model.labels_, distances[:, medoids].argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ distances[:, medoids].min(axis=1))
    for index in range(len(medoids)):
        rest = distances[:, np.delete(medoids, index)].min(axis=1, initial=np.inf)
        costs = weights @ np.minimum(distances, rest[:, None])
        assert costs[weights > 0].min() > model.inertia_ * (1 - 1e-6)


@pytest.mark.parametrize("init", ["k-medoids++", "build", "heuristic", "random"])
@pytest.mark.parametrize("k", [1, 6])
def test_local_optimum(device, init, k):
    X, weights = make_uniform_rows(dtype="f4"), np.arange(150) % 4
    model = KMedoids(k, init=init, random_state=0).fit(X, sample_weight=weights)
    assert weights[model.medoid_indices_].all()
    assert_no_swap_gains(model, cdist(X, X), weights)
    assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-6)
    assert model.score(X, sample_weight=weights) == -model.inertia_


def test_asymmetric_precomputed_distances():
    distances = pairwise_distances(make_uniform_rows(), metric="kl")
    model = KMedoids(5, metric="precomputed", random_state=0).fit(distances)
    assert_no_swap_gains(model, distances, np.ones(150))
    assert_array_equal(model.predict(distances[:9]), model.labels_[:9])
    from_rows = KMedoids(5, metric="kl", random_state=0).fit(make_uniform_rows())
    assert_array_equal(from_rows.medoid_indices_, model.medoid_indices_)


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference data")
def test_ruspini_equals_r():
    expected = json.loads((REFERENCE / "pam_ruspini.json").read_text())["result"]
    X = pd.read_csv(REFERENCE / "inputs" / "ruspini.csv")
    start = KMedoids(4, init="build", max_iter=0).fit(X)
    assert start.inertia_ / 75 == pytest.approx(expected["objective"]["build"])
    model = KMedoids(4, random_state=0).fit(X)
    assert_array_equal(model.medoid_indices_ + 1, expected["medoids_1based"])
    assert_array_equal(model.labels_ + 1, expected["clustering"])
    assert model.inertia_ / 75 == pytest.approx(expected["objective"]["swap"])
    assert_allclose(silhouette_samples(X, model.labels_), expected["silhouette"], rtol=1e-12)


@pytest.mark.parametrize("metric", INPUTS)
def test_any_metric(metric):
    X = INPUTS[metric]
    model = KMedoids(3, metric=metric, random_state=0).fit(X)
    assert_no_swap_gains(model, pairwise_distances(X, metric=metric), np.ones(90))
    assert type(model.cluster_centers_) is type(X)
    assert_array_equal(model.predict(model.cluster_centers_), [0, 1, 2])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[:8]), model.labels_[:8])
    assert metric != "gower" or adjusted_rand_score(GROUPS, model.labels_) == 1


def test_sampled_inertia_is_close_to_full():
    X = make_uniform_rows(2000)
    whole = KMedoids(5, random_state=0).fit(X)
    first, sampled = (KMedoids(5, sample_size=300, n_init=n, random_state=0).fit(X) for n in (1, 5))
    assert sampled.inertia_ == pytest.approx(cdist(X, sampled.cluster_centers_).min(axis=1).sum())
    assert sampled.inertia_ <= first.inertia_ < 1.06 * whole.inertia_


def test_threads_sparsity_and_offsets_change_nothing():
    X = (make_uniform_rows(1500) * 64).round().astype("f4")
    expected = KMedoids(random_state=0, n_jobs=1).fit(X).medoid_indices_
    for form in (X, X + np.float32(1e5), scipy.sparse.csr_array(X)):
        assert_array_equal(KMedoids(random_state=0, n_jobs=3).fit(form).medoid_indices_, expected)


def test_gpu_budget(cuda, counters):
    X = cuda.xp.asarray(make_uniform_rows(dtype="f4"))
    counters.reset()
    model = KMedoids(3, random_state=0).fit(X)
    assert isinstance(model.labels_, cuda.xp.ndarray)
    assert counters.downloads.largest <= 8 * len(X)
    assert counters.synchronizations <= counters.launches + 10
    assert not counters.unordered_sums


def test_warnings():
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        model = KMedoids(3, random_state=0).fit(np.tile(np.eye(2), (20, 1)))
    assert model.inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        KMedoids(init=np.arange(8), max_iter=1).fit(make_uniform_rows())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 151}, "n_samples=150"),
        ({"n_clusters": 2, "init": [3, 3]}, "distinct row indices"),
        ({"sample_size": 7}, "'sample_size'"),
        ({"method": "alternate"}, "'method'"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(**parameters).fit(make_uniform_rows())


def test_weights_count_as_repeats():
    X, weights = make_uniform_rows(40), np.arange(40) % 3
    weighted = KMedoids(4, init="build").fit(X, sample_weight=weights)
    repeated = KMedoids(4, init="build").fit(np.repeat(X, weights, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)


SHUFFLING_CHECKS = {
    f"check_sample_weight_equivalence_on_{form}_data": "clusters are numbered in row order"
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:Only . distinct clusters")
@parametrize_with_checks(
    [KMedoids(2, init="build")], expected_failed_checks=lambda _: SHUFFLING_CHECKS
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Only . distinct clusters")
def test_estimator_checks_on_gpu(cuda):
    results = check_estimator(KMedoids(2), expected_failed_checks=SHUFFLING_CHECKS, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.full
@pytest.mark.parametrize("metric", ["dtw", "gower", "mahalanobis", "hamming", cityblock])
def test_gpu_input_under_any_metric(cuda, metric):
    X = make_uniform_rows(60).round(1)
    model = KMedoids(3, metric=metric, random_state=0).fit(cuda.xp.asarray(X))
    assert_array_equal(model.cluster_centers_.get(), X[model.medoid_indices_.get()])
    loaded = pickle.loads(pickle.dumps(model))
    assert_no_swap_gains(loaded, pairwise_distances(X, metric=metric, device="cpu"), np.ones(60))
    assert_array_equal(loaded.predict(X), loaded.labels_)


@pytest.mark.parametrize("rounded", [False, True])
def test_tied_distances_reach_a_local_optimum(rounded):
    # Integer coordinates cause ties, which go to the lowest medoid.
    X = np.round(4 * make_uniform_rows()) if rounded else make_uniform_rows()
    model = KMedoids(7, metric="manhattan", random_state=0).fit(X)
    assert_no_swap_gains(model, cdist(X, X, "cityblock"), np.ones(len(X)))


@pytest.mark.parametrize("sample_size", [None, 100])
@pytest.mark.parametrize("metric", ["gower", "nan_euclidean"])
def test_a_nearly_empty_row_is_no_medoid(device, metric, sample_size):
    labels = np.arange(120) % 2
    X = np.random.default_rng(0).normal(size=(120, 8)) + 6 * labels[:, None]
    X[:2, 0], X[:2, 1:] = (0, 6), np.nan
    distances = pairwise_distances(X, metric=metric)
    assert distances[labels == 0].sum(axis=0).argmin() == 0
    model = KMedoids(2, metric=metric, sample_size=sample_size, random_state=0).fit(X)
    assert model.medoid_indices_.min() >= 2
    assert adjusted_rand_score(model.labels_, labels) == 1
    assert_allclose(model.inertia_, distances[:, model.medoid_indices_].min(axis=1).sum())


@pytest.mark.parametrize(
    "parameters",
    [
        {"metric": "nan_euclidean"},
        {"metric": "gower"},
        {"metric": "gower", "types": {0: "asymmetric", 1: "nominal"}, "weights": [2, 1, 3, 1]},
    ],
)
def test_a_candidate_costs_as_much_as_its_worst_completion(parameters):
    X = np.random.default_rng(1).random((25, 4))
    X[:, :2] = (X[:, :2] * [2, 3]).astype(int)
    X[np.arange(12), np.arange(12) % 4] = np.nan
    costs = np.zeros((25, 25))
    for candidate, row in enumerate(X):
        column = np.isnan(row).argmax()
        values = X[~np.isnan(X[:, column]), column]
        completions = np.where(np.isnan(row), values[:, None], row)
        costs[:, candidate] = pairwise_distances(X, completions, **parameters).max(axis=1)
        costs[candidate, candidate] = 0
    options = dict(parameters)
    model = KMedoids(1, metric=options.pop("metric"), metric_params=options, random_state=0)
    for weights in np.random.default_rng(2).random((8, 25)) ** 8:
        model.fit(X, sample_weight=weights)
        assert model.medoid_indices_[0] == (weights @ costs).argmin()


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the reference data")
def test_credit_data_medoids_are_complete():
    frame = pd.read_csv(REFERENCE.parent / "tables" / "credit_data.csv").drop(columns="Status")
    model = KMedoids(2, metric="gower", random_state=0).fit(frame[:1000])
    assert frame.iloc[29].isna().sum() == 5
    assert model.cluster_centers_.notna().all(axis=None)
