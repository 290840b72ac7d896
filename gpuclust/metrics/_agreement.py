"""Scores that compare a clustering with known classes. They run on the host, in linear memory."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from gpuclust._base import check_choice, check_real
from gpuclust.metrics._input import encode_labels

_MEANS: dict[str, Any] = {
    "min": np.min,
    "geometric": lambda both: np.sqrt(np.prod(both)),
    "arithmetic": np.mean,
    "max": np.max,
}


def _count_label_pairs(labels_true: Any, labels_pred: Any) -> Any:
    """Return the contingency matrix: dense if it is no larger than the labels, and else sparse."""
    classes, n_classes = encode_labels(labels_true, "labels_true")
    clusters, n_clusters = encode_labels(labels_pred, "labels_pred", len(classes))
    if 0 < (size := n_classes * n_clusters) <= len(classes):
        counts = np.bincount(classes * np.int64(n_clusters) + clusters, minlength=size)
        return counts.reshape(n_classes, n_clusters)
    entries = np.ones(len(classes), np.int64), (classes, clusters)
    return scipy.sparse.csr_array(entries, shape=(n_classes, n_clusters))


def _build_contingency(labels_true: Any, labels_pred: Any, *, allow_empty: bool = True) -> Any:
    matrix = scipy.sparse.csr_array(_count_label_pairs(labels_true, labels_pred))
    if not (matrix.nnz or allow_empty):
        raise ValueError("The labels are empty; at least one sample is required.")
    return matrix


def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
) -> Any:
    """Count the points of each class (rows) in each cluster (columns), both in sorted order.

    `eps` is added to every entry of a dense matrix.
    """
    if eps is not None and sparse:
        raise ValueError("Cannot set 'eps' when sparse=True")
    matrix = _count_label_pairs(labels_true, labels_pred).astype(dtype)
    if sparse:
        return scipy.sparse.csr_matrix(matrix)
    matrix = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    return matrix if eps is None else matrix + check_real("eps", eps)


def _count_pairs(labels_true: Any, labels_pred: Any) -> tuple[int, int, int, int]:
    """Return TN, FP, FN and TP over unordered pairs, as integers that cannot overflow."""
    matrix = _build_contingency(labels_true, labels_pred)
    sizes = matrix.data, matrix.sum(axis=1), matrix.sum(axis=0), np.array([matrix.data.sum()])
    both, in_class, in_cluster, n_pairs = (int((part * (part - 1) // 2).sum()) for part in sizes)
    return n_pairs - in_class - in_cluster + both, in_cluster - both, in_class - both, both


def pair_counts(labels_true: Any, labels_pred: Any) -> dict[str, int]:
    """Count unordered pairs: "tp" share class and cluster, "fp" only the cluster, and so on."""
    return dict(zip(("tn", "fp", "fn", "tp"), _count_pairs(labels_true, labels_pred), strict=True))


def pair_confusion_matrix(labels_true: Any, labels_pred: Any) -> np.ndarray:
    """Return [[TN, FP], [FN, TP]] over ordered pairs, which is twice `pair_counts`."""
    return 2 * np.array(_count_pairs(labels_true, labels_pred), np.int64).reshape(2, 2)


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the fraction of pairs on which two labelings agree."""
    tn, fp, fn, tp = _count_pairs(labels_true, labels_pred)
    return (tp + tn) / (tp + tn + fp + fn) if fp or fn else 1.0


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the Rand index, rescaled so that chance gives 0 and full agreement 1.

    Examples
    --------
    >>> from gpuclust.metrics import adjusted_rand_score
    >>> adjusted_rand_score(["a", "a", "b", "b"], [7, 7, -1, -1])
    1.0
    """
    tn, fp, fn, tp = _count_pairs(labels_true, labels_pred)
    if not (fp or fn):
        return 1.0
    return 2 * (tp * tn - fn * fp) / ((tp + fn) * (fn + tn) + (tp + fp) * (fp + tn))


def purity_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the fraction of points that belong to the largest class of their cluster."""
    matrix = _build_contingency(labels_true, labels_pred, allow_empty=False)
    return float(matrix.max(axis=0).sum() / matrix.sum())


def _compute_scores(tp: Any, predicted: Any, actual: Any, beta: float) -> list[Any]:
    """Return precision, recall and F-beta, each 0 if its denominator is 0."""
    weight = check_real("beta", beta) ** 2
    totals = predicted, actual, (weight * actual + predicted) / (1 + weight)
    return [tp / np.where(total > 0, total, 1) for total in totals]


def pair_precision_recall_fscore(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0
) -> tuple[float, float, float]:
    """Return precision, recall and F-beta over pairs; a pair in one cluster is a positive."""
    _, fp, fn, tp = map(float, _count_pairs(labels_true, labels_pred))
    precision, recall, score = map(float, _compute_scores(tp, tp + fp, tp + fn, beta))
    return (precision, recall, score) if fp or fn else (1.0, 1.0, 1.0)


def _match_clusters(matrix: Any) -> np.ndarray:
    """Return the class of each cluster, or -1, in a matching with the most points."""
    n_classes, n_clusters = matrix.shape
    # Every cluster has a dummy class, with a lower weight than any real overlap.
    weights = matrix.T.astype(np.float64)
    weights.data += 1
    graph = scipy.sparse.hstack([weights, scipy.sparse.eye_array(n_clusters)], format="csr")
    clusters, classes = min_weight_full_bipartite_matching(graph, maximize=True)
    return np.where(classes < n_classes, classes, -1)[np.argsort(clusters)]


def matched_precision_recall_fscore(
    labels_true: Any,
    labels_pred: Any,
    *,
    matching: str = "hungarian",
    beta: float = 1.0,
    average: str | None = "macro",
) -> tuple[Any, Any, Any]:
    """Return precision, recall and F-beta over points, after assigning a class to each cluster.

    Parameters
    ----------
    matching : {"hungarian", "overlap"}, default="hungarian"
        "hungarian" pairs clusters and classes one to one so that the most points agree; points of
        unpaired clusters have no prediction. "overlap" assigns each cluster its largest class.
    beta : float, default=1.0
        The weight of recall relative to precision.
    average : {"macro", "weighted", "micro", None}, default="macro"
        The mean over classes, the mean by their sizes, the scores of the pooled counts, or arrays
        with an entry for each class in sorted order.
    """
    check_choice("matching", matching, ("hungarian", "overlap"))
    if average is not None:
        check_choice("average", average, ("macro", "weighted", "micro"))
    matrix = _build_contingency(labels_true, labels_pred, allow_empty=False)
    classes = np.ravel(matrix.argmax(axis=0)) if matching == "overlap" else _match_clusters(matrix)
    clusters = np.flatnonzero(classes >= 0)
    classes, actual = classes[clusters], matrix.sum(axis=1)
    tp = np.bincount(classes, matrix[classes, clusters], len(actual))
    predicted = np.bincount(classes, matrix.sum(axis=0)[clusters], len(actual))
    if average == "micro":
        tp, predicted, actual = (part.sum(keepdims=True) for part in (tp, predicted, actual))
    scores = _compute_scores(tp, predicted, actual, beta)
    if average is not None:
        weights = actual if average == "weighted" else None
        scores = [float(np.average(part, weights=weights)) for part in scores]
    return scores[0], scores[1], scores[2]


def _compute_entropy(sizes: np.ndarray) -> float:
    fractions = sizes / sizes.sum()
    return float(-(fractions * np.log(fractions)).sum())


def _compute_mutual_info(matrix: Any) -> float:
    entries, total = matrix.tocoo(), float(matrix.sum())
    expected = matrix.sum(axis=1)[entries.row] * (matrix.sum(axis=0)[entries.col] / total)
    return max(float((entries.data / total * np.log(entries.data / expected)).sum()), 0.0)


def mutual_info_score(labels_true: Any, labels_pred: Any) -> float:
    """Return the mutual information of two labelings, in nats."""
    matrix = _build_contingency(labels_true, labels_pred)
    return _compute_mutual_info(matrix) if min(matrix.shape) > 1 else 0.0


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Return mutual information over the "min", "geometric", "arithmetic" or "max" entropy."""
    mean = _MEANS[check_choice("average_method", average_method, _MEANS)]
    matrix = _build_contingency(labels_true, labels_pred)
    if matrix.nnz == min(matrix.shape) == max(matrix.shape):
        return 1.0
    if min(matrix.shape) == 1:
        return 0.0
    entropies = [_compute_entropy(matrix.sum(axis=axis)) for axis in (0, 1)]
    return min(_compute_mutual_info(matrix) / float(mean(entropies)), 1.0)
