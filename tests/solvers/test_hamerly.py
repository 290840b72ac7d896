"""The assignment step for few centers: shapes, batches, and validation of unchecked rows."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust.cluster import KMeans


def make_rows(n_rows, n_features, dtype="f8"):
    return np.random.default_rng(0).normal(size=(n_rows, n_features)).astype(dtype)


@pytest.mark.parametrize("n_features", [1, 15, 16, 47, 600])
@pytest.mark.parametrize("k", [1, 3, 8])
def test_any_shape_and_batch(n_features, k):
    X = make_rows(67, n_features)
    model = KMeans(k, random_state=0).fit(X)
    distances = cdist(X, model.cluster_centers_)
    assert_allclose(model.transform(X), distances, rtol=1e-13)
    assert_array_equal(model.predict(X), distances.argmin(axis=1))
    for n_rows in (1, 2, 17):
        assert_array_equal(model.transform(X[-n_rows:]), model.transform(X)[-n_rows:])
        assert_array_equal(model.predict(X[-n_rows:]), model.labels_[-n_rows:])


@pytest.mark.parametrize("k", [2, 40])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_predict_rejects_invalid_values_at_any_index(k, container):
    X = make_rows(333, 35) * (make_rows(35, 333).T > 1.8)
    model = KMeans(k, random_state=0).fit(container(X))
    for value, message in ((np.nan, "NaN"), (-np.inf, "infinity"), (1e151, "magnitude")):
        for index in ((0, 0), (170, 34), (332, 20)):
            bad = X.copy()
            bad[index] = value
            with pytest.raises(ValueError, match=message):
                model.predict(container(bad))
    with pytest.raises(ValueError, match="magnitude"):
        model.predict(container(X * 1e-160))
