"""Encoding of baskets and categorical tables as sparse binary matrices of items."""

import itertools
import numbers
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._arrays import Csr, is_on_gpu, is_sparse, to_host
from gpuclust._base.columns import find_distinct
from gpuclust._base.containers import check_unmasked
from gpuclust._base.frames import is_missing
from gpuclust._base.validation import as_csr
from gpuclust.cluster._categorical_encoding import INFINITIES, as_keys

INPUT_TYPES = ("auto", "baskets", "categories", "flags")
_BASKETS = set, frozenset, list, tuple, np.ndarray


def _unwrap_series(X: Any) -> Any:
    """Return a data frame's column as a list. polars would yield a column for each basket."""
    return X.to_list() if hasattr(X, "to_list") else X


def _is_collection_of_baskets(X: Any) -> bool:
    if is_sparse(X) or is_on_gpu(X) or len(getattr(X, "shape", [0])) != 1:
        return False
    return hasattr(X, "__iter__") and len(X) > 0 and all(isinstance(row, _BASKETS) for row in X)


def is_basket_data(X: Any) -> bool:
    """Return whether `X` holds baskets. Equal-length lists do if none repeats an item."""
    if not _is_collection_of_baskets(X := _unwrap_series(X)):
        return False
    if len(set(map(len, X))) > 1 or any(isinstance(row, set | frozenset) for row in X):
        return True
    if not all(isinstance(item, str | numbers.Integral) for row in X for item in row):
        return False
    return all(len(set(row)) == len(row) for row in X) and not set().union(*X) <= {0, 1}


def has_binary_columns(columns: list[Any]) -> bool:
    """Return whether a table holds only zeros and ones, or booleans."""
    return all(
        set(column) <= {0, 1}
        if column.dtype.kind == "O"
        else column.dtype.kind in "biuf" and bool(((column == 0) | (column == 1)).all())
        for column in columns
    )


def _find_items(values: list[Any]) -> list[Any]:
    distinct = [value for value in find_distinct(values, "X") if not is_missing(value)]
    if not INFINITIES.isdisjoint(distinct):
        raise ValueError("Input X contains infinity.")
    return distinct


def _lookup_codes(values: list[Any], codes: dict[Any, int]) -> np.ndarray:
    return np.fromiter(map(codes.get, values, itertools.repeat(-1)), np.int64, len(values))


def _as_sets(rows: np.ndarray, codes: np.ndarray, shape: tuple[int, int]) -> Csr:
    indices = rows[codes >= 0], codes[codes >= 0]
    matrix = scipy.sparse.coo_array((np.ones(len(indices[0]), bool), indices), shape)
    return as_csr(matrix.tocsr().astype(np.float32))


def encode_baskets(X: Any, items: dict[Any, int]) -> Csr:
    """Return baskets on the host. New items are added to `items`, which gives their columns."""
    if not _is_collection_of_baskets(X := _unwrap_series(X)):
        if is_sparse(X) or np.ndim(X := to_host(check_unmasked(X, "X"))) != 2 or not len(X):
            raise ValueError("X must hold one or more baskets, each a set or a list of items.")
        X = np.asarray(X).tolist()
    for basket in filter(np.ma.isMaskedArray, X):
        check_unmasked(basket, "X")
    values = list(itertools.chain.from_iterable(X))
    codes = {value: items.setdefault(value, len(items)) for value in _find_items(values)}
    rows = np.arange(len(X)).repeat([len(basket) for basket in X])
    return _as_sets(rows, _lookup_codes(values, codes), (len(X), max(len(items), 1)))


def encode_categories(columns: list[Any], items: dict[Any, int]) -> Csr:
    """Encode a table as `encode_baskets` does. Items are (column, value), except missing values."""
    column_codes, n_rows = [], len(columns[0])
    for index, column in enumerate(columns):
        values = as_keys(to_host(column))
        codes = {key: items.setdefault((index, key), len(items)) for key in _find_items(values)}
        column_codes.append(_lookup_codes(values, codes))
    rows = np.arange(n_rows).repeat(len(columns))
    return _as_sets(rows, np.stack(column_codes, axis=1).ravel(), (n_rows, max(len(items), 1)))
