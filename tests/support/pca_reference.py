"""Data and reference results for PCA and SVD."""

import numpy as np
import scipy.sparse
from sklearn import decomposition


def make_decaying_data(rows=120, columns=20, decay=0.7, dtype="f8"):
    """Read-only rows whose deviations decay geometrically along random axes."""
    rng, rank = np.random.default_rng(0), min(rows, columns)
    axes = np.linalg.qr(rng.normal(size=(columns, rank)))[0]
    X = rng.normal(size=(rows, rank)) * decay ** np.arange(rank) @ axes.T
    X = (X + rng.normal(size=columns)).astype(dtype)
    X.setflags(write=False)
    return X


def make_count_data(rows, columns, density=0.2):
    rng = np.random.default_rng(0)
    rates = density * rng.gamma(1, size=(rows, 4)) @ rng.gamma(0.25, size=(4, columns))
    return scipy.sparse.csr_matrix(rng.poisson(rates).astype("f4"))


def fit_reference(X, n_components=None, **parameters):
    X = X.toarray() if scipy.sparse.issparse(X) else X
    return decomposition.PCA(n_components, svd_solver="full", **parameters).fit(X.astype("f8"))
