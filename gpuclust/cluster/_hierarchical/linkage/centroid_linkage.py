"""Ward and centroid linkage from cluster sizes and centroids, in linear memory."""

from collections.abc import Iterator

import numpy as np

from gpuclust._arrays import Array, Csr, get_device, get_namespace, to_host
from gpuclust._arrays.sparse import compact_columns, to_dense
from gpuclust._base.memory import get_usable_memory, require_memory
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.prefilter.encoder import Prefilter, list_scores
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust.cluster._hierarchical.linkage import sequential
from gpuclust.cluster._hierarchical.linkage.matrix_linkage import iter_ward_scores
from gpuclust.cluster._hierarchical.linkage.merges import Merges
from gpuclust.cluster._hierarchical.linkage.reciprocal_nn import merge_in_rounds
from gpuclust_kernels.cluster.hierarchical import nearest_cluster
from gpuclust_kernels.cluster.hierarchical.nearest_cluster import NearestState, make_ward_score
from gpuclust_kernels.cluster.hierarchical.nn_chain import CentroidState, run_centroid_chain
from gpuclust_kernels.distances.prefilter import Encoded, Score
from gpuclust_kernels.neighbors.candidate_handlers import PrefilterState, make_refine_tile
from gpuclust_kernels.runtime.primitives import SLICE

_ORIGIN_SAMPLE = 31
_PROBE_QUERIES = 24
# The NN-chain uses a distance matrix up to this size, for centroids with more features than this.
_MAX_MATRIX_BYTES, _MAX_SCAN_FEATURES = 2**25, 16


def center_points(points: Array | Csr) -> Array:
    """Return dense float64 rows minus their sample median, so that means keep their precision."""
    points = compact_columns(points)[0] if isinstance(points, Csr) else points
    xp, (n_rows, n_features) = get_namespace(points), points.shape
    if isinstance(points, Csr):
        description, hint = "Storing dense centroids", "Reduce the number of columns first."
        require_memory(get_device(points), 32 * n_rows * n_features, description, hint)
        points = to_dense(points)
    sample = xp.sort(points[:: -(-n_rows // _ORIGIN_SAMPLE)], axis=0)
    return points - sample[len(sample) // 2].astype(np.float64)


def _merge_duplicates(points: Array) -> tuple[Merges, Array, Array]:
    """Return the merges of duplicate rows, and each unique row's first index and multiplicity."""
    xp, (n_rows, n_features) = get_namespace(points), points.shape
    # Equal rows get equal keys. A collision of unequal rows only delays some duplicates' merges.
    keys = (points * xp.asarray(2 + np.sin(np.arange(n_features)))).sum(axis=1)
    order = xp.argsort(keys, kind="stable")
    collisions = xp.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    if not len(collisions):
        return Merges(collisions, collisions, keys[:0]), xp.arange(n_rows), xp.ones(n_rows)
    repeats = collisions[(points[order[collisions]] == points[order[collisions + 1]]).all(axis=1)]
    is_first = xp.ones(n_rows + 1, bool)
    is_first[repeats + 1] = False
    offsets, sizes = xp.flatnonzero(is_first), xp.zeros(n_rows)
    sizes[order[offsets[:-1]]] = xp.diff(offsets)
    firsts = xp.flatnonzero(sizes)
    return Merges(order[repeats], order[repeats + 1], xp.zeros(len(repeats))), firsts, sizes[firsts]


class _WardLinkage:
    """Searches with the distance tile, using a prefilter whose scores include Ward's weights."""

    def __init__(self, centroids: Array, sizes: Array) -> None:
        self.dataset, self.sizes = MetricDataset(centroids), sizes
        self.xp, self.has_prefilter = self.dataset.xp, False
        self.cluster_cost: float = 20 + self.dataset.n_features

    def _choose_prefilter(self) -> None:
        n_rows, self.has_prefilter = len(self.sizes), True
        # In sorted input, every candidate would improve on the last and need an exact distance.
        self.order = self.xp.asarray(np.random.default_rng(0).permutation(n_rows).astype(np.int32))
        probe = self.xp.arange(0, n_rows, -(-n_rows // _PROBE_QUERIES), dtype=np.int32)
        *fast_scores, precise = list_scores(self.dataset, exact=True)
        for score in fast_scores:
            self._set_score(score)
            result, limits = self._search_nearest(probe)
            if self.prefilter.can_resolve(self._get_encoded(probe), limits, result.heights > 0):
                return
        self._set_score(precise)

    def _set_score(self, score: Score) -> None:
        self.prefilter = Prefilter(self.dataset, score)
        handler = nearest_cluster.add_ward_candidate
        self.tile = make_refine_tile(make_ward_score(score), self.prefilter.metric, handler)
        self.encoded = self._encode_clusters(self.xp.arange(self.dataset.n_rows, dtype=np.int32))

    def _encode_clusters(self, clusters: Array) -> Encoded:
        units = (0.5 / self.sizes[clusters]).astype(np.float32)
        return self.prefilter.encode_rows(self.dataset, clusters)._replace(unit=units)

    def _get_encoded(self, clusters: Array) -> Encoded:
        return Encoded(*(part[clusters] for part in self.encoded))

    def _search_nearest(self, clusters: Array) -> tuple[NearestState, Array]:
        xp, n_rows, queries = self.xp, len(clusters), self._get_encoded(clusters)
        active = self.order[xp.flatnonzero(self.sizes[self.order])]
        database = PackedDatabase(self.prefilter, self._get_encoded(active))
        margins = self.prefilter.compute_margins(queries)
        # No weight on a query's squared distances exceeds twice its size.
        margins = margins._replace(slack=margins.slack / xp.sqrt(queries.unit))
        pairs = self.dataset.make_pairs(self.dataset, clusters)
        limits = xp.full(n_rows, np.inf, np.float32)
        result = NearestState(pairs, active, self.sizes, xp.full(n_rows, np.inf), clusters.copy())
        state = PrefilterState(result, margins)
        database.run_tile(self.tile, database.make_full_plan(n_rows), queries, limits, state)
        return result, limits

    def find_nearest(self, clusters: Array) -> tuple[Array, Array]:
        if not self.has_prefilter:
            self._choose_prefilter()
        result = self._search_nearest(clusters)[0]
        return result.heights, result.nearest

    def merge_pairs(self, targets: Array, sources: Array, ratios: Array) -> None:
        centroids = self.dataset.points
        centroids[targets] += (centroids[sources] - centroids[targets]) * ratios[:, None]
        for part, values in zip(self.encoded, self._encode_clusters(targets), strict=True):
            part[targets] = values

    def _should_use_matrix(self, n_active: int) -> bool:
        max_bytes = min(_MAX_MATRIX_BYTES, get_usable_memory(get_device(self.sizes), 0) / 2)
        return bool(self.dataset.n_features > _MAX_SCAN_FEATURES and 8 * n_active**2 <= max_bytes)

    def estimate_chain_cost(self, n_active: int) -> float:
        n_features: int = self.dataset.n_features
        use_matrix = self._should_use_matrix(n_active)
        return n_active**2 * (2 + n_features / 40 if use_matrix else (n_features + 3) / 8)

    def run_chain(self) -> Iterator[Merges]:
        active = self.xp.flatnonzero(self.sizes)
        centroids, sizes = to_host(self.dataset.points[active]), to_host(self.sizes[active])
        # At this scale no score exceeds a squared distance, so none overflows.
        (n_rows, n_features), scale, active = centroids.shape, sizes.sum(), to_host(active)
        if self._should_use_matrix(n_rows):
            result = iter_ward_scores(centroids, sizes, scale)
        else:
            # An odd number of slices keeps the feature rows from mapping to the same cache set.
            slots = (n_rows // SLICE + 1 | 1) * SLICE
            columns, units = np.zeros((n_features, slots)), np.full(slots, np.nan)
            columns[:, :n_rows], units[:n_rows] = centroids.T, scale / sizes
            state = CentroidState(columns, units, n_rows, scale)
            result = sequential.iter_chain_merges(run_centroid_chain, state, sizes, columns.size)
        for targets, sources, scores in result:
            heights = np.sqrt(np.maximum(scores, 0)) * np.sqrt(2 * scale)
            yield Merges(active[targets], active[sources], heights)


def iter_centroid_merges(points: Array, *, ward: bool) -> Iterator[Merges]:
    """Yield Ward's merges in rounds, or those of centroid linkage in their final order."""
    centroids = center_points(points)
    xp, (duplicates, firsts, sizes) = get_namespace(centroids), _merge_duplicates(centroids)
    yield duplicates
    if len(firsts) == 1:
        return
    if len(firsts) < len(centroids):
        centroids = centroids[firsts]
    if ward:
        rows = to_host(firsts)
        for targets, sources, heights in merge_in_rounds(_WardLinkage(centroids, sizes)):
            yield Merges(rows[to_host(targets)], rows[to_host(sources)], heights)
        return
    # Between single rows, Ward's height is the plain distance.
    clusters = xp.arange(len(sizes), dtype=np.int32)
    nearest = _WardLinkage(centroids, xp.ones(len(sizes))).find_nearest(clusters)
    host_arrays = map(to_host, (centroids, sizes, firsts, *nearest))
    yield from sequential.iter_closest_centroids(*host_arrays)
