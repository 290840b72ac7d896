"""Single-pass radius search. Each query fills a linked list of pages from a shared pool."""

import functools
from typing import NamedTuple

from gpuclust_kernels.distances.metrics import Pairs
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Function, Scalar, atomic_add

PAGE = 16


class Pages(NamedTuple):
    """Each query's `counts` entries end on its `last` page; `previous` links the pages.

    Once `used` exceeds the pool's capacity, entries are counted but not stored.
    """

    counts: Array
    last: Array
    used: Array
    previous: Array
    distances: Array
    indices: Array


class RadiusState(NamedTuple):
    """The handler state of a radius search."""

    pairs: Pairs
    radius: Scalar
    pages: Pages


@functools.cache
def make_radius_handler(distance: Function) -> Function:
    """Return the candidate handler that records the rows within the radius."""

    def add_radius_candidate(state: RadiusState, position: int, index: int) -> Scalar:
        value, pages = distance(state.pairs, position, index), state.pages
        if value <= state.radius:
            row = state.pairs.rows[position]
            slot, page = pages.counts[row] & (PAGE - 1), pages.last[row]
            if slot == 0:
                page = atomic_add(pages.used, 0, 1)
                if page < pages.previous.shape[0]:
                    pages.previous[page] = pages.last[row]
                pages.last[row] = page
            if page < pages.previous.shape[0]:
                pages.distances[page, slot], pages.indices[page, slot] = value, index
            pages.counts[row] += 1
        return state.radius

    return add_radius_candidate


@item_kernel
def join_pages(
    row: int, pages: Pages, offsets: Array, distances: Array, indices: Array, descents: Array
) -> None:
    """Copy a query's entries in arrival order, and count the descents in their indices."""
    page, start, entry, n_descents = pages.last[row], offsets[row], pages.counts[row], 0
    while entry > 0:
        entry -= 1
        slot = entry & (PAGE - 1)
        distances[start + entry] = pages.distances[page, slot]
        indices[start + entry] = pages.indices[page, slot]
        if slot == 0:
            page = pages.previous[page]
    for i in range(start + 1, offsets[row + 1]):
        n_descents += 1 if indices[i] < indices[i - 1] else 0
    descents[row] = n_descents
