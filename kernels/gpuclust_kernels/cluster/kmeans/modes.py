"""The mode of each column in each group of weighted rows.

`histograms` has the shape (groups, splits, bins), and column `c` has the bins
`bin_offsets[c]:bin_offsets[c + 1]`. Each split counts an equal part of its group's rows.
"""

import numpy as np

from gpuclust_kernels.cluster.kmeans.center_update import Groups
from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array


@item_kernel
def count_codes(
    item: int, codes: Array, groups: Groups, changed: Array, histograms: Array, bin_offsets: Array
) -> None:
    """Count one column of one split of a changed group."""
    split_count, column_count = histograms.shape[1], codes.shape[1]
    task, column = item // column_count, item % column_count
    group, split = task // split_count, task % split_count
    if changed[group] == 0:
        return
    first_bin = bin_offsets[column]
    for index in range(first_bin, bin_offsets[column + 1]):
        histograms[group, split, index] = 0.0
    start, row_count = groups.offsets[group], groups.offsets[group + 1] - groups.offsets[group]
    stop = start + row_count * (split + 1) // split_count
    for entry in range(start + row_count * split // split_count, stop):
        code = np.int64(codes[groups.rows[entry], column])
        histograms[group, split, first_bin + code] += groups.weights[entry]


@item_kernel
def merge_splits(item: int, changed: Array, histograms: Array) -> None:
    """Sum one bin of a changed group over its splits, in order, into split 0."""
    group, index = item // histograms.shape[2], item % histograms.shape[2]
    if changed[group] != 0:
        total = 0.0
        for split in range(histograms.shape[1]):
            total += histograms[group, split, index]
        histograms[group, 0, index] = total


@item_kernel
def select_modes(item: int, histograms: Array, bin_offsets: Array, modes: Array) -> None:
    """Write the code with the largest weight in split 0. Ties go to the lowest code."""
    group, column = item // modes.shape[1], item % modes.shape[1]
    best_bin = bin_offsets[column]
    for index in range(bin_offsets[column], bin_offsets[column + 1]):
        if histograms[group, 0, index] > histograms[group, 0, best_bin]:
            best_bin = index
    modes[group, column] = best_bin - bin_offsets[column]
