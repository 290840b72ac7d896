"""Inputs that several estimators' tests share."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist


def make_read_only(X, dtype="f4"):
    X = np.array(X, dtype)
    X.setflags(write=False)
    return X


def make_clusters(n=300, d=10, k=3, seed=0):
    """Return well-separated float64 clusters, and their labels."""
    labels = np.arange(n) % k
    return np.random.default_rng(seed).normal(size=(n, d)) + 10 * np.eye(k, d)[labels], labels


def compute_exact_knn(X, k, metric="euclidean", queries=None, **parameters):
    """Return float64 nearest neighbors, excluding the row itself. Ties go to the lower index."""
    X = np.asarray(X, "f8")
    distances = cdist(X if queries is None else np.asarray(queries, "f8"), X, metric, **parameters)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def compute_purity(embedding, labels, k=10):
    return (labels[compute_exact_knn(embedding, k)[1]] == labels[:, None]).mean()


def _make_int64_csr(X):
    matrix = scipy.sparse.csr_matrix(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def _make_duplicate_coo(X):
    rows, columns = np.nonzero(X)
    values = np.tile(X[rows, columns] / 2, 2)
    return scipy.sparse.coo_array((values, (np.tile(rows, 2), np.tile(columns, 2))), X.shape)


#: Conversions of a float64 array of small integers to other containers.
CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "uint8": lambda X: X.astype("u1"),
    "int64": lambda X: X.astype("i8"),
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int32"),
    "polars": lambda X: pytest.importorskip("polars").DataFrame(X),
    "csr64": _make_int64_csr,
    "csc": scipy.sparse.csc_array,
    "coo-repeats": _make_duplicate_coo,
}


def _corrupt(make_matrix, attribute, index, value):
    def make_malformed(X):
        matrix = make_matrix(X)
        getattr(matrix, attribute)[index] = value
        return matrix

    return make_malformed


def _truncate_data(X):
    matrix = scipy.sparse.csr_array(X)
    matrix.data = matrix.data[:-1]
    return matrix


def _corrupt_lil(X):
    matrix = scipy.sparse.lil_array(X)
    matrix.rows[0][-1] = 10**8
    return matrix


#: Functions from a dense array to a sparse matrix whose index arrays are invalid.
MALFORMED_SPARSE = {
    "large column": _corrupt(scipy.sparse.csr_matrix, "indices", -1, 10**8),
    "negative column": _corrupt(scipy.sparse.csr_array, "indices", 0, -1),
    "column that wraps in int32": _corrupt(_make_int64_csr, "indices", 0, 2**32),
    "decreasing indptr": _corrupt(scipy.sparse.csr_array, "indptr", 1, 10**8),
    "long indptr": _corrupt(scipy.sparse.csr_array, "indptr", -1, 10**8),
    "short data": _truncate_data,
    "csc": _corrupt(scipy.sparse.csc_array, "indices", -1, 10**8),
    "coo": _corrupt(scipy.sparse.coo_array, "row", -1, 10**8),
    "bsr": _corrupt(scipy.sparse.bsr_array, "indices", -1, 10**8),
    "lil": _corrupt_lil,
}

#: Invalid data, and a pattern that the error message must match.
BAD_DATA = {
    "nan": (np.array([[0, 1], [np.nan, 2], [3, 4]]), "NaN"),
    "infinite": (np.array([[0, 1], [-np.inf, 2], [3, 4]], "f4"), "infinity"),
    "sparse nan": (scipy.sparse.csr_matrix([[0, 1], [np.nan, 2], [3, 4]]), "NaN"),
    "missing": (pd.DataFrame({"a": pd.array([1, None, 2], "Int64"), "b": [1, 2, 3]}), "NaN"),
    "masked": (np.ma.masked_equal(np.eye(3), 1), "masked"),
    "no rows": (np.empty((0, 3)), "0 sample"),
    "no columns": (np.empty((3, 0)), "0 feature"),
    "flat": (np.arange(5.0), "2D"),
    "ragged": ([[1, 2], [3], [4, 5]], "inhomogeneous"),
    "text": ([["a", "b"], ["c", "d"]], "string"),
    "complex": (np.eye(3) * 1j, "Complex"),
    "huge": (np.eye(3) * 1e200, "magnitude"),
}
