"""Prunes entire IVF lists from an exact search.

All rows of list b lie beyond a hyperplane perpendicular to the line from center a to center b. A
query of list a skips b if that hyperplane is outside its search radius. `products[i, c]` is the
inner product of row i and center c.
"""

from typing import NamedTuple

from gpuclust_kernels.runtime.kernel import Kernel, item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    get_item_thread,
    get_item_thread_count,
    minimum,
)


class Hyperplanes(NamedTuple):
    """For x in b, `x . (cb - ca) >= offsets[a, b]`, and `center_distances[a, b] >= |cb - ca|`."""

    offsets: Array
    center_distances: Array


class QueryBounds(NamedTuple):
    """Each query's list, radius and rounding error per unit of center norm."""

    list_indices: Array
    radius: Array
    rounding: Array
    center_norms: Array


@item_kernel
def update_hyperplanes(
    item: int, chunk: int, products: Array, indptr: Array, offsets: Array
) -> None:
    """Lower `chunk` hyperplane offsets of a list until they bound all of its rows.

    `offsets` is the transpose of `Hyperplanes.offsets`.
    """
    n_chunks = (products.shape[1] + chunk - 1) // chunk
    target, first = item // n_chunks, item % n_chunks * chunk
    for row in range(indptr[target], indptr[target + 1]):
        product = products[row, target]
        for other in range(first, minimum(first + chunk, products.shape[1])):
            offsets[target, other] = minimum(offsets[target, other], product - products[row, other])


def _mark_lists(
    query: int, products: Array, hyperplanes: Hyperplanes, queries: QueryBounds, is_visited: Array
) -> None:
    source, radius = queries.list_indices[query], queries.radius[query]
    product, rounding = products[query, source], queries.rounding[query]
    source_norm, target = queries.center_norms[source], get_item_thread()
    while target < products.shape[1]:
        margin = hyperplanes.offsets[source, target] - (products[query, target] - product)
        error = rounding * (queries.center_norms[target] + source_norm)
        allowed = radius * hyperplanes.center_distances[source, target] + error
        is_visited[query, target] = 1 if margin <= allowed else 0
        target += get_item_thread_count()


#: Sets `is_visited[query, list]` to whether the list may hold a row within the query's radius.
mark_lists = Kernel(_mark_lists, by_warp=True)


@item_kernel
def list_visits(
    item: int, task_size: int, first: int, is_visited: Array, cursors: Array, visits: Array
) -> None:
    """Record the queries of one task that must scan one list. If `visits` is empty, count them.

    Row 0 of `is_visited` belongs to query `first`.
    """
    target, query = item % is_visited.shape[1], item // is_visited.shape[1] * task_size
    cursor = cursors[item]
    if visits.shape[0] == 0:
        for row in range(query, minimum(query + task_size, is_visited.shape[0])):
            cursor += is_visited[row, target]
        cursors[item] = cursor
        return
    stop = cursors[item + 1]
    while cursor < stop:
        # Branch-free: the next query overwrites an entry that is not needed.
        visits[cursor] = target << 32 | first + query
        cursor, query = cursor + is_visited[query, target], query + 1
