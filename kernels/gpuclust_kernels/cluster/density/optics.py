"""The OPTICS ordering of a graph. It is sequential, so it runs as one item on the host."""

import math
from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar, maximum
from gpuclust_kernels.topk.sorted_lists import precedes

#: The heap position of a row that has not been pushed, and of one that has been ordered.
UNSEEN, DONE = -1, -2


class Heap(NamedTuple):
    """A min-heap of `rows` by `reachability`, then by index, with each row's position in it."""

    rows: Array
    positions: Array
    reachability: Array


def _is_before(heap: Heap, a: Scalar, b: Scalar) -> Scalar:
    return precedes(heap.reachability[a], a, heap.reachability[b], b)


def _set_position(heap: Heap, row: Scalar, position: Scalar) -> None:
    heap.rows[position], heap.positions[row] = row, position


def _sift_up(heap: Heap, row: Scalar, position: Scalar) -> None:
    while position > 0 and _is_before(heap, row, heap.rows[(position - 1) >> 1]):
        _set_position(heap, heap.rows[(position - 1) >> 1], position)
        position = (position - 1) >> 1
    _set_position(heap, row, position)


def _pop_top(heap: Heap, size: int) -> None:
    """Remove the top of the heap. `size` is the number of rows that remain."""
    position, child = 0, 1
    while child < size:
        if child + 1 < size and _is_before(heap, heap.rows[child + 1], heap.rows[child]):
            child += 1
        _set_position(heap, heap.rows[child], position)
        position, child = child, 2 * child + 1
    _sift_up(heap, heap.rows[size], position)


@item_kernel
def order_rows(
    _item: int,
    indptr: Array,
    indices: Array,
    distances: Array,
    core: Array,
    max_eps: Scalar,
    heap: Heap,
    ordering: Array,
    predecessors: Array,
) -> None:
    """Repeatedly take the row of lowest reachability, or the first unordered row if none is."""
    size = next_row = 0
    for step in range(ordering.shape[0]):
        while heap.positions[next_row] == DONE:
            next_row += 1
        row = heap.rows[0] if size else next_row
        if size:
            size -= 1
            _pop_top(heap, size)
        ordering[step], heap.positions[row] = row, DONE
        for entry in range(indptr[row], indptr[row + 1] if core[row] < math.inf else 0):
            other, cost = indices[entry], maximum(distances[entry], core[row])
            position = heap.positions[other]
            if position != DONE and cost <= max_eps and cost < heap.reachability[other]:
                heap.reachability[other], predecessors[other] = cost, row
                _sift_up(heap, other, size if position == UNSEEN else position)
                size += 1 if position == UNSEEN else 0
