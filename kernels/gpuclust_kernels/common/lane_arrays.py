"""Access to a `lane_array` by slot, and transfers between its slots and packed embeddings.

A slot holds one value per lane. A packed embedding has shape (coordinate pairs, vertices, 2), so
its coordinates occupy an even number of slots.
"""

import numpy as np

from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Lanes,
    broadcast,
    fma,
    gather_pairs,
    load,
    load_pairs,
    store,
    store_pairs,
)

ZERO, ONE = np.float32(0), np.float32(1)


def get_slot(array: Array, slot: int) -> Lanes:
    """Read one slot."""
    return load(array, slot * LANES)


def set_slot(array: Array, slot: int, values: Lanes) -> None:
    """Write one slot."""
    store(array, slot * LANES, values)


def add_to_slot(array: Array, slot: int, values: Lanes) -> None:
    """Add `values` to one slot."""
    set_slot(array, slot, get_slot(array, slot) + values)


def fma_slot(array: Array, slot: int, a: Lanes, b: Lanes) -> None:
    """Add `a * b` to one slot, with a single rounding."""
    set_slot(array, slot, fma(a, b, get_slot(array, slot)))


def clear_slots(array: Array, n_slots: int) -> None:
    """Set the first `n_slots` slots to zero."""
    for slot in range(n_slots):
        set_slot(array, slot, broadcast(ZERO))


def load_coords(embedding: Array, vertex: int, n_dims: int, out: Array) -> None:
    """Read the coordinates of consecutive vertices, starting at `vertex`, into `out`."""
    for pair in range((n_dims + 1) // 2):
        x, y = load_pairs(embedding, pair * embedding.shape[1] + vertex)
        set_slot(out, 2 * pair, x)
        set_slot(out, 2 * pair + 1, y)


def gather_coords(embedding: Array, indices: Array, offset: int, n_dims: int, out: Array) -> None:
    """Read the coordinates of the vertices `load(indices, offset)` into `out`."""
    for pair in range((n_dims + 1) // 2):
        x, y = gather_pairs(embedding, pair * embedding.shape[1], indices, offset)
        set_slot(out, 2 * pair, x)
        set_slot(out, 2 * pair + 1, y)


def store_coords(embedding: Array, vertex: int, n_dims: int, values: Array, slot: int) -> None:
    """Write the coordinates of consecutive vertices from `values`, starting at `slot`."""
    for pair in range((n_dims + 1) // 2):
        x, y = get_slot(values, slot + 2 * pair), get_slot(values, slot + 2 * pair + 1)
        store_pairs(embedding, pair * embedding.shape[1] + vertex, x, y)
