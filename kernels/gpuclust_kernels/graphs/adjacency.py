"""A symmetry test for adjacency matrices, and a weighted vote along their rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.common.counter_rng import draw_below
from gpuclust_kernels.graphs.contraction import Adjacency
from gpuclust_kernels.graphs.label_sums import build_reduction_kernel
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, float_as_int, maximum, minimum, select


@item_kernel
def hash_asymmetry(row: int, graph: Adjacency, checksums: Array) -> None:
    """Write int64 terms that sum to zero for a symmetric matrix, and almost surely for no other."""
    checksum: Any = 0
    for edge in range(graph.indptr[row], graph.indptr[row + 1]):
        column: Any = np.int64(graph.indices[edge])
        key = draw_below(minimum(row, column), maximum(row, column), 1 << 31) | 1
        term = key * np.int64(float_as_int(graph.weights[edge]) & 0x7FFFFFFF)
        checksum += select(column > row, term, -term) * (column != row)
    checksums[row] = checksum


class Vote(NamedTuple):
    """Rows of `links` point to vertices with `labels`. `winners` gets each row's label."""

    links: Adjacency
    labels: Array
    winners: Array


def _select_row(row: int, vote: Vote) -> Any:
    return np.int64(row), vote.links.indptr[row + 1] - vote.links.indptr[row]


def _list_votes(row: int, vote: Vote, labels: Array, weights: Array, offset: int) -> None:
    links, start = vote.links, vote.links.indptr[row]
    for index in range(links.indptr[row + 1] - start):
        labels[offset + index] = vote.labels[links.indices[start + index]]
        weights[offset + index] = links.weights[start + index]


def _store_winner(
    _item: int, row: int, vote: Vote, labels: Array, sums: Array, offset: int, size: int
) -> None:
    best = np.float32(0)
    for entry in range(offset, offset + size):
        if sums[entry] > best or (sums[entry] == best and labels[entry] < vote.winners[row]):
            best, vote.winners[row] = sums[entry], labels[entry]


count_votes = build_reduction_kernel(_select_row, _list_votes, _store_winner)
