"""Data and helpers for the preprocessing tests."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import preprocessing as sk_preprocessing

from gpuclust import preprocessing
from tests.support.datasets import make_read_only

ALL_MODELS = [
    preprocessing.StandardScaler(with_mean=False),
    preprocessing.MinMaxScaler(),
    preprocessing.MeanRangeScaler(),
    preprocessing.RobustScaler(with_centering=False),
    preprocessing.Normalizer(),
    preprocessing.QuantileNormalizer(),
    preprocessing.QuantileTransformer(n_quantiles=3, random_state=0),
    preprocessing.PowerTransformer(),
    preprocessing.LogTransformer(1),
    preprocessing.SqrtTransformer(),
    preprocessing.ReciprocalTransformer(1),
    preprocessing.ArcsineTransformer(),
]
for_all_models = pytest.mark.parametrize(
    "model", ALL_MODELS, ids=lambda model: type(model).__name__
)


def skip_older_quantiles(name="QuantileTransformer"):
    if name == "QuantileTransformer" and not hasattr(
        sk_preprocessing.QuantileTransformer, "set_fit_request"
    ):
        pytest.skip("scikit-learn 1.9 uses a different quantile definition")


def make_skewed_data(rows=100, seed=0):
    """Columns that are skewed either way, of both signs, tied, and constant, with NaN."""
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(rows, 6)) * [1, -3, 2, 1, 0, 10] + [0, 0, -2, 0, 7, 5]
    X[:, 3] = X[:, 3].round()
    X[(rng.random(X.shape) < 0.1) & (X != 7)] = np.nan
    return make_read_only(X, "f8")


def make_proportions(rows=40, columns=5, dtype="f8"):
    return make_read_only(np.random.default_rng(0).random((rows, columns)), dtype)


def to_dense(X):
    return X.toarray() if scipy.sparse.issparse(X) else X
