"""Isomap and locally linear embedding against scikit-learn and the shape of a Swiss roll."""

import pickle

import numpy as np
import pytest
import sklearn.manifold
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.manifold import Isomap, LocallyLinearEmbedding
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters, make_read_only
from tests.support.mds_data import CLOUD, assert_same_axes

METHODS = ["standard", "modified", "ltsa", "hessian"]
MODELS = [Isomap(), Isomap(n_landmarks=20, random_state=0), LocallyLinearEmbedding(n_neighbors=9)]
ROLL, ANGLE = make_swiss_roll(1200, random_state=0)
SURFACE = make_read_only(ROLL / [1, 1, 9] + ANGLE[:, None] * [0, 0, 3], "f8")
ignore_disconnected = pytest.mark.filterwarnings("ignore:.*connected components")
ignore_sparse_efficiency = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning"
)


def assert_isomap_agrees(X, new, **options):
    actual, expected = Isomap(**options).fit(X), sklearn.manifold.Isomap(**options).fit(X)
    assert_allclose(actual.dist_matrix_, expected.dist_matrix_, atol=1e-9)
    assert_array_equal(actual.dist_matrix_, actual.dist_matrix_.T)
    assert_allclose(actual.embedding_, expected.embedding_, atol=1e-8)
    assert_allclose(actual.transform(new), expected.transform(new), atol=1e-8)
    assert_allclose(actual.kernel_pca_.eigenvalues_, expected.kernel_pca_.eigenvalues_)
    assert_allclose(actual.reconstruction_error(), expected.reconstruction_error())


def test_isomap_equals_scikit_learn(device):
    assert_isomap_agrees(CLOUD[: 280 if device == "cpu" else 45], CLOUD[280:])


@pytest.mark.parametrize(
    "options", [{"n_neighbors": None, "radius": 7}, {"p": 1, "n_components": 3}]
)
def test_isomap_options_equal_scikit_learn(options):
    assert_isomap_agrees(CLOUD[:100], CLOUD[280:] / 2, **options)


def test_isomap_takes_distances():
    X, new = CLOUD[:100], CLOUD[280:]
    assert_isomap_agrees(cdist(X, X), cdist(new, X), metric="precomputed")
    graphs = KNeighborsTransformer().fit(X)
    assert_isomap_agrees(graphs.transform(X), graphs.transform(new), metric="precomputed")


@ignore_sparse_efficiency
def test_isomap_joins_components_as_scikit_learn_does(device):
    X = make_clusters(41, 4, 4)[0]
    with pytest.warns(UserWarning, match="number of connected components"):
        assert_isomap_agrees(X, X[:5] + 0.1, n_neighbors=2)


@ignore_sparse_efficiency
def test_isomap_joins_components_only_if_it_has_their_distances():
    X = make_clusters(60, 4, 4)[0]
    with pytest.warns(UserWarning, match="number of connected components"):
        assert_isomap_agrees(cdist(X, X), cdist(X[:5] + 0.1, X), metric="precomputed")
    with pytest.raises(RuntimeError, match="connected components of the neighbors graph is 4"):
        Isomap(metric="precomputed").fit(kneighbors_graph(X, 6, mode="distance"))
    with pytest.raises(ValueError, match="At most 2000"):
        Isomap(n_neighbors=None, radius=0.5).fit(np.arange(2001.0)[:, None])


def test_landmark_isomap_matches_full_isomap():
    whole = Isomap(n_neighbors=10).fit(ROLL)
    few = Isomap(n_neighbors=10, n_landmarks=50, random_state=0).fit(ROLL)
    assert_allclose(few.dist_matrix_, whole.dist_matrix_[:, few.landmark_indices_])
    assert abs(np.corrcoef(few.embedding_[:, 0], ANGLE**2)[0, 1]) > 0.999
    distances = [cdist(model.embedding_[:200], model.embedding_) for model in (few, whole)]
    assert abs(distances[0] - distances[1]).mean() < 0.02 * distances[1].mean()


def test_landmarks_preserve_planar_distances(device):
    X = CLOUD[:40, :2]
    model = Isomap(n_neighbors=39, n_landmarks=5, random_state=0).fit(X)
    assert_allclose(cdist(model.embedding_, model.embedding_), cdist(X, X), atol=1e-9)
    assert model.reconstruction_error() < 1e-12


@pytest.mark.parametrize("method", METHODS)
def test_lle_equals_scikit_learn(device, method):
    X, new = SURFACE[: 400 if device == "cpu" else 60], SURFACE[-10:]
    options = {"n_neighbors": 14, "method": method, "eigen_solver": "dense"}
    actual = LocallyLinearEmbedding(**options).fit(X)
    expected = sklearn.manifold.LocallyLinearEmbedding(**options).fit(X)
    assert_same_axes(actual.embedding_, expected.embedding_, 1e-4)
    assert_same_axes(actual.transform(new), expected.transform(new), 1e-4)
    assert_allclose(actual.reconstruction_error_, expected.reconstruction_error_, rtol=1e-5)


def compute_r2(embedding, truth):
    design = np.c_[embedding, np.ones(len(embedding))]
    return 1 - np.linalg.lstsq(design, truth)[1] / (len(truth) * truth.var(axis=0))


@pytest.mark.parametrize("method", METHODS)
def test_lle_unrolls(method):
    embedding = LocallyLinearEmbedding(n_neighbors=12, method=method).fit_transform(ROLL)
    assert compute_r2(embedding, ANGLE**2) > 0.99


@pytest.mark.parametrize("n", [100, 300])
def test_ltsa_recovers_planar_data_with_an_outlier(n):
    X = np.vstack([CLOUD[:n, :2], [[30, 30]]])
    embedding = LocallyLinearEmbedding(n_neighbors=10, method="ltsa").fit_transform(X @ CLOUD[:2])
    assert_allclose(compute_r2(embedding, X), 1, atol=1e-9)


def test_lle_reports_components_and_too_few_iterations():
    X, y = make_clusters()
    with pytest.warns(UserWarning, match="3 connected components"):
        embedding = LocallyLinearEmbedding(n_neighbors=12).fit_transform(X)
    assert_allclose(embedding, embedding[y], atol=1e-7)
    with pytest.warns(UserWarning, match="2 connected components, or closed groups"):
        LocallyLinearEmbedding(n_neighbors=2, n_components=1).fit(np.c_[[0, 1, 2, 11, 20, 21, 22]])
    with pytest.raises(ValueError, match="did not converge in 1 iterations"):
        LocallyLinearEmbedding(n_neighbors=12, max_iter=1).fit(ROLL)


@pytest.mark.parametrize("model", MODELS)
def test_transform_is_independent_of_the_batch(model):
    model, new = clone(model).fit(CLOUD[:240]), CLOUD[240:]
    together = model.transform(new)
    assert_array_equal(np.vstack([model.transform(row[None]) for row in new[:9]]), together[:9])
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(new[::-1])[::-1], together)
    assert_allclose(model.transform(CLOUD[:240]), model.embedding_, atol=1e-9)
    assert_array_equal(model.nbrs_.kneighbors(CLOUD[:3], 1)[1].ravel(), [0, 1, 2])


@pytest.mark.parametrize("model", MODELS)
def test_threads_offsets_and_float32(model):
    X = (SURFACE[:700] * 64).round() / 64
    model = clone(model).set_params(random_state=0, n_neighbors=12)
    expected = model.set_params(n_jobs=1).fit_transform(X)
    assert_array_equal(model.set_params(n_jobs=2).fit_transform(X), expected)
    for moved in X + 1.7e9, make_read_only(X + 1e5):
        assert_same_axes(model.fit_transform(moved), expected, 1e-5)
        assert model.embedding_.dtype == moved.dtype


@ignore_disconnected
@pytest.mark.parametrize(
    "model", [Isomap(), *(LocallyLinearEmbedding(n_neighbors=6, method=m) for m in METHODS[:3])]
)
def test_duplicates(model):
    for X in np.full((40, 4), 3.0), np.repeat(np.eye(4), 60, axis=0):
        assert np.isfinite(model.fit_transform(X)).all()
        assert np.isfinite(model.transform(X + 0.1)).all()


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    X = (CLOUD[:40] * 8 + 100).round()
    for model in map(clone, MODELS):
        actual = model.fit_transform(CONTAINERS[container](X))
        assert_allclose(actual, model.fit_transform(X), atol=1e-8)


def test_device_input_gives_device_output(cuda):
    X = cuda.xp.asarray(CLOUD[:30])
    for model in map(clone, MODELS[1:]):
        assert isinstance(model.fit_transform(X), cuda.xp.ndarray)
        assert isinstance(model.transform(X), cuda.xp.ndarray)
        loaded = pickle.loads(pickle.dumps(model))
        assert_allclose(loaded.transform(CLOUD[:30]), loaded.embedding_, atol=1e-9)


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    data, message = BAD_DATA[kind]
    for model in Isomap(), LocallyLinearEmbedding():
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Isomap(radius=1), "Both n_neighbors and radius"),
        (Isomap(n_neighbors=None), "Neither"),
        (Isomap(n_neighbors=20), "n_neighbors < n_samples"),
        (Isomap(n_landmarks=2), "n_landmarks"),
        (Isomap(n_components=21), "exceeds n_samples"),
        (LocallyLinearEmbedding(n_components=5), "output dimension"),
        (LocallyLinearEmbedding(method="hessian"), "at least 6"),
        (LocallyLinearEmbedding(neighbors_algorithm="x"), "neighbors_algorithm"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(CLOUD[:20])


def test_error_names_the_row_beyond_the_radius():
    model = Isomap(n_neighbors=None, radius=9).fit(CLOUD[:30])
    with pytest.raises(ValueError, match="Row 1 has no training row"):
        model.transform(CLOUD[:2] + np.array([[0], [99]]))


def test_oversized_distance_matrix_raises_memory_error():
    with pytest.raises(MemoryError, match=r"GiB.*n_landmarks"):
        Isomap().fit(np.zeros((2_000_000, 8), "f4"))


@ignore_disconnected
@parametrize_with_checks([Isomap(), LocallyLinearEmbedding()])
def test_estimator_checks(estimator, check):
    check(estimator)
