"""Describes clusters by their sizes, exemplars, distinguishing columns and keywords."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuclust._arrays import to_host
from gpuclust._base import check_integer
from gpuclust._base.columns import Column, convert_rows, is_number, sort_categories
from gpuclust._base.containers import unwrap_array
from gpuclust.selection._column_statistics import CategoricalColumn, NumericColumns, split_columns
from gpuclust.selection._description import ClusterDescription
from gpuclust.selection._keywords import count_terms, find_keywords, read_texts

_MIN_EXPLANATION_SCORE = 0.95
# With fewer expected label changes, a column could separate the clusters by chance.
_MIN_EXPECTED_CHANGES = 8
_MAX_TESTED_COLUMNS = 64
_MAX_TESTED_ROWS = 20_000


def _encode_labels(labels: Any, row_count: int) -> tuple[list[Any], np.ndarray]:
    """Return the sorted cluster labels, and each row's index among them, or -1 for noise."""
    source = to_host(unwrap_array(labels, "labels"))
    if nw.dependencies.is_into_series(source):
        source = nw.from_native(source, series_only=True)
    elif not isinstance(source, np.ma.MaskedArray):
        source = convert_rows(source, "labels")
    if source.shape != (row_count,):
        raise ValueError(f"labels has shape {source.shape}, but data has {row_count} rows.")
    codes, distinct = Column(source, "labels", "labels").factorized
    for label in distinct:
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(f"labels must be integers or categories; got {label!r}.")
    clusters = sort_categories([k for k in distinct if not (is_number(k) and k < 0)])
    index_by_label = {label: index for index, label in enumerate(clusters)}
    indices = np.array([*(index_by_label.get(label, -1) for label in distinct), -1])
    return [int(k) if isinstance(k, float) else k for k in clusters], indices[codes]


def _score_ordering(values: np.ndarray, codes: np.ndarray, change_rate: float) -> float:
    """Return 1 if each cluster is one interval of `values`, and about 0 for a random order."""
    min_changes = np.count_nonzero(np.bincount(codes)) - 1
    expected_changes = change_rate * len(codes) - min_changes
    changes = np.count_nonzero(np.diff(codes[np.argsort(values, kind="stable")])) - min_changes
    return 1 - changes / expected_changes if expected_changes >= _MIN_EXPECTED_CHANGES else 0


def _score_categories(values: np.ndarray, codes: np.ndarray, change_rate: float) -> float:
    """Return 1 if each category is in one cluster, and about 0 for random or unique ones."""
    order = np.argsort(values, kind="stable")
    is_pair = np.diff(values[order]) == 0
    if (expected_changes := change_rate * is_pair.sum()) < _MIN_EXPECTED_CHANGES:
        return 0
    changes = np.count_nonzero(np.diff(codes[order])[is_pair])
    return float((1 - changes / expected_changes) * (np.bincount(values)[values] > 1).mean())


def _find_explaining_columns(
    numeric: NumericColumns,
    categorical: list[CategoricalColumn],
    codes: np.ndarray,
    explained_variance: np.ndarray,
) -> dict[Any, float]:
    """Sort the clustered rows by each column, and compare the label changes with chance."""
    # Shuffled, so that ties do not inherit an order by label from the input.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))[:_MAX_TESTED_ROWS]
    if not len(rows):
        return {}
    codes = codes[rows]
    change_rate = float(1 - ((np.bincount(codes) / len(codes)) ** 2).sum())
    scores = [
        (numeric.names[i], _score_ordering(numeric.read_column(i, rows), codes, change_rate))
        for i in np.sort(np.argsort(-explained_variance, kind="stable")[:_MAX_TESTED_COLUMNS])
    ]
    scores += [(c.name, _score_categories(c.codes[rows], codes, change_rate)) for c in categorical]
    scores.sort(key=lambda pair: -pair[1])
    return {name: float(score) for name, score in scores if score >= _MIN_EXPLANATION_SCORE}


def describe_clusters(
    data: Any,
    labels: Any,
    texts: Any = None,
    *,
    n_exemplars: int = 3,
    n_effects: int = 3,
    n_keywords: int = 6,
) -> ClusterDescription:
    """Find each cluster's size, exemplar rows, distinguishing columns and keywords.

    It runs on the host, and has no random results.

    Parameters
    ----------
    data : array, sparse matrix or data frame of shape (n_samples, n_features)
        Numbers, dates, durations, text and categories, with or without missing values. It need not
        be what was clustered: unscaled columns are easier to read.
    labels : array or series of shape (n_samples,)
        Integers, text or categories. Negative and missing labels are noise.
    texts : sequence or series of str of shape (n_samples,), optional
        The text of each row, from which keywords are taken. Missing values are empty texts.
    n_exemplars, n_effects, n_keywords : int, default=3, 3 and 6
        The maximum numbers of exemplar rows, column effects and keywords for each cluster.

    Returns
    -------
    ClusterDescription
        It prints as a table, and has a `to_frame` method.

    Examples
    --------
    >>> from gpuclust.selection import describe_clusters
    >>> texts = ["green tea", "black tea", "iced tea", "rye bread", "corn bread", "flat bread"]
    >>> prices = [[2.0], [3.0], [4.0], [7.0], [8.0], [9.0]]
    >>> description = describe_clusters(prices, [0, 0, 0, 1, 1, 1], texts, n_keywords=1)
    >>> description.keywords
    {0: ['tea'], 1: ['bread']}
    >>> print(description.effects[1][0])
    column 0: 8 vs 3 (d +6.1)
    """
    n_exemplars = check_integer("n_exemplars", n_exemplars, 1)
    n_effects = check_integer("n_effects", n_effects, 1)
    n_keywords = check_integer("n_keywords", n_keywords, 1)
    numeric, categorical = split_columns(data)
    clusters, codes = _encode_labels(labels, numeric.matrix.shape[0])
    if texts is not None and len(texts := read_texts(texts)) != len(codes):
        raise ValueError(f"texts has {len(texts)} entries, but data has {len(codes)} rows.")
    counts = np.bincount(codes + 1, minlength=1)
    noise_rows, *cluster_rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    sizes, exemplars, effects, explained_variance = {}, {}, {}, np.zeros(len(numeric.names))
    for label, rows in zip(clusters, cluster_rows, strict=True):
        moments = numeric.sum_moments(rows)
        explained_variance += numeric.compute_explained_variance(moments)
        distances = numeric.compute_distances(rows, moments)
        candidates = numeric.find_effects(moments, len(rows), n_effects)
        for column in categorical:
            mismatches, column_effects = column.compare_rows(rows)
            distances += mismatches
            candidates += column_effects
        sizes[label] = len(rows)
        # Rounded, so that ties break by row in dense and sparse data alike.
        exemplars[label] = rows[
            np.argsort(distances.round(9), kind="stable")[:n_exemplars]
        ].tolist()
        effects[label] = sorted(candidates, key=lambda e: -abs(e.effect_size))[:n_effects]
    keywords, exemplar_texts = {}, {}
    if texts is not None:
        keywords_by_code = find_keywords(count_terms(texts), codes, n_keywords)
        keywords = {clusters[code]: words for code, words in keywords_by_code.items()}
        exemplar_texts = {k: [str(texts[i]) for i in indices] for k, indices in exemplars.items()}
    explaining = _find_explaining_columns(numeric, categorical, codes, explained_variance)
    return ClusterDescription(
        sizes, len(noise_rows), exemplars, exemplar_texts, keywords, effects, explaining
    )
