"""The inverted file (IVF): partitions rows by k-means, so that a query scans only nearby lists."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_device, to_host
from gpuclust._base.batching import scale_batch_size
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust._solvers.kmeans.center_ordering import order_by_proximity
from gpuclust._solvers.kmeans.lloyd import compute_group_means, run_lloyd
from gpuclust_kernels.distances.prefilter import Encoded
from gpuclust_kernels.topk.sorted_lists import TopK

TRAINING_ROWS_PER_LIST = 24
_LLOYD_ITERATIONS = 3
# More centers than this get an IVF of their own, which keeps the search time linear.
_MAX_FLAT_CENTERS = 2048
_CENTERS_PER_LIST = 64
_QUANTIZER_PROBES = 8
_ASSIGN_BATCH_SIZE = 2**18


class IvfIndex(NamedTuple):
    """A database and, if it has several lists, their centers and coarse quantizer."""

    database: PackedDatabase
    centers: Array = np.empty((0, 0))
    quantizer: "IvfIndex | None" = None

    def rank_lists(self, queries: Encoded, k: int) -> Array:
        """Return the `k` lists with the nearest centers, nearest first."""
        assert self.quantizer is not None
        return self.quantizer.rank_rows(queries, min(k, self.database.n_lists))

    def rank_rows(self, queries: Encoded, k: int) -> Array:
        """Return the approximate `k` nearest rows of the database, nearest first."""
        return self.select_candidates(queries, k, _QUANTIZER_PROBES + k // 8).indices[:, :k]

    def assign_lists(self, queries: Encoded) -> Array:
        """Return the list to which each query would be assigned."""
        assert self.quantizer is not None
        return assign_lists(self.quantizer, queries)

    def select_candidates(self, queries: Encoded, k: int, n_probes: int) -> TopK:
        """Return each query's `k` lowest scores within its `n_probes` nearest lists."""
        list_indices = None if self.quantizer is None else self.rank_lists(queries, n_probes)
        return self.database.select_candidates(queries, k, list_indices)


def build_quantizer(prefilter: Prefilter, centers: Array, rng: np.random.Generator) -> IvfIndex:
    """Build the coarse quantizer: a search among normalized centers."""
    encoded = prefilter.encode_normalized(centers)
    if len(centers) <= _MAX_FLAT_CENTERS:
        return IvfIndex(PackedDatabase(prefilter, encoded))
    n_lists = len(centers) // _CENTERS_PER_LIST
    return train_ivf(prefilter, encoded, centers.__getitem__, n_lists, rng)


def assign_lists(quantizer: IvfIndex, rows: Encoded) -> Array:
    """Return each row's approximate nearest center in `quantizer`."""
    xp, labels = quantizer.database.prefilter.xp, []
    size = scale_batch_size(rows.bias, _ASSIGN_BATCH_SIZE, 256, len(rows.bias))
    for start in range(0, len(rows.bias), size):
        block = Encoded(*(part[start : start + size] for part in rows))
        nearest = quantizer.select_candidates(block, 1, _QUANTIZER_PROBES // 2).indices[:, 0]
        # A row whose probed lists were all empty has no result; any list is valid for it.
        labels.append(xp.minimum(nearest, quantizer.database.n_rows - 1))
    return xp.concatenate(labels)


def train_ivf(
    prefilter: Prefilter,
    encoded: Encoded,
    get_normalized: Callable[[Array], Array],
    n_lists: int,
    rng: np.random.Generator,
) -> IvfIndex:
    """Partition encoded rows into lists. `get_normalized(rows)` returns some of them as floats.

    The centers are reordered on the host.
    """
    n_rows, device = len(encoded.bias), get_device(encoded.bias)
    sampled = rng.choice(n_rows, min(n_rows, n_lists * TRAINING_ROWS_PER_LIST), replace=False)
    sample = get_normalized(device.put(sampled.astype(np.int32)))
    training = prefilter.encode_normalized(sample)

    def assign_rows(centers: Array) -> Array:
        return assign_lists(build_quantizer(prefilter, centers, rng), training)

    update = functools.partial(compute_group_means, sample)
    centers = to_host(run_lloyd(sample[:n_lists], assign_rows, update, _LLOYD_ITERATIONS)[0])
    centers = device.put(centers[order_by_proximity(centers)])
    quantizer = build_quantizer(prefilter, centers, rng)
    database = PackedDatabase(prefilter, encoded, assign_lists(quantizer, encoded), n_lists)
    return IvfIndex(database, centers, quantizer)
