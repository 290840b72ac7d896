"""Sequential passes over the merges of a dendrogram. Each kernel is one item on the host."""

from gpuclust_kernels.common.union_find import find_root, merge_sets
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, maximum, minimum


@item_kernel
def link_merges(
    _item: int, sources: Array, targets: Array, parents: Array, nodes: Array, linkage: Array
) -> None:
    """Fill in the children and sizes. `nodes` holds (node, size) for each root of `parents`."""
    n_rows = parents.shape[0]
    for point in range(n_rows):
        parents[point], nodes[point, 0], nodes[point, 1] = point, point, 1
    for merge in range(n_rows - 1):
        a, b = find_root(parents, sources[merge]), find_root(parents, targets[merge])
        size = nodes[a, 1] + nodes[b, 1]
        linkage[merge, 0] = minimum(nodes[a, 0], nodes[b, 0])
        linkage[merge, 1] = maximum(nodes[a, 0], nodes[b, 0])
        linkage[merge, 3] = size
        larger = a if nodes[a, 1] >= nodes[b, 1] else b
        parents[a] = parents[b] = larger
        nodes[larger, 0], nodes[larger, 1] = n_rows + merge, size


@item_kernel
def mark_tree_edges(_item: int, sources: Array, targets: Array, parents: Array, out: Array) -> None:
    """Mark the edges that close no cycle, in order. `parents` starts as the identity."""
    for edge in range(sources.shape[0]):
        out[edge] = merge_sets(parents, sources[edge], targets[edge])


@item_kernel
def propagate_labels(_item: int, n_merges: int, children: Array, labels: Array) -> None:
    """Propagate the label of each of the first `n_merges` merges to its descendants."""
    for merge in range(n_merges - 1, -1, -1):
        label = labels[children.shape[0] + 1 + merge]
        labels[children[merge, 0]] = labels[children[merge, 1]] = label
