"""Sums over blocks of a range, with bitwise identical results at any thread count."""

import threading
from collections.abc import Callable

import numpy as np

from gpuclust._arrays.linalg import map_blocks
from gpuclust._arrays.transfers import Array


def sum_blocks(function: Callable[[slice], Array], like: Array, n_items: int, size: int) -> Array:
    """Sum the results of `map_blocks` in order and in float64, without overflow warnings.

    A result is added as soon as its predecessors are, so few are in memory at once.
    """
    pending: dict[int, tuple[int, Array]] = {}
    lock, next_start, total = threading.Lock(), 0, None

    def add_block(block: slice) -> None:
        nonlocal next_start, total
        with np.errstate(over="ignore", invalid="ignore"):
            partial_sum = function(block)
            with lock:
                pending[block.start] = block.stop, partial_sum
                while next_start in pending:
                    next_start, partial_sum = pending.pop(next_start)
                    if total is None:
                        total = partial_sum.astype(np.float64)
                    else:
                        total += partial_sum

    map_blocks(add_block, like, n_items, size)
    assert total is not None
    return total
