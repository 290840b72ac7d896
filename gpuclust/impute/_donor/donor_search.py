"""For each missing value, finds the nearest rows in which that column is observed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust._arrays import Array, get_namespace, to_host
from gpuclust._base.progress import track_progress
from gpuclust._distances.core.metric_dataset import MetricDataset, allocate_topk
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.prefilter.encoder import Prefilter
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust._search.exact.base import Radii, Search
from gpuclust._search.exact.brute_force import BruteForceSearch
from gpuclust_kernels.distances.prefilter import Encoded
from gpuclust_kernels.impute import donor_search
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.neighbors.candidate_handlers import PrefilterState
from gpuclust_kernels.runtime.primitives import Function
from gpuclust_kernels.topk.sorted_lists import INVALID_INDEX

# A rarely observed column gets its own pool: in a shared one it would inflate the search radius.
_RARE_FRACTION, _MIN_ROWS_TO_SPLIT = 1 / 32, 1000
_MAX_ENTRIES = 2**22


class _NanEuclideanSearch(Search):
    """Exact NaN-Euclidean search, with the tile's float32 lower bound as a prefilter."""

    def __init__(self, dataset: MetricDataset) -> None:
        super().__init__(dataset)
        directions = MetricDataset(dataset.to_euclidean())
        self.prefilter = Prefilter(directions, donor_search.NAN_EUCLIDEAN_BOUND)
        self.database = PackedDatabase(self.prefilter, self._encode_rows(dataset.points))

    def _encode_rows(self, points: Array) -> Encoded:
        xp, prefilter, observed = self.xp, self.prefilter, points == points
        filled = MetricDataset(xp.where(observed, points, prefilter.center))
        encoded = prefilter.encode_rows(filled, xp.arange(len(points), dtype=np.int32))
        unit = points.shape[1] / xp.maximum(observed.sum(axis=1), 1)
        words = xp.where(observed, encoded.words, np.float32(np.nan))
        return encoded._replace(words=words, unit=unit.astype(np.float32))

    def visit_candidates(
        self, queries: MetricDataset, rows: Array, handler: Function, state: Any, radius: Radii
    ) -> None:
        prefilter, encoded = self.prefilter, self._encode_rows(queries.points[rows])
        margins = prefilter.compute_margins(encoded)
        # Scaling a distance up to all columns scales its rounding error too.
        margins = margins._replace(slack=margins.slack * np.float32(prefilter.n_features**0.5))
        limits = self.xp.full(len(rows), np.inf, np.float32)
        tile = candidate_handlers.make_refine_tile(prefilter.score, prefilter.metric, handler)
        plan = self.database.make_full_plan(len(rows))
        self.database.run_tile(tile, plan, encoded, limits, PrefilterState(state, margins))


class DonorPool:
    """The training rows that have a value in any of `columns`."""

    def __init__(
        self, points: Array, metric_spec: MetricSpec, columns: Array, penalizes_low_overlap: bool
    ) -> None:
        xp, observed = get_namespace(points), points == points
        self.columns, self.rows = columns, xp.flatnonzero((observed & columns).any(axis=1))
        self.dataset = MetricDataset(points[self.rows], metric_spec)
        self.observed = observed[self.rows].view(np.uint8)
        is_euclidean = metric_spec.name == "nan_euclidean"
        self.search = (_NanEuclideanSearch if is_euclidean else BruteForceSearch)(self.dataset)
        distance = donor_search.compute_distance if is_euclidean else self.dataset.distance
        self.handler = donor_search.make_donor_handler(distance, penalizes_low_overlap)

    def find_nearest(
        self, points: Array, k: int, verbose: object
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield batches of missing entries: rows, columns, donor distances and donor indices.

        A slot without a donor has an infinite distance.
        """
        xp, missing = get_namespace(points), points != points
        queries = MetricDataset(points, self.dataset.metric_spec)
        targets, k = missing & self.columns, min(k, len(self.rows))
        recipients = targets.any(axis=1)
        if isinstance(self.search, _NanEuclideanSearch):
            recipients &= ~missing.all(axis=1)
        recipients = xp.flatnonzero(recipients).astype(np.int32)
        entries = (k + 8) * int(targets.sum(axis=1).max())
        size = min(self.search.get_batch_size(queries, k), max(1, _MAX_ENTRIES // max(entries, 1)))
        for start in track_progress(range(0, len(recipients), size), "Neighbors", verbose):
            rows = recipients[start : start + size]
            row_indices, columns = map(xp.ascontiguousarray, xp.nonzero(targets[rows]))
            offsets = xp.searchsorted(row_indices, xp.arange(len(rows) + 1))
            topk = allocate_topk(rows, len(row_indices), k, np.float64)
            query_observed = (~missing[rows]).view(np.uint8)
            pairs, masks = self.dataset.make_pairs(queries, rows), (self.observed, query_observed)
            state = donor_search.DonorState(pairs, offsets, columns, *masks, topk)
            self.search.visit_candidates(queries, rows, self.handler, state, None)
            donors = topk.indices[:, :k]
            donors = self.rows[xp.where(donors == INVALID_INDEX, 0, donors)]
            yield rows[row_indices], columns, topk.values[:, :k], donors


def build_donor_pools(
    points: Array, metric_spec: MetricSpec, penalizes_low_overlap: bool
) -> list[DonorPool]:
    """Return pools that together cover every column with an observed value."""
    xp, counts = get_namespace(points), to_host((points == points).sum(axis=0))
    is_rare = counts < (len(points) > _MIN_ROWS_TO_SPLIT) * _RARE_FRACTION * len(points)
    masks = [~is_rare & (counts > 0)]
    masks += [np.arange(len(counts)) == column for column in np.flatnonzero(is_rare & (counts > 0))]
    masks = [xp.asarray(mask) for mask in masks if mask.any()]
    return [DonorPool(points, metric_spec, mask, penalizes_low_overlap) for mask in masks]
