"""Dense rows, compared with centers by the distance tile."""

import copy
import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust._arrays import Array, Csr, Tuning, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.pairwise.tiled import TiledMatrix
from gpuclust._distances.prefilter.encoder import MAX_FLOAT16_FEATURES, Prefilter
from gpuclust._solvers.kmeans.dataset import GroupScorer, KMeansDataset, SparseDataset
from gpuclust._solvers.kmeans.hamerly import HamerlyAssignment, has_few_centers
from gpuclust_kernels.cluster.kmeans import assignment
from gpuclust_kernels.cluster.kmeans.assignment import AssignmentState
from gpuclust_kernels.distances.metrics import EUCLIDEAN, Metric
from gpuclust_kernels.distances.prefilter import (
    DIFFERENCES,
    INT8_PRODUCTS,
    PRODUCTS,
    Encoded,
    Panels,
    Plan,
    Score,
)
from gpuclust_kernels.distances.prefilter_float16 import FLOAT16_PRODUCTS, FLOAT16_ROUNDING
from gpuclust_kernels.neighbors import candidate_handlers
from gpuclust_kernels.neighbors.candidate_handlers import Margins, PrefilterState
from gpuclust_kernels.runtime.primitives import Function

_MIN_PRODUCT_FEATURES = 12
# int8 codes give looser bounds than floats, and are faster only for many features and centers.
_MIN_INT8_FEATURES, _MIN_INT8_CENTERS = 128, 128
_MIN_FLOAT16_CENTERS = Tuning(cpu=np.inf, gpu=48)
_PROBE_ROWS, _PROBE_CENTERS = 32, 1024
_MIN_PROBE_WORK = 2**24
# An exact distance costs as much as tens of scores.
_MAX_NEAR_TIE_FRACTION = 1 / 40
# On a GPU, each of a row's near ties may cost a scan of a sixteenth of the centers.
_MAX_NEAR_TIES = Tuning(cpu=np.inf, gpu=2)
_TILES_PER_TASK = Tuning(cpu=4, gpu=1)
_MAX_TASK_ROWS = 384


def _estimate_int8_error(n_features: int) -> float:
    """Return the norm of a row's quantization error, relative to its own norm of 180 steps."""
    return math.sqrt(n_features / 12) / 180


def _select_score(dataset: "DenseDataset", n_centers: int) -> Score:
    """Select the fastest score whose rounding error leaves few near ties in a sample."""
    n_rows, n_features, norm = dataset.n_rows, dataset.n_features, dataset.metric.norm
    if norm != 2 or n_features < _MIN_PRODUCT_FEATURES:
        return DIFFERENCES[norm]._replace(step=dataset.metric.step)
    if n_rows * n_centers * n_features < _MIN_PROBE_WORK or n_rows <= 16 * _PROBE_ROWS:
        return PRODUCTS
    sample_size = min(n_rows, _PROBE_ROWS + min(n_centers, _PROBE_CENTERS))
    rows = dataset.xp.asarray(np.random.default_rng(0).choice(n_rows, sample_size, replace=False))
    sample = to_host(dataset.points[rows]).astype(np.float64)
    sample -= sample.mean(axis=0)
    squares = np.einsum("ij,ij->i", sample, sample)
    xx, yy = squares[:_PROBE_ROWS, None], squares[_PROBE_ROWS:]
    excess = xx + yy - 2 * sample[:_PROBE_ROWS] @ sample[_PROBE_ROWS:].T
    nearest = excess.min(axis=1, keepdims=True)
    excess -= nearest
    max_fraction = min(_MAX_NEAR_TIE_FRACTION, _MAX_NEAR_TIES.get_for(rows) / len(yy))

    def has_few_near_ties(error: Array) -> bool:
        return bool(((excess > 0) & (excess <= error)).mean() <= max_fraction)

    is_large = n_features >= _MIN_INT8_FEATURES and n_centers >= _MIN_INT8_CENTERS
    int8_error = _estimate_int8_error(n_features) * (2 * nearest + xx + yy)
    if is_large and dataset.target.BYTE_PRODUCTS and has_few_near_ties(int8_error):
        return INT8_PRODUCTS
    allows_float16 = (
        n_centers >= _MIN_FLOAT16_CENTERS.get_for(rows) and n_features <= MAX_FLOAT16_FEATURES
    )
    if allows_float16 and has_few_near_ties(2 * FLOAT16_ROUNDING * (xx + yy)):
        return FLOAT16_PRODUCTS
    return PRODUCTS if has_few_near_ties(n_features * 2.0**-23 * (xx + yy)) else DIFFERENCES[2]


class Encoding(NamedTuple):
    """Rows encoded by a prefilter. If `is_identity`, the encoded words are the rows themselves."""

    prefilter: Prefilter
    is_identity: bool
    encoded: Encoded
    margins: Margins
    limits: Array


class DenseDataset(KMeansDataset):
    """Dense rows, with the fastest prefilter that can distinguish about `n_centers` centers.

    The rows are encoded when the distance tile first needs them.
    """

    points: Array

    def __init__(
        self, points: Array, metric: Metric, n_centers: int, *, is_categorical: bool
    ) -> None:
        """If `is_categorical`, the rows are float32 codes, which must not be rescaled."""
        super().__init__(points, metric)
        self.distance = self.metric_dataset.distance
        self._n_centers = n_centers
        self._is_categorical = is_categorical
        #: The dataset of which this is a subset, and whose prefilter it shares.
        self._parent: DenseDataset | None = None

    def _set_points(self, points: Array | Csr) -> None:
        super()._set_points(points)
        self._encoding: Encoding | None = None

    @functools.cached_property
    def _score(self) -> Score:
        return self._parent._score if self._parent else _select_score(self, self._n_centers)

    @property
    def encoding(self) -> Encoding:
        """The encoded rows."""
        if self._encoding is None:
            parent = self._parent
            self._encoding = (
                self._encode_rows(*parent.encoding[:2]) if parent else self._fit_prefilter()
            )
        return self._encoding

    @property
    def margins(self) -> Margins:
        return self.encoding.margins

    @property
    def n_words(self) -> int:
        return int(self.encoding.encoded.words.shape[1])

    def _fit_prefilter(self) -> Encoding:
        # An error ratio makes int8 bounds strict. They are tightest at distances near a row's norm.
        ratio = _estimate_int8_error(self.n_features) if self._score is INT8_PRODUCTS else None
        prefilter = Prefilter(self.metric_dataset, self._score, error_ratio=ratio)
        if self._is_categorical or self._can_skip_normalization(prefilter):
            identity = copy.copy(prefilter)
            identity.center, identity.scale = self.xp.zeros(self.n_features), 1.0
            encoding = self._encode_rows(identity, True)
            # Only normalization clamps outliers whose squares would overflow.
            if self._is_categorical or float(encoding.encoded.bias.max()) < 1e24:
                return encoding
        return self._encode_rows(prefilter, False)

    def _is_float32_safe(self, prefilter: Prefilter) -> bool:
        return self.points.dtype == np.float32 and 1e-6 < prefilter.scale < 1e6

    def _can_skip_normalization(self, prefilter: Prefilter) -> bool:
        """Return whether the rows can be scored without a copy, which halves the memory reads."""
        if self._score in (INT8_PRODUCTS, FLOAT16_PRODUCTS) or not self._is_float32_safe(prefilter):
            return False
        return float(abs(prefilter.center).mean()) * prefilter.scale < 2

    def _encode_rows(self, prefilter: Prefilter, is_identity: bool) -> Encoding:
        if is_identity:
            encoded = prefilter.encode_normalized(self.points)
        else:
            encoded = prefilter.encode_rows(self.metric_dataset, self.rows)
        limits = self.xp.full(self.n_rows, np.inf, np.float32)
        return Encoding(prefilter, is_identity, encoded, prefilter.compute_margins(encoded), limits)

    def _pack_operands(self, centers: Array, indices: Array) -> tuple[Encoded, Panels]:
        """Return the tile's queries and panels."""
        prefilter, rows = self.encoding.prefilter, self.xp.arange(len(centers), dtype=np.int32)
        encoded = prefilter.encode_rows(self._make_metric_dataset(centers), rows)
        return self.encoding.encoded, prefilter.pack_panels(encoded, indices)

    def _compute_task_size(self, n_rows: int) -> int:
        size = min(n_rows // self.target.TILE_TASKS, _MAX_TASK_ROWS - 1)
        step = self.target.TILE_QUERIES * _TILES_PER_TASK.get_for(self.rows)
        return (size // step + 1) * step

    def get_upper_bound_function(self, centers: Array) -> Function:
        if self._is_float32_safe(self.encoding.prefilter) and centers.dtype == np.float32:
            return assignment.make_upper_bound_function(self.metric)
        return self.distance

    def compute_distance_matrix(self, centers: Array) -> Array:
        dtype = np.result_type(self.points.dtype, centers.dtype)
        out = self.xp.empty((self.n_rows, len(centers)), dtype)
        if has_few_centers(self, centers):
            HamerlyAssignment(self, centers).fill_distances(out)
            return out
        spec = MetricSpec("centers", EUCLIDEAN if self.metric.norm == 2 else self.metric)
        matrix = TiledMatrix(MetricDataset(self.points, spec), MetricDataset(centers, spec), dtype)
        for span, rows in matrix.iter_batches(self.n_features):
            matrix.fill_rows(rows, out[span])
        return out

    def take_subset(self, rows: Array) -> Self:
        other = super().take_subset(rows)
        other._parent = self._parent or self
        return other

    def take_dense(self, rows: Array) -> Array:
        return self.points[rows]

    def make_group_scorer(self, centers: Array, indices: Array, offsets: Array) -> GroupScorer:
        xp, (queries, panels) = self.xp, self._pack_operands(centers, indices)
        bound_distance = self.get_upper_bound_function(centers)
        tile = assignment.make_assignment_tile(
            self._score, self.metric, self.distance, bound_distance
        )
        size, n_groups = self._compute_task_size(self.n_rows), len(offsets) - 1

        def score_groups(first: int, masks: Array, state: AssignmentState) -> None:
            n_tasks, rows = -(-len(masks) // size), xp.empty(len(masks), np.int32)
            visits = xp.empty(n_tasks * (size * n_groups + 1), np.int64)
            plan = Plan(visits, xp.empty(2 * n_tasks, np.int64), offsets)
            cost = size * n_groups / 4
            assignment.plan_masked_groups(n_tasks, first, size, masks, rows, plan, cost=cost)
            cost = size * len(indices) * (self.n_words + 16) / 400
            tile(2 * n_tasks - 1, plan, queries, panels, self.encoding.limits, state, cost=cost)

        return score_groups

    def search_centers(self, centers: Array, handler: Function, state: Any, limits: Array) -> None:
        xp, panel, size = self.xp, self.target.PANEL, self._compute_task_size(self.n_rows)
        indices = xp.arange(-(-len(centers) // panel) * panel, dtype=np.int32)
        indices[len(centers) :] = -1
        offsets = xp.minimum(xp.arange(0, self.n_rows + size, size), self.n_rows)
        plan = Plan(xp.arange(self.n_rows), offsets, xp.arange(2) * len(indices))
        operands = self._pack_operands(centers, indices)
        arguments = plan, *operands, limits, PrefilterState(state, self.margins)
        tile = candidate_handlers.make_refine_tile(self._score, self.metric, handler)
        tile(len(offsets) - 1, *arguments, cost=size * len(indices) * (self.n_words + 16) / 80)


def prepare_dataset(
    points: Array | Csr, metric: Metric, n_centers: int, *, is_categorical: bool = False
) -> KMeansDataset:
    """Prepare dense or `Csr` rows for comparison with about `n_centers` centers."""
    if isinstance(points, Csr):
        return SparseDataset(points, metric)
    return DenseDataset(points, metric, n_centers, is_categorical=is_categorical)
