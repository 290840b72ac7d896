"""Squared distances of wide float64 rows as |x|^2 + |y|^2 - 2 x.y, at half the arithmetic."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, matmul
from gpuclust._distances.pairwise.tiled import TiledMatrix
from gpuclust._distances.prefilter.packed_database import PackedDatabase
from gpuclust_kernels.distances import pairwise
from gpuclust_kernels.distances.derived_metrics import HALF_SQUARE
from gpuclust_kernels.distances.metrics import DenseRows, Pairs, add_square
from gpuclust_kernels.distances.pairwise import RECOMPUTE_COLUMNS, ExactRows

# The maximum relative error of a distance that is computed from a product.
_TOLERANCE = 1e-12
# With fewer features or rows, the extra passes cost as much as the product saves.
_MIN_FEATURES, _MIN_ROWS = 256, 512
_PROBE_ROWS = 128
# A recomputed pair costs about ten times as much as the others.
_MAX_RECOMPUTED_FRACTION = 0.05


class _CenteredRows(NamedTuple):
    center: Array
    rows: ExactRows
    database: PackedDatabase


class ProductMatrix(TiledMatrix):
    """Uses products if few pairs need recomputing, and differences otherwise.

    That choice and the center depend only on the stored rows, so no result depends on its batch.
    """

    @property
    def _min_fraction(self) -> float:
        """The fraction of |x|^2 + |y|^2 above which a squared distance is within tolerance.

        The product and the norms each have an error of at most `(n_features + 4) * 2**-53` times
        that sum, and the square root halves the error.
        """
        return (self.prefilter.n_features + 4) * 2.0**-53 / _TOLERANCE

    def _center_rows(self, center: Array, words: Array) -> ExactRows:
        bias, unit = self.xp.zeros((2, len(words)))
        out = ExactRows(self.xp.empty_like(words), bias, unit, np.float64(self._min_fraction))
        pairwise.center_row(len(words), words, center, out, cost=words.shape[1] / 2)
        return out

    @functools.cached_property
    def _centered(self) -> _CenteredRows | None:
        xp, stored = self.xp, self.stored
        squared = self.score.step is add_square and self.word is np.float64
        if not (squared and stored.n_features >= _MIN_FEATURES and stored.n_rows >= _MIN_ROWS):
            return None
        sampled = np.random.default_rng(0).choice(stored.n_rows, _PROBE_ROWS, replace=False)
        sample = self._encode_rows(stored, xp.asarray(sampled.astype(np.int32))).words
        center = sample.mean(axis=0)
        # Rounding the center to a few bits keeps sums of integers exact, which preserves ties.
        grid = math.ldexp(1.0, math.frexp(float(abs(sample - center).mean()))[1] - 4)
        center = xp.floor(center / grid + 0.5) * grid
        sample, squared_norms = self._center_rows(center, sample)[:2]
        threshold = (squared_norms[:, None] + squared_norms) * (1 - self._min_fraction)
        recomputed = float((2 * matmul(sample, sample.T) >= threshold).mean()) - 1 / len(sample)
        if recomputed > _MAX_RECOMPUTED_FRACTION:
            return None
        centered: Any = self._center_rows(center, self._encoded.words)
        return _CenteredRows(center, centered, PackedDatabase(self.prefilter, centered))

    def _fill_block(self, rows: Array, out: Array, lower: bool) -> None:
        if self._centered is None:
            super()._fill_block(rows, out, lower)
            return
        xp, (center, centered, database) = self.xp, self._centered
        metric = HALF_SQUARE if self.is_unit else self.prefilter.metric
        words, unused = self._encode_queries(rows).words, xp.zeros(1)
        if rows is not self.stored.all_rows:
            centered = self._center_rows(center, words)
        self._store_scores(database, pairwise.make_product_score(metric), centered, out, lower)
        left, right = (DenseRows(side, unused, unused) for side in (words, self._encoded.words))
        pairs = Pairs(left, right, xp.arange(len(rows), dtype=np.int32), np.float64(2))
        stops = rows + np.int32(1) if lower else xp.full(len(rows), out.shape[1], np.int32)
        items = len(rows) * -(-out.shape[1] // RECOMPUTE_COLUMNS)
        pairwise.make_recompute_kernel(metric)(items, pairs, stops, out, cost=RECOMPUTE_COLUMNS)
