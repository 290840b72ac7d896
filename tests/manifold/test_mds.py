"""Classical scaling and SMACOF against scikit-learn, R and PCA."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.manifold
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust._arrays import to_host
from gpuclust.manifold import MDS, ClassicalMDS
from tests.support.datasets import (
    BAD_DATA,
    CONTAINERS,
    compute_purity,
    make_clusters,
    make_read_only,
)
from tests.support.mds_data import CLOUD, assert_same_axes
from tests.support.paths import REFERENCE


def load_r_result(answer, data):
    if not REFERENCE.exists():
        pytest.skip("R's answers are absent")
    result = json.loads((REFERENCE / f"{answer}.json").read_text())["result"]
    return result, pd.read_csv(REFERENCE / "inputs" / f"{data}.csv", index_col=0).to_numpy()


def test_classical_equals_pca(device):
    X = CLOUD[:150]
    expected = PCA(3).fit(X)
    for metric, data in ("euclidean", X), ("precomputed", make_read_only(cdist(X, X), "f8")):
        model = ClassicalMDS(3, metric=metric).fit(data)
        assert_same_axes(model.embedding_, expected.transform(X))
        assert_allclose(model.eigenvalues_, expected.singular_values_**2)
        assert_allclose(model.dissimilarity_matrix_, cdist(X, X))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_classical_equals_scikit_learn(metric):
    actual = ClassicalMDS(3, metric=metric).fit(CLOUD)
    expected = sklearn.manifold.ClassicalMDS(3, metric=metric).fit(CLOUD)
    assert_allclose(actual.embedding_, expected.embedding_, atol=1e-9)
    assert_allclose(actual.eigenvalues_, expected.eigenvalues_)


def test_classical_equals_r_and_zeroes_negative_axes():
    answer, distances = load_r_result("cmdscale_eurodist", "eurodist")
    with pytest.warns(UserWarning, match="9 of the first 21 eigenvalues are negative"):
        model = ClassicalMDS(21, metric="precomputed").fit(distances)
    assert_same_axes(model.embedding_[:, :2], np.array(answer["points"]))
    assert_allclose(model.eigenvalues_, answer["eig"], atol=1e-6)
    assert_array_equal(model.embedding_[:, 11:], 0)


def test_large_negative_eigenvalue_is_not_selected():
    ring = np.minimum(
        *np.sort([distances := cdist(*[np.arange(200)[:, None]] * 2), 200 - distances], axis=0)
    )
    centering = np.eye(200) - 1 / 200
    expected = np.linalg.eigvalsh(-centering @ ring**2 @ centering / 2)
    assert -expected[0] > expected[-3]
    assert_allclose(ClassicalMDS(4, metric="precomputed").fit(ring).eigenvalues_, expected[:-5:-1])


def test_axes_beyond_the_rank_are_zero():
    X = CLOUD[:150, :2] @ CLOUD[:2, :3]
    for metric, data in ("euclidean", X), ("precomputed", cdist(X, X)):
        embedding = ClassicalMDS(5, metric=metric).fit_transform(data)
        assert_array_equal(embedding[:, 2:], 0)
        assert_allclose(pdist(embedding), pdist(X))


@pytest.mark.parametrize("metric_mds", [True, False])
def test_smacof_equals_scikit_learn(device, metric_mds):
    X = CLOUD[: 90 if device == "cpu" else 35]
    options = {"metric_mds": metric_mds, "init": "random", "random_state": 0, "eps": 1e-3}
    actual, expected = MDS(**options).fit(X), sklearn.manifold.MDS(**options).fit(X)
    assert actual.n_iter_ == expected.n_iter_
    assert_allclose(actual.embedding_, expected.embedding_, atol=1e-7)
    assert_allclose(actual.stress_, expected.stress_)


@pytest.mark.parametrize(
    "options",
    [
        {"init": "classical_mds", "n_components": 3},
        {"init": "random", "n_init": 3, "normalized_stress": True, "max_iter": 20},
        {"init": "random", "n_init": 2, "metric_mds": False, "metric": "manhattan", "max_iter": 20},
    ],
)
def test_options_with_ties_and_duplicates_equal_scikit_learn(options):
    X = np.vstack([CLOUD[:90], CLOUD[:3]]).round()
    options = {"random_state": 1} | options
    actual, expected = MDS(**options).fit(X), sklearn.manifold.MDS(**options).fit(X)
    assert_allclose(actual.embedding_, expected.embedding_, atol=1e-5)
    assert_allclose(actual.stress_, expected.stress_, rtol=1e-6)


def test_non_metric_stress_is_as_low_as_in_r():
    answer, data = load_r_result("isomds_swiss", "swiss")
    X = data[:, 1:]
    model = MDS(metric_mds=False, eps=1e-9).fit(X, init=answer["init"])
    distances = pdist(model.embedding_)[np.argsort(pdist(X))]
    errors = distances - isotonic_regression(distances).x
    kruskal = np.sqrt((errors**2).sum() / (distances**2).sum())
    assert kruskal <= answer["isoMDS"]["stress"] / 100
    assert_allclose(model.stress_, kruskal, rtol=1e-2)


def test_non_metric_undoes_a_monotone_distortion():
    true = pdist(CLOUD[:60, :2])
    model = MDS(metric_mds=False, metric="precomputed", init="classical_mds", eps=1e-9)
    assert np.corrcoef(pdist(model.fit_transform(squareform(true**3))), true)[0, 1] > 0.9999


def test_legacy_parameter_names():
    square = cdist(CLOUD[:20], CLOUD[:20])
    expected = MDS(metric_mds=False, metric="precomputed", random_state=0).fit_transform(square)
    older = MDS(metric=False, dissimilarity="precomputed", random_state=0)
    assert_array_equal(older.fit_transform(square), expected)


@pytest.mark.parametrize(
    "model", [ClassicalMDS(), ClassicalMDS(metric="manhattan"), MDS(init="classical_mds")]
)
def test_offsets_scales_and_duplicates(model):
    X, y = make_clusters(120)
    moved = [
        X + 1.7e9,
        X * 1e140,
        X * 1e-140,
        make_read_only(X + 1e5),
        make_read_only(X * 1e25),
        make_read_only(X * 1e-25),
    ]
    for data in moved:
        embedding = model.fit_transform(data)
        assert embedding.dtype == data.dtype
        assert compute_purity(embedding, y) == 1
    assert_array_equal(model.fit_transform(np.full((40, 4), 3.0)), 0)


def test_non_metric_embeds_equal_rows_at_zero():
    assert_array_equal(MDS(metric_mds=False).fit_transform(np.full((40, 4), 3.0)), 0)


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X = (CLOUD[:30] * 8 + 100).round()
    for model in ClassicalMDS(), MDS(random_state=0, max_iter=5):
        actual = model.fit_transform(CONTAINERS[container](X))
        assert_allclose(actual, model.fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("metric_mds", [True, False])
def test_seeded_result_is_independent_of_thread_count(metric_mds):
    X = np.random.default_rng(1).normal(size=(700, 5))
    options = {"metric_mds": metric_mds, "max_iter": 3, "random_state": 0}
    one, two = (MDS(n_jobs=n, **options).fit(X) for n in (1, 2))
    assert_array_equal(one.embedding_, two.embedding_)


def test_dissimilarity_matrix_ignores_later_writes():
    X = CLOUD[:20].copy()
    model = MDS(max_iter=1).fit(X)
    X[:] = 0
    for fitted in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(fitted.dissimilarity_matrix_, cdist(CLOUD[:20], CLOUD[:20]))


def test_gpu_synchronizes_once_in_ten_iterations(cuda, counters):
    X, waits = cuda.xp.asarray(make_read_only(CLOUD[:30])), []
    for max_iter in 10, 30:
        counters.reset()
        embedding = MDS(max_iter=max_iter, eps=0, random_state=0).fit_transform(X)
        waits.append(counters.synchronizations)
    assert waits[1] - waits[0] <= 2
    assert isinstance(embedding, cuda.xp.ndarray)
    expected = MDS(max_iter=30, eps=0, random_state=0, device="cpu").fit_transform(CLOUD[:30])
    assert_allclose(to_host(embedding), expected, atol=1e-3)


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    data, message = BAD_DATA[kind]
    for model in ClassicalMDS(), MDS():
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(data)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MDS(metric="precomputed"), np.arange(9).reshape(3, 3), "must be symmetric"),
        (ClassicalMDS(metric="precomputed"), np.ones((3, 4)), "square"),
        (ClassicalMDS(metric="precomputed"), -np.ones((3, 3)), "Negative"),
        (ClassicalMDS(4), np.eye(3), "exceeds n_samples"),
        (ClassicalMDS(metric="kl"), np.eye(3) + 1, "not symmetric"),
        (MDS(metric="cosine", dissimilarity="euclidean"), np.eye(3), "both"),
        (MDS(normalized_stress="yes"), np.eye(3), "normalized_stress"),
    ],
)
def test_bad_parameters(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(data)


@pytest.mark.parametrize(
    ("start", "message"), [(np.eye(2), "shape"), (np.ones((3, 2)), "rows of init are equal")]
)
def test_invalid_init_raises(start, message):
    with pytest.raises(ValueError, match=message):
        MDS().fit(np.eye(3), init=start)


def test_only_quadratic_methods_raise_memory_error():
    X = np.arange(2_000_000.0)[:, None]
    for model in MDS(), ClassicalMDS(metric="manhattan"):
        with pytest.raises(MemoryError, match=r"GiB.*n_landmarks"):
            model.fit(X)
    assert_allclose(np.ptp(ClassicalMDS(1).fit_transform(X)), len(X) - 1)


@parametrize_with_checks([ClassicalMDS(), MDS(max_iter=5)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_default_initialization_is_classical():
    expected = MDS(init="classical_mds").fit_transform(CLOUD[:30])
    assert_array_equal(MDS().fit_transform(CLOUD[:30]), expected)
