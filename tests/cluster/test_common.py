"""Tests shared by the classical clusterers: the estimator protocol and difficult input."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import cluster
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters, make_read_only

MODELS = [
    cluster.KernelKMeans(3, n_init=3, random_state=0),
    cluster.GeneticKMeans(3, population_size=3, max_generations=2, random_state=0),
    cluster.SelfOrganizingMap(1, 3, n_epochs=5, random_state=0),
    cluster.Chameleon(3, random_state=0),
    cluster.STING(),
    cluster.CLIQUE(5, threshold=0.03),
]
X, LABELS = make_clusters(150, 2)
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def get_expected_failures(model):
    reason = "repeating and shuffling rows changes the initialization"
    failures = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if isinstance(model, cluster.ROCK):
        return {"check_clustering": "its data is continuous, so no two rows share an item"}
    return failures if isinstance(model, tuple(map(type, MODELS[:3]))) else {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [*MODELS[:4], cluster.STING(0.5), MODELS[5], cluster.ROCK()],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@each_model
@pytest.mark.parametrize(
    "rows", [X + 1.7e9, make_read_only(X + 1e5), X * 1e-100, make_read_only(X * 1e25)], ids=range(4)
)
def test_offset_and_scale(model, rows):
    labels = clone(model).fit_predict(rows)
    assert (labels >= 0).mean() > 0.8
    assert adjusted_rand_score(labels[labels >= 0], LABELS[labels >= 0]) > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@each_model
def test_duplicates(model):
    labels = clone(model).fit_predict(np.repeat([[0.0, 0], [9, 0], [0, 9]], 50, axis=0))
    assert adjusted_rand_score(labels, np.arange(150) // 50) == 1
    assert clone(model).fit_predict(np.full((40, 4), 3.0)).shape == (40,)


@each_model
def test_containers_threads_and_pickles(model):
    integers = (4 * X + 20).round()
    fitted = clone(model).set_params(n_jobs=1).fit(integers)
    for name in sorted(set(CONTAINERS) - {"polars"}):
        rows = CONTAINERS[name](integers)
        if get_tags(model).input_tags.sparse or not scipy.sparse.issparse(rows):
            assert_array_equal(clone(model).fit_predict(rows), fitted.labels_, name)
    if hasattr(model, "predict"):
        restored = pickle.loads(pickle.dumps(fitted))
        assert_array_equal(restored.predict(integers[::-1])[::-1], fitted.labels_)


@each_model
def test_bad_data(model):
    for name, (data, pattern) in BAD_DATA.items():
        with pytest.raises(
            (ValueError, TypeError), match=f"{pattern}|Sparse" if "sparse" in name else pattern
        ):
            clone(model).fit(data)


@pytest.mark.parametrize("model", [*MODELS, cluster.ROCK()], ids=lambda model: type(model).__name__)
def test_bad_parameters_are_named(model):
    unchecked = {"verbose", "device", "n_jobs", "metric_params", "degree", "coef0"}
    for name in set(model.get_params()) - unchecked:
        with pytest.raises(ValueError, match=name):
            clone(model).set_params(**{name: "wrong"}).fit(X.round())


@pytest.mark.parametrize(
    "model", [*MODELS, cluster.ROCK(3)], ids=lambda model: type(model).__name__
)
def test_device_input_gives_device_output(model, cuda):
    rows = (
        make_read_only(make_clusters(60, 16)[0], "f4")
        if model in MODELS[:4]
        else (X[:90] / 2).round()
    )
    rows = np.tile(rows, 3) if isinstance(model, cluster.ROCK) else rows
    fitted = clone(model).fit(cuda.xp.asarray(rows))
    assert_array_equal(
        fitted.labels_.get(), clone(model).set_params(device="cpu").fit_predict(rows)
    )
    if hasattr(model, "predict"):
        restored = pickle.loads(pickle.dumps(fitted))
        assert_array_equal(restored.predict(rows), fitted.predict(cuda.xp.asarray(rows)).get())
