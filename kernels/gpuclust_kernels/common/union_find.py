"""Lock-free union-find. Each set's root is its lowest member, regardless of thread order."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import (
    Array,
    Scalar,
    compare_and_swap,
    maximum,
    minimum,
    relaxed_load,
)


def find_root(parents: Array, member: Scalar) -> Scalar:
    """Return the root of `member`, with path halving."""
    parent = relaxed_load(parents, member)
    while parent != member:
        grandparent = relaxed_load(parents, parent)
        if grandparent != parent:
            compare_and_swap(parents, member, parent, grandparent)
        member, parent = parent, grandparent
    return parent


def merge_sets(parents: Array, a: Scalar, b: Scalar) -> Scalar:
    """Merge the sets of `a` and `b`, and return whether they were distinct."""
    while True:
        a, b = find_root(parents, a), find_root(parents, b)
        high, low = maximum(a, b), minimum(a, b)
        if a == b or compare_and_swap(parents, high, high, low) == high:
            return a != b


@item_kernel
def merge_edges(segment: int, indptr: Array, rows: Array, indices: Array, parents: Array) -> None:
    """Merge row `rows[segment]` of a symmetric graph with its lower neighbors in one segment."""
    row = rows[segment]
    for entry in range(indptr[segment], indptr[segment + 1]):
        if indices[entry] < row:
            merge_sets(parents, indices[entry], relaxed_load(parents, row))
