"""Supervised UMAP: reweights the fuzzy graph by labels, ranks or continuous targets."""

import math
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d

from gpuclust._arrays import Array, Csr, Device, get_namespace, to_host
from gpuclust._arrays.segments import split_rows
from gpuclust._base.containers import check_unmasked
from gpuclust_kernels.manifold.umap.membership_strengths import find_row_maximum

_UNKNOWN = -1
# An edge absent from one graph gets half that graph's minimum weight, clipped to these bounds.
_MIN_FILL, _MAX_FILL = 1e-8, 1e-4


def encode_labels(y: Any, n_rows: int, device: Device) -> Array:
    """Encode the classes as integers, on the host. A label of -1 means unknown, and stays -1."""
    labels = column_or_1d(to_host(check_unmasked(y, "y")))
    if len(labels) != n_rows:
        raise ValueError(f"y has {len(labels)} labels for {n_rows} rows.")
    if labels.dtype.kind != "O":
        assert_all_finite(labels, input_name="y")
        classes, codes = np.unique(labels, return_inverse=True)
        unknown = np.array([label == _UNKNOWN for label in classes.tolist()])
        return device.put(np.where(unknown[codes], _UNKNOWN, codes))
    code_by_label: dict[object, int] = {_UNKNOWN: _UNKNOWN}
    codes = np.array([code_by_label.setdefault(label, len(code_by_label)) for label in labels])
    # NaN is unequal to itself, and comparing pandas' NA returns NA.
    if any(label is None or str(label == label) != "True" for label in code_by_label):
        raise ValueError("Input y has missing labels; mark unknown ones as -1.")
    return device.put(codes)


def _renormalize(n_rows: int, rows: Array, columns: Array, forward: Array, reverse: Array) -> Csr:
    """Rescale each row to a maximum strength of 1, and return the fuzzy union.

    The entries are sorted, with a symmetric pattern. `reverse` holds the transposed strengths.
    """
    xp, maxima = get_namespace(rows), get_namespace(rows).empty(n_rows, np.float32)
    segments = split_rows(xp.searchsorted(rows, xp.arange(n_rows + 1)), n_rows)
    segment_maxima = xp.empty(len(segments.rows), np.float32)
    find_row_maximum(len(segment_maxima), segments.indptr, forward, segment_maxima)
    find_row_maximum(n_rows, segments.offsets, segment_maxima, maxima, cost=2)
    maxima += maxima == 0
    forward, reverse = forward / maxima[rows], reverse / maxima[columns]
    union = forward + reverse - forward * reverse
    nonzero = xp.flatnonzero(union)
    indptr = xp.searchsorted(rows[nonzero], xp.arange(n_rows + 1))
    return Csr(union[nonzero], columns[nonzero].astype(np.int32), indptr, (n_rows, n_rows))


def _get_class_distance(target_weight: float) -> float:
    return 2.5 / (1 - target_weight) if target_weight < 1 else 1e12


def intersect_classes(graph: Csr, codes: Array, target_weight: float) -> Csr:
    """Weaken the edges between classes and, by a smaller factor, those of unlabeled rows."""
    xp, rows = get_namespace(graph), graph.get_entry_rows()
    source, target = codes[rows], codes[graph.indices]
    factor = np.float32(math.exp(-_get_class_distance(target_weight)))
    factors = xp.where(source == target, np.float32(1), factor)
    is_unknown = xp.minimum(source, target) == _UNKNOWN
    data = graph.data * xp.where(is_unknown, np.float32(1 / math.e), factors)
    return _renormalize(graph.shape[0], rows, graph.indices, data, data)


def intersect_ranks(graph: Csr, ranks: Array, target_weight: float) -> Csr:
    """Weaken each edge by its rank difference. Half the range counts as a change of class."""
    rows, ranks = graph.get_entry_rows(), ranks.astype(np.float64)
    diffs = abs(ranks[rows] - ranks[graph.indices]) / (float(ranks.max() - ranks.min()) / 2 or 1)
    factors = get_namespace(graph).exp(-_get_class_distance(target_weight) * diffs)
    data = graph.data * factors.astype(np.float32)
    return _renormalize(graph.shape[0], rows, graph.indices, data, data)


def intersect_neighbors(graph: Csr, indices: Array, strengths: Array, target_weight: float) -> Csr:
    """Intersect the graph with the targets' directed graph, by a weighted product of strengths."""
    xp, n_rows = get_namespace(graph), graph.shape[0]
    linked = xp.flatnonzero(strengths.reshape(-1))
    if not (len(linked) and len(graph.data)):
        return graph
    heads, tails = linked // indices.shape[1], indices.reshape(-1)[linked].astype(np.int64)
    strengths = strengths.reshape(-1)[linked]
    edges = [graph.get_entry_rows() << 32 | graph.indices, heads << 32 | tails, tails << 32 | heads]
    keys = xp.sort(xp.concatenate(edges))
    keys = xp.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
    in_data, in_targets = (xp.searchsorted(keys, part) for part in edges[:2])
    data_weights = xp.full(len(keys), max(float(graph.data.min()) / 2, _MIN_FILL), np.float32)
    absent = min(max(float(strengths.min()) / 2, _MIN_FILL), _MAX_FILL)
    y_weights, present = xp.full(len(keys), absent, np.float32), xp.zeros(len(keys), np.float32)
    data_weights[in_data], y_weights[in_targets] = graph.data, strengths
    present[in_data] = present[in_targets] = 1
    larger = max(target_weight, 1 - target_weight)
    powers = np.float32((1 - target_weight) / larger), np.float32(target_weight / larger)
    forward = present * data_weights ** powers[0] * y_weights ** powers[1]
    rows, columns = keys >> 32, keys & (2**32 - 1)
    reverse = forward[xp.argsort(columns << 32 | rows)]
    return _renormalize(n_rows, rows, columns, forward, reverse)
