"""Keywords of clusters of texts, by class-based TF-IDF. It runs on the host."""

import functools
import re
import unicodedata
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from gpuclust._base.frames import is_missing

# The cost is bounded by reading a prefix of each text, and a sample of the rows above this total.
MAX_TEXT_LENGTH = 2000
_MAX_TOTAL_LENGTH = 20_000_000
# scikit-learn's list lacks some auxiliary verbs, and the parts of contractions.
_STOP_WORDS = ENGLISH_STOP_WORDS.union(
    ("did", "does", "doing", "having", "ll", "ve", "don", "didn", "doesn", "isn", "wasn", "aren"),
    ("weren", "hasn", "haven", "hadn", "couldn", "shouldn", "wouldn"),
)
_ASCII_WORD = re.compile(r"\b[a-z]\w+", re.ASCII)
# Thai, Japanese kana and Chinese characters are written without spaces between words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"


class TermCounts(NamedTuple):
    """`matrix[i, j]` is 1 if the text of row `row_indices[i]` contains `terms[j]`."""

    matrix: scipy.sparse.csr_array
    terms: np.ndarray
    row_indices: np.ndarray
    row_count: int


@functools.cache
def _compile_unicode_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of words, and of character bigrams in scripts without spaces."""
    # `\w` excludes combining marks, such as the vowels of Devanagari.
    marks = "".join(c for c in map(chr, range(2**16)) if unicodedata.category(c)[0] == "M")
    word = rf"(?<![^\W{_UNSPACED}])[^\W\d_{_UNSPACED}](?:[^\W{_UNSPACED}]|[{marks}])+"
    return re.compile(word), re.compile(f"(?=([{_UNSPACED}]{{2}}))")


def _tokenize_text(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    word, bigram = _compile_unicode_patterns()
    text = unicodedata.normalize("NFKC", text).lower()
    return word.findall(text) + bigram.findall(text)


def read_texts(texts: Any, name: str = "texts") -> list[str]:
    """Return a sequence or series of strings as a list, with "" for missing values."""
    if isinstance(texts, str | bytes) or not np.iterable(texts) or hasattr(texts, "columns"):
        raise TypeError(f"{name} must have one string for each row; got {type(texts).__name__}.")
    if hasattr(texts, "to_pylist"):
        texts = texts.to_pylist()
    elif nw.dependencies.is_into_series(texts):
        texts = nw.from_native(texts, series_only=True).to_list()
    strings = list(texts)
    for row, text in enumerate(strings):
        if not isinstance(text, str):
            if np.ndim(text) or not (text is np.ma.masked or is_missing(text)):
                raise TypeError(f"{name} must be strings; row {row} has {type(text).__name__}.")
            strings[row] = ""
    return strings


def count_terms(texts: Any) -> TermCounts:
    """Find the terms of each text: lowercase words, without numbers and English stop words."""
    strings = [text[:MAX_TEXT_LENGTH] for text in read_texts(texts)]
    row_count, total_length = len(strings), sum(map(len, strings))
    row_indices = np.arange(row_count)
    if total_length > _MAX_TOTAL_LENGTH:
        sample_size = row_count * _MAX_TOTAL_LENGTH // total_length
        row_indices = np.sort(np.random.default_rng(0).choice(row_count, sample_size, False))
        strings = [strings[row] for row in row_indices]
    if not any(map(_tokenize_text, strings)):  # the vectorizer rejects an empty vocabulary
        matrix = scipy.sparse.csr_array((len(strings), 0), dtype=np.int32)
        return TermCounts(matrix, np.empty(0, object), row_indices, row_count)
    vectorizer = CountVectorizer(analyzer=_tokenize_text, binary=True, dtype=np.int32)
    matrix = scipy.sparse.csr_array(vectorizer.fit_transform(strings))
    terms = vectorizer.get_feature_names_out()
    columns = np.flatnonzero([term not in _STOP_WORDS for term in terms])
    return TermCounts(matrix[:, columns], terms[columns], row_indices, row_count)


def _drop_plurals(terms: list[str]) -> list[str]:
    """Keep only the first of a singular and its regular English plural."""
    term_by_stem: dict[str, str] = {}
    for term in terms:
        stem = f"{term[:-3]}y" if term.endswith("ies") else term.removesuffix("s")
        term_by_stem.setdefault(stem, term)
    return list(term_by_stem.values())


def find_keywords(term_counts: TermCounts, labels: Any, n_keywords: int) -> dict[int, list[str]]:
    """Return at most `n_keywords` terms for each integer label, the highest score first.

    A term's score in a cluster is `tf * log(1 + A / f)`: `tf` texts of the cluster and `f` of all
    texts contain it, and `A` is the mean term count of a cluster. A term that is no more frequent
    in the cluster than in the other rows is omitted. Negative labels are noise, with no keywords.
    """
    labels = np.asarray(labels)
    if labels.shape != (term_counts.row_count,):
        raise ValueError(
            f"labels has shape {labels.shape}, but there are {term_counts.row_count} texts."
        )
    clusters, codes = np.unique(labels, return_inverse=True)
    codes = codes[term_counts.row_indices]
    shape = len(clusters), len(codes)
    membership = scipy.sparse.csr_array(
        (np.ones(len(codes), np.int32), (codes, np.arange(len(codes)))), shape
    )
    counts = membership @ term_counts.matrix
    counts.sort_indices()  # ties break alphabetically
    totals, sizes = counts.sum(axis=0, dtype=np.int64), np.bincount(codes, minlength=len(clusters))
    weights = np.log1p(totals.sum() / max(len(clusters), 1) / np.maximum(totals, 1))
    keywords = {}
    for index in np.flatnonzero(clusters >= 0):
        entries = slice(*counts.indptr[index : index + 2])
        columns, frequencies = counts.indices[entries], counts.data[entries].astype(np.int64)
        if sizes[index] < len(codes):
            is_enriched = frequencies * len(codes) > totals[columns] * sizes[index]
            columns, frequencies = columns[is_enriched], frequencies[is_enriched]
        order = np.argsort(-frequencies * weights[columns], kind="stable")[: 2 * n_keywords]
        terms = _drop_plurals(term_counts.terms[columns[order]].tolist())
        keywords[int(clusters[index])] = terms[:n_keywords]
    return keywords
