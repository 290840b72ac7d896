"""The counterpart of `MetricDataset` for rows in `Blocks`."""

import functools

import numpy as np

from gpuclust._arrays import Array, Csr, to_host
from gpuclust._base.blocks import Block, Blocks, concatenate_blocks
from gpuclust._base.memory import Footprint
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec


def get_search_footprint(spec: MetricSpec, k: int) -> Footprint | None:
    """Return the memory footprint of a k-NN search, or None if the metric cannot be streamed."""
    if spec.adapter is not None or spec.metric is None:
        return None
    # All pairs of blocks are searched, so large blocks are preferred.
    return Footprint(3.5, 64 + 16 * k, block_factor=2, max_block_bytes=2**31)


def get_block_dataset(block: Block, spec: MetricSpec) -> MetricDataset:
    """Return a block's `MetricDataset`, which is cached on the block."""
    return block.get_or_compute("dataset", lambda: MetricDataset(block.points, spec))


def _find_zero_rows(block: Block, spec: MetricSpec) -> Array:
    return to_host(get_block_dataset(block, spec).find_zero_rows())


def _to_euclidean(spec: MetricSpec, points: Array | Csr) -> Array | Csr:
    return MetricDataset(points, spec).to_euclidean()


class BlockwiseDataset:
    """The part of the `MetricDataset` interface that estimators use."""

    def __init__(self, points: Blocks, spec: MetricSpec) -> None:
        self.points, self.metric_spec, (self.n_rows, self.n_features) = points, spec, points.shape
        self.dtype, self.sparse = np.dtype(points.dtype), points.sparse
        self.metric, self.xp = spec.metric, points.device.xp
        #: Applies `MetricDataset.to_euclidean` to an array of rows.
        self.convert_to_euclidean = functools.partial(_to_euclidean, spec)

    def find_zero_rows(self) -> Array:
        """Return the mask of rows with zero norm, under an angular metric."""
        masks = self.points.map(_find_zero_rows, self.metric_spec)
        return self.points.device.put(concatenate_blocks(masks, self.n_rows))


type AnyDataset = MetricDataset | BlockwiseDataset
