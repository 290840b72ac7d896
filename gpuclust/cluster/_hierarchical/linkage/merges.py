"""Batches of merges, and their conversion to a linkage matrix."""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._base.progress import track_progress
from gpuclust._graphs.dendrogram import build_linkage_matrix


class Merges(NamedTuple):
    """Merges, each identified by one row from either cluster."""

    sources: Array
    targets: Array
    heights: Array


def collect_merges(batches: Iterable[Merges], n_rows: int, verbose: int, *, sort: bool) -> Array:
    """Return SciPy's linkage matrix. With `sort`, merges are stably sorted by height."""
    ticks, host_batches = iter(track_progress(range(n_rows - 1), "Merges", verbose)), []
    for batch in batches:
        host_batches.append([to_host(part) for part in batch])
        collections.deque(itertools.islice(ticks, len(batch.heights)), 0)
    next(ticks, None)
    sources, targets, heights = (np.concatenate(parts) for parts in zip(*host_batches, strict=True))
    order = np.argsort(heights, kind="stable") if sort else slice(None)
    return build_linkage_matrix(sources[order], targets[order], heights[order])
