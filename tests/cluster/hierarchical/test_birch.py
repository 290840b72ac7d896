"""Birch against scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust.cluster import Birch
from tests.support.datasets import BAD_DATA, CONTAINERS, make_clusters, make_read_only

X = make_read_only(make_clusters(600, 4)[0], "f8")


def sort_centers(centers):
    return centers[np.lexsort(centers.round(6).T)]


@pytest.mark.parametrize(("threshold", "branching"), [(0.5, 50), (0.3, 3), (1, 4), (1.5, 7)])
def test_equals_scikit_learn(threshold, branching):
    options = {"threshold": threshold, "branching_factor": branching, "n_clusters": 5}
    actual, expected = Birch(**options).fit(X), sklearn.cluster.Birch(**options).fit(X)
    # Rounding decides which half of a split node comes first in scikit-learn.
    assert_allclose(
        sort_centers(actual.subcluster_centers_), sort_centers(expected.subcluster_centers_)
    )
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    assert_allclose(actual.subcluster_sizes_ @ actual.subcluster_centers_, X.sum(axis=0))


def test_predict_and_transform(device):
    data, labels = make_clusters(120, 14)
    model = Birch(threshold=2).fit(data)
    distances = cdist(data + 0.3, model.subcluster_centers_)
    assert adjusted_rand_score(model.labels_, labels) == 1
    assert_allclose(model.transform(data + 0.3), distances)
    assert_array_equal(
        model.predict(data + 0.3), model.subcluster_labels_[distances.argmin(axis=1)]
    )


def test_device_input_gives_device_output(cuda):
    data, labels = make_clusters(60, 14)
    model = Birch(threshold=2).fit(cuda.xp.asarray(data[:30])).partial_fit(cuda.xp.asarray(data))
    assert adjusted_rand_score(model.labels_.get(), labels) == 1
    assert model.subcluster_sizes_.get().sum() == 90


def test_partial_fit_equals_fit_across_pickles():
    expected, model = Birch(branching_factor=2).fit(X), Birch(branching_factor=2)
    for batch in np.array_split(X, 7):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    assert_array_equal(model.subcluster_centers_, expected.subcluster_centers_)
    assert_array_equal(model.labels_, expected.labels_[-len(batch) :])
    model.set_params(n_clusters=6).partial_fit()
    assert len(set(model.predict(X))) == 6
    with pytest.raises(ValueError, match="branching_factor"):
        model.set_params(branching_factor=9).partial_fit(X)
    with pytest.raises(NotFittedError):
        Birch().partial_fit()


def test_other_final_steps():
    final = sklearn.cluster.AgglomerativeClustering(4, linkage="complete")
    model = Birch(n_clusters=final).fit(X)
    assert not hasattr(final, "labels_")
    assert_array_equal(model.subcluster_labels_, final.fit_predict(model.subcluster_centers_))
    model = Birch(n_clusters=None, compute_labels=False)
    assert_array_equal(model.fit_predict(X), cdist(X, model.subcluster_centers_).argmin(axis=1))
    assert not hasattr(model, "labels_")


def test_offsets_change_no_subcluster():
    assert_array_equal(Birch().fit(X + 1.7e9).subcluster_sizes_, Birch().fit(X).subcluster_sizes_)
    data, labels = make_clusters()
    model = Birch().fit((data + 1e5).astype("f4"))
    assert model.subcluster_centers_.dtype == np.float32
    assert adjusted_rand_score(model.labels_, labels) == 1


def test_too_few_subclusters():
    with pytest.warns(ConvergenceWarning, match="Decrease the threshold"):
        model = Birch().fit(np.full((40, 4), 3.0))
    assert_array_equal(model.subcluster_centers_, [[3] * 4])


def test_wide_sparse_rows():
    wide = scipy.sparse.random(80, 300, 0.05, "csr", random_state=0)
    sparse, dense = Birch().fit(wide), Birch().fit(wide.toarray())
    assert_array_equal(sparse.subcluster_centers_, dense.subcluster_centers_)
    assert_array_equal(sparse.labels_, dense.labels_)


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container):
    data = np.random.default_rng(0).integers(9, size=(40, 3)).astype("f8")
    assert_array_equal(Birch().fit_predict(CONTAINERS[container](data)), Birch().fit_predict(data))


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data(kind):
    data, pattern = BAD_DATA[kind]
    with pytest.raises(ValueError, match=pattern):
        Birch().fit(data)


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", 0), ("branching_factor", 1), ("n_clusters", "all"), ("compute_labels", None)],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        Birch(**{name: value}).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([Birch()])
def test_estimator_checks(estimator, check):
    check(estimator)
