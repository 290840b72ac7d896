"""Reduces one item's list of (label, weight) entries to the sum of each label.

The labels stay in order of first occurrence, and each sum is taken in the order of the list.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    find_lsb,
    load,
    make_lanes,
    minimum,
    pack_mask,
    select,
    store,
)

#: A list up to this length is on the stack, and comparing all its pairs is faster than hashing.
MAX_LOCAL_LENGTH = 128
BUCKETS_PER_ENTRY = 2
_ZERO = np.float32(0)


class Workspace(NamedTuple):
    """The lists above `MAX_LOCAL_LENGTH`, with hash buckets. List i starts at `offsets[i]`."""

    offsets: Array
    buckets: Array
    labels: Array
    weights: Array


def _add_matches(chunk: Lanes, label: Scalar, weight: Scalar, sums: Lanes) -> Lanes:
    return sums + select(chunk == label, weight, broadcast(_ZERO))


def _sum_by_comparison(labels: Array, weights: Array, length: int, sums: Array) -> None:
    """Give every entry the sum of its label. Four registers at a time hide the adds' latency."""
    start = 0
    while start < length:
        a, b = load(labels, start), load(labels, start + LANES)
        c, d = load(labels, start + 2 * LANES), load(labels, start + 3 * LANES)
        sum_a = sum_b = sum_c = sum_d = broadcast(_ZERO)
        for entry in range(length):
            label, weight = labels[entry], weights[entry]
            sum_a, sum_b = (
                _add_matches(a, label, weight, sum_a),
                _add_matches(b, label, weight, sum_b),
            )
            sum_c, sum_d = (
                _add_matches(c, label, weight, sum_c),
                _add_matches(d, label, weight, sum_d),
            )
        store(sums, start, sum_a)
        store(sums, start + LANES, sum_b)
        store(sums, start + 2 * LANES, sum_c)
        store(sums, start + 3 * LANES, sum_d)
        start += 4 * LANES


def _remove_repeats(labels: Array, sums: Array, length: int) -> Scalar:
    size, start = 0, 0
    while start < length:
        chunk, is_new = load(labels, start), (1 << minimum(length - start, LANES)) - 1
        for entry in range(size):
            is_new &= ~pack_mask(chunk == labels[entry])
        while is_new:
            entry = start + find_lsb(is_new)
            label = labels[entry]
            labels[size], sums[size] = label, sums[entry]
            is_new &= ~pack_mask(chunk == label)
            size += 1
        start += LANES
    return size


def _reduce_by_hashing(workspace: Workspace, offset: int, length: int) -> Scalar:
    buckets, labels, weights = workspace.buckets, workspace.labels, workspace.weights
    first, bucket_count, size = BUCKETS_PER_ENTRY * offset, BUCKETS_PER_ENTRY * length, 0
    for index in range(first, first + bucket_count):
        buckets[index] = -1
    for source in range(offset, offset + length):
        label, weight = labels[source], weights[source]
        bucket: Scalar = ((np.int64(label) * 0x61C88647) & 0xFFFFFFFF) * bucket_count >> 32
        entry = buckets[first + bucket]
        while entry >= 0 and labels[offset + entry] != label:
            bucket = bucket + 1 if bucket + 1 < bucket_count else 0
            entry = buckets[first + bucket]
        if entry >= 0:
            weights[offset + entry] += weight
        else:
            buckets[first + bucket] = size
            labels[offset + size], weights[offset + size] = label, weight
            size += 1
    return size


def build_reduction_kernel(
    select_list: Function, fill: Function, consume: Function, *, distinct: bool = False
) -> Kernel:
    """Return the kernel `(item, workspace, state)` that fills, reduces and consumes one list.

    `select_list(item, state)` gives the list's index and its length, which is 0 to skip the item.
    `fill(index, state, labels, weights, offset)` writes the entries, and
    `consume(item, index, state, labels, sums, offset, size)` reads the reduced ones. Unless
    `distinct`, a label may still occur several times, each time with its whole sum.
    """

    def reduce_labels(item: int, workspace: Workspace, state: Any) -> None:
        index, length = select_list(item, state)
        if length > MAX_LOCAL_LENGTH:
            offset = workspace.offsets[index]
            fill(index, state, workspace.labels, workspace.weights, offset)
            size = _reduce_by_hashing(workspace, offset, length)
            consume(item, index, state, workspace.labels, workspace.weights, offset, size)
        elif length > 0:
            labels = make_lanes(MAX_LOCAL_LENGTH, np.int32)
            weights = make_lanes(MAX_LOCAL_LENGTH, np.float32)
            sums = make_lanes(MAX_LOCAL_LENGTH, np.float32)
            fill(index, state, labels, weights, np.int64(0))
            _sum_by_comparison(labels, weights, length, sums)
            size = _remove_repeats(labels, sums, length) if distinct else length
            consume(item, index, state, labels, sums, np.int64(0), size)

    return Kernel(reduce_labels)
