"""Distance matrices of dense rows, computed by the tile kernel on unquantized values."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust._arrays import Array, to_host
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise.base import DistanceMatrix, get_block_size, mirror_triangle
from gpuclust._distances.prefilter.encoder import Normalization, Prefilter
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust_kernels.distances import metrics, pairwise
from gpuclust_kernels.distances.derived_metrics import HALF_SQUARE, ON_UNIT_ROWS
from gpuclust_kernels.distances.pairwise import ExactRows, LabelSums, make_store_tile, make_sum_tile
from gpuclust_kernels.distances.prefilter import Plan, Score
from gpuclust_kernels.runtime.kernel import Kernel

# Within this range, float32 squares neither overflow nor underflow.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-11, 1e15
# For shorter rows and these steps, copying a distance is slower than computing it again.
_MIN_BYTES_FOR_SYMMETRY = 384
_FAST_STEPS = metrics.add_square, metrics.add_absolute, metrics.subtract_product
_TRIANGLE_TASK_SIZE = 24
# From this many features, summing stored distances costs little relative to computing them.
_STORED_SUM_FEATURES = 256


def _is_float32_safe(dataset: MetricDataset) -> bool:
    if dataset.points.dtype != np.float32:
        return False
    peak = np.abs(to_host(dataset.xp.stack([dataset.points.min(), dataset.points.max()]))).max()
    return bool(peak == 0 or _MIN_MAGNITUDE < peak < _MAX_MAGNITUDE)


class TiledMatrix(DistanceMatrix):
    """For coordinate-wise metrics. Their steps are symmetric, so the result is too."""

    def __init__(self, queries: MetricDataset, stored: MetricDataset, dtype: Any) -> None:
        super().__init__(queries, stored, dtype)
        metric = stored.metric
        assert metric is not None
        self.is_unit = metric in ON_UNIT_ROWS
        use_float32 = self.dtype == np.float32 and metric.step is not metrics.add_power
        if use_float32 and not self.is_unit:
            use_float32 = all(map(_is_float32_safe, {queries, stored}))
        self.word = np.float32 if use_float32 else np.float64
        self.score = pairwise.make_exact_score(HALF_SQUARE if self.is_unit else metric, self.word)
        identity = None if self.is_unit else Normalization(self.xp.zeros(stored.n_features), 1.0)
        self.prefilter = Prefilter(stored, self.score, identity)
        step_cost = 1 if self.score.step in _FAST_STEPS else 3
        row_bytes = stored.n_features * np.dtype(self.word).itemsize
        self.prefers_symmetry = step_cost * row_bytes >= _MIN_BYTES_FOR_SYMMETRY

    def _encode_rows(self, dataset: MetricDataset, rows: Array) -> Any:
        xp = self.xp
        bias, unit = xp.zeros((2, len(rows)), self.word)
        if self.is_unit:
            out = xp.empty((len(rows), self.prefilter.n_features), self.word)
            words = self.prefilter.normalize_rows(dataset, rows, out)
        else:
            words = dataset.take_rows(rows).astype(self.word, copy=False)
            if self.prefilter.metric.angular:
                unit = dataset.rows.squared_norms[rows].astype(self.word)
        return ExactRows(xp.ascontiguousarray(words), bias, unit, self.word(dataset.metric_spec.p))

    @functools.cached_property
    def _encoded(self) -> Any:
        return self._encode_rows(self.stored, self.stored.all_rows)

    def _encode_queries(self, rows: Array) -> Any:
        is_stored = rows is self.stored.all_rows
        return self._encoded if is_stored else self._encode_rows(self.queries, rows)

    @functools.cached_property
    def _database(self) -> PackedDatabase:
        return PackedDatabase(self.prefilter, self._encoded)

    def _run_tile(
        self, database: PackedDatabase, tile: Kernel, plan: Plan, queries: ExactRows, state: Any
    ) -> None:
        n_rows, n_tasks = len(queries.bias), len(plan.offsets) - 1
        limits = self.xp.full(n_rows, np.inf, np.float32)
        cost = n_rows / n_tasks * database.n_slots * (database.n_words + 16) / 40
        tile(n_tasks, plan, queries, database.panels, limits, state, cost=cost)

    def fill_rows(self, rows: Array, out: Array, upper: bool = False) -> None:
        self._fill_block(rows, out, lower=False)

    def fill_symmetric(self, out: Array) -> None:
        # In the lower triangle, only the last rows visit the last, partly empty panel.
        self._fill_block(self.stored.all_rows, out, lower=True)
        mirror_triangle(out, upwards=True)

    def _fill_block(self, rows: Array, out: Array, lower: bool) -> None:
        self._store_scores(self._database, self.score, self._encode_queries(rows), out, lower)

    def _store_scores(
        self, database: PackedDatabase, score: Score, queries: ExactRows, out: Array, lower: bool
    ) -> None:
        plan = self._make_lower_plan(database) if lower else database.make_full_plan(len(out))
        self._run_tile(database, make_store_tile(score, self.dtype.type), plan, queries, out)

    def _make_lower_plan(self, database: PackedDatabase) -> Plan:
        """Plan the lower triangle from its last rows up, so that the longest tasks start first."""
        xp, n_rows, panel = self.xp, database.n_rows, self.prefilter.target.PANEL
        # Each task also computes the square block above its part of the diagonal.
        max_size = _TRIANGLE_TASK_SIZE * (n_rows // (32 * _TRIANGLE_TASK_SIZE) + 1)
        size = min(database.get_task_size(n_rows), max_size)
        rows, offsets, _ = database.make_full_plan(n_rows, size)
        # List 2t spans from the first slot to the panel of task t's last row.
        list_offsets = xp.zeros(2 * len(offsets) - 2, np.int64)
        list_offsets[1::2] = (n_rows + panel - 1 - offsets[:-1]) & -panel
        return Plan(xp.sort(rows // size << 33 | n_rows - 1 - rows), offsets, list_offsets)

    def iter_label_sums(self, labels: Array, n_labels: int) -> Iterator[tuple[slice, Array]]:
        n_rows, is_wide = self.stored.n_rows, self.stored.n_features >= _STORED_SUM_FEATURES
        if is_wide and self.use_symmetry and n_rows <= get_block_size(labels, n_rows):
            yield from super().iter_label_sums(labels, n_labels)
            return
        database = PackedDatabase(self.prefilter, self._encoded, labels, n_labels)
        slot_labels = labels[self.xp.maximum(database.panels.indices, 0)].astype(np.int32)
        for span, rows in self.iter_batches(n_labels + database.n_words // 4):
            totals = LabelSums(self.xp.zeros((len(rows), n_labels)), slot_labels)
            queries = self._encode_queries(rows)
            plan = database.make_full_plan(len(rows))
            self._run_tile(database, make_sum_tile(self.score), plan, queries, totals)
            yield span, totals.sums
