"""The input cases. Nothing in gpuclust was tuned to them."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import make_blobs

from bench.data import load_dataset

SMALL, COLUMNS, WIDE, GROUPS = 200, 32, 1500, 12
SIZES = ("small", "usual", "tenfold")
DENSE = (*SIZES, "float32", "frame", "narrow", "wide", "duplicates", "noise", "one-query")
ALL = (*DENSE, "sparse")


class Sample(NamedTuple):
    """Training rows, their labels, and equally many query rows."""

    X: object
    labels: np.ndarray
    queries: object


def _scale_rows(X):
    """Scale to a total variance of 4, which suits default thresholds and kernel widths."""
    return X * (2 / np.sqrt(X[:2000].var(axis=0).sum()))


def _make_clusters(rows, columns):
    """Return adjacent clusters of unequal variance on a nonlinear manifold, with some noise."""
    stds = np.linspace(1, 3, GROUPS)
    latent, labels = make_blobs(
        rows, min(columns, 8), centers=GROUPS, cluster_std=stds, random_state=1
    )
    if columns == 2:
        return _scale_rows(latent), labels
    random = np.random.default_rng(0)
    X = np.tanh(latent @ random.normal(0, 0.05, (8, columns)))
    X += 0.1 * random.random(X.shape)
    return _scale_rows(X), labels


def _make_documents(rows, columns=300, words=15):
    """Return term weights whose frequencies follow a power law, shifted for each cluster."""
    random = np.random.default_rng(0)
    labels = random.integers(GROUPS, size=rows)
    ranks = (columns ** random.random((rows, words))).astype(np.int32)
    used = (ranks + labels[:, None] * (columns // GROUPS)) % columns
    parts = 0.5 * random.random(used.size), used.ravel(), np.arange(rows + 1) * words
    X = scipy.sparse.csr_matrix(parts, (rows, columns))
    X.sum_duplicates()
    return X, labels


@functools.lru_cache(16)
def _make_rows(case, rows):
    random = np.random.default_rng(0)
    if case == "sparse":
        return _make_documents(rows)
    if case == "wide":  # Pairs of GPT-2's token embeddings.
        X = load_dataset("gpt2", 2 * rows)[0].reshape(rows, -1)[:, :WIDE].astype(np.float64)
        return _scale_rows(X), random.integers(GROUPS, size=rows)
    if case == "noise":
        return _scale_rows(random.random((rows, COLUMNS))), random.integers(GROUPS, size=rows)
    X, labels = _make_clusters(rows, 2 if case == "narrow" else COLUMNS)
    if case == "duplicates":  # A twentieth of the rows are distinct, and a few are very common.
        indices = ((rows / 20) ** random.random(rows)).astype(int)
        return X[indices], labels[indices]
    return X, labels


def get_row_count(case, usual, order):
    """Return a case's row count. Wide input has fewer, so that O(n ** order) work is equal."""
    wide = max(SMALL, round(usual * (COLUMNS / WIDE) ** (1 / order)))
    return {"small": SMALL, "tenfold": 10 * usual, "wide": wide}.get(case, usual)


def make_sample(case, rows, prepare):
    """Return a case's `Sample`. `prepare` converts the rows to the method's input domain."""
    shared = case in (*SIZES, "float32", "frame", "one-query")
    X, labels = _make_rows("usual" if shared else case, 2 * rows)
    X = prepare(X)
    X, queries = X[:rows], X[rows : rows + 1 if case == "one-query" else None]
    if case == "float32":
        X, queries = X.astype(np.float32), queries.astype(np.float32)
    if case == "frame":
        X, queries = (pd.DataFrame(part).add_prefix("x") for part in (X, queries))
    return Sample(X, labels[:rows], queries)


def identity(X):
    return X


def to_positive(X):
    return X if scipy.sparse.issparse(X) else np.exp(X)


def to_proportions(X):
    return X / X.max() if scipy.sparse.issparse(X) else 1 / (1 + np.exp(-X))


def to_categories(X):
    return np.floor(X / X.std())


def to_binary(X):
    return (X > 0.1).astype(np.float64)


def insert_missing(X):
    """Set 10% of the values in every second column to NaN."""
    X = X.copy()
    values = X.data if scipy.sparse.issparse(X) else X[:, ::2]
    values[np.random.default_rng(0).random(values.shape, np.float32) < 0.1] = np.nan
    return X
