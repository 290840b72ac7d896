"""The prefilter: centered, scaled, low-precision rows, with a bound on their rounding error."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace, to_host
from gpuclust._arrays.synchronization import fetch_scalars
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust_kernels.distances import prefilter as kernels
from gpuclust_kernels.distances import prefilter_float16 as float16
from gpuclust_kernels.distances.metrics import EUCLIDEAN, DenseRows
from gpuclust_kernels.distances.prefilter import INT8_PRODUCTS, PRODUCTS, Encoded, Panels, Score
from gpuclust_kernels.distances.prefilter_float16 import FLOAT16_PRODUCTS
from gpuclust_kernels.distances.prefilter_int8_bounds import fold_quantization_errors
from gpuclust_kernels.neighbors.candidate_handlers import Margins, make_limits_kernel
from gpuclust_kernels.runtime.kernel import get_target

_CENTER_SAMPLE_SIZE = 1024
_NORMALIZE_BLOCK_ENTRIES = 2**21
_OUTLIER_RATIO = 32
_UNDERFLOW = 1e-17
# With fewer features, the faster score saves too little to offset its rounding error.
_MIN_PRODUCT_FEATURES = 12
_MIN_INT8_FEATURES = 32
#: With more features, the error bound of float16 sums would reject no candidates.
MAX_FLOAT16_FEATURES = 2**16
# Only GPUs have float16 products.
_FLOAT16_FEATURE_LIMIT = Tuning(cpu=0, gpu=MAX_FLOAT16_FEATURES)
# The largest int8 step, and the largest float16 slack, relative to a neighbor's distance.
_MAX_INT8_STEP, _MAX_FLOAT16_SLACK = 0.1, 1 / 32


def list_scores(dataset: MetricDataset, *, exact: bool) -> list[Score]:
    """Return the prefilter scores that apply to a dataset, from fastest to most precise."""
    assert dataset.metric is not None
    norm = dataset.metric.norm
    scores = [kernels.DIFFERENCES[norm]]
    if norm == 2 and dataset.n_features >= _MIN_PRODUCT_FEATURES:
        scores.insert(0, PRODUCTS)
        if dataset.n_features <= _FLOAT16_FEATURE_LIMIT.get_for(dataset.points):
            scores.insert(0, FLOAT16_PRODUCTS)
        has_int8 = get_target(dataset.points).BYTE_PRODUCTS
        if has_int8 and not exact and dataset.n_features >= _MIN_INT8_FEATURES:
            scores.insert(0, INT8_PRODUCTS)
    return scores


def _estimate_center(sample: Array) -> tuple[Array, float]:
    """Return the mean and the mean absolute deviation of rows, excluding gross outliers.

    Rounding error grows with the distance from the center, so outliers must not displace it. When
    they do, all other rows are almost equally far from the mean.
    """
    center = sample.mean(axis=0)
    deviations = abs(sample - center).mean(axis=1)
    ordered, n_rows = get_namespace(sample).sort(deviations), len(sample)
    statistics = ordered[n_rows // 4], ordered[n_rows // 2], ordered[-1], deviations.mean(axis=0)
    quartile, median, largest, mean = fetch_scalars(list(statistics))
    if _OUTLIER_RATIO * (median - quartile) < median and largest > 2 * median:
        trimmed_center, deviation = _estimate_center(sample[deviations <= float(2 * median)])
        if deviation > 0:
            return trimmed_center, deviation
    return center, float(mean)


class Normalization(NamedTuple):
    """Normalized coordinates are `(row - center) * scale`. This `center` is a host array."""

    center: Array
    scale: float


class Prefilter:
    """Encodes rows for one `Score`, with a given normalization or one fitted to a dense dataset.

    The margins of float scores are strict bounds. Those of `INT8_PRODUCTS` hold only with high
    probability, unless `error_ratio` is given: the typical norm of a row's quantization error
    over a search radius. Any positive value makes them strict, and an accurate one tight.
    """

    def __init__(
        self,
        dataset: MetricDataset,
        score: Score,
        normalization: Normalization | None = None,
        error_ratio: float | None = None,
    ) -> None:
        assert dataset.metric is not None
        self._error_ratio = error_ratio
        # An unpickled score is equal to the module's constant, but not identical.
        known = INT8_PRODUCTS, FLOAT16_PRODUCTS, PRODUCTS
        self.score = known[known.index(score)] if score in known else score
        self._is_int8, self._is_float16 = score == INT8_PRODUCTS, score == FLOAT16_PRODUCTS
        self.metric, self.xp, self.target = dataset.metric, dataset.xp, get_target(dataset.points)
        self._values_per_word = 4 if self._is_int8 else 2 if self._is_float16 else 1
        multiple = float16.FEATURE_MULTIPLE if self._is_float16 else self._values_per_word
        self.n_features = -(-(dataset.n_features + self.metric.angular) // multiple) * multiple
        # Tensor cores truncate their sums, which can double the error of rounding.
        self.rounding = (self.n_features + 16) * (2.0**-22 if self._is_float16 else 2.0**-23)
        self._shrink = np.float32(1 - self.rounding)
        # Sample at most an eighth of the rows (unless they are few), to keep float64 copies small.
        step = max(-(-dataset.n_rows // _CENTER_SAMPLE_SIZE), min(dataset.n_rows // 16, 8))
        rows = self.xp.arange(0, dataset.n_rows, step, dtype=np.int32)
        self.center, self.scale = self.xp.zeros(dataset.n_features), 1.0
        if normalization is not None:
            self.center, self.scale = self.xp.asarray(normalization.center), normalization.scale
        elif self.metric.angular:
            unit_rows = self.normalize_rows(dataset, rows)[:, : dataset.n_features]
            self.center = unit_rows.mean(axis=0, dtype=np.float64)
        else:
            self.center, deviation = _estimate_center(dataset.points[rows].astype(np.float64))
            self.scale = math.ldexp(1.0, -math.frexp(deviation)[1])

    def normalize_rows(self, source: MetricDataset, rows: Array, out: Array | None = None) -> Array:
        """Return `rows` of `source` as float32, in normalized coordinates."""
        if out is None:
            out = self.xp.empty((len(rows), self.n_features), np.float32)
        arguments = rows, source.rows, self.center, np.float64(self.scale), out
        kernels.make_normalize_kernel(self.metric)(len(rows), *arguments, cost=self.n_features)
        return out

    def _wrap_words(self, words: Array) -> Encoded:
        bias, unit = self.xp.zeros((2, len(words)), np.float32)
        return Encoded(words, bias, unit, self.xp.zeros(len(words), np.int32))

    def allocate_rows(self, n_rows: int) -> Encoded:
        """Return buffers for encoded rows."""
        shape = n_rows, self.n_features // self._values_per_word
        dtype = np.float32 if self._values_per_word == 1 else np.int32
        return self._wrap_words(self.xp.empty(shape, dtype))

    def _encode_floats(self, normalized: Array) -> Encoded:
        out = self._wrap_words(normalized)
        kernels.encode_floats(len(normalized), self._shrink, out, cost=self.n_features / 2)
        return out

    def compute_squared_norms(self, normalized: Array) -> Array:
        """Return the squared norms of normalized rows, rounded down."""
        return self._encode_floats(normalized).bias

    def _round_to_codes(self, normalized: Array, out: Encoded) -> Encoded:
        codes = out.words.view(np.int8)
        kernels.encode_codes(len(normalized), normalized, codes, out, cost=self.n_features)
        if self._error_ratio is not None:
            arguments = normalized, self._shrink, np.float64(self._error_ratio), out
            fold_quantization_errors(len(normalized), *arguments, cost=self.n_features / 2)
        return out

    def encode_normalized(self, normalized: Array) -> Encoded:
        """Encode rows that are already normalized."""
        if self._values_per_word == 1:
            return self._encode_floats(normalized)
        out = self.allocate_rows(len(normalized))
        if self._is_int8:
            return self._round_to_codes(normalized, out)
        rows = self.xp.arange(len(normalized), dtype=np.int32)
        origin = self.xp.zeros(self.n_features)
        source = DenseRows(normalized, origin, origin)
        arguments = rows, source, origin, np.float64(1), self._shrink, out
        float16.make_float16_encoder(EUCLIDEAN)(len(rows), *arguments)
        return out

    def encode_into(self, source: DenseRows, rows: Array, out: Encoded) -> None:
        """Normalize and encode rows as float32 or float16, in one launch."""
        factory = float16.make_float16_encoder if self._is_float16 else kernels.make_float_encoder
        arguments = rows, source, self.center, np.float64(self.scale), self._shrink, out
        factory(self.metric)(len(rows), *arguments, cost=1.5 * self.n_features)

    def encode_rows(self, source: MetricDataset, rows: Array) -> Encoded:
        """Normalize and encode `rows` of `source`."""
        out = self.allocate_rows(len(rows))
        if not self._is_int8:
            self.encode_into(source.rows, rows, out)
            return out
        size = _NORMALIZE_BLOCK_ENTRIES // self.n_features + 1
        normalized = self.xp.empty((min(size, len(rows)), self.n_features), np.float32)
        for start in range(0, len(rows), size):
            block = Encoded(*(part[start : start + size] for part in out))
            self.normalize_rows(source, rows[start : start + size], normalized)
            self._round_to_codes(normalized[: len(block.bias)], block)
        return out

    def pack_panels(self, encoded: Encoded, indices: Array) -> Panels:
        """Pack rows for the tile kernel: each slot gets row `indices[slot]`, or padding for -1."""
        xp, n_slots, words = self.xp, len(indices), encoded.words.shape[1]
        shape = n_slots // self.target.INTERLEAVED_ROWS, words, self.target.INTERLEAVED_ROWS
        bias, unit = xp.empty((2, n_slots), encoded.bias.dtype)
        out = Panels(xp.empty(shape, encoded.words.dtype), bias, unit, indices)
        parts = -(-words // self.target.FILL_WORDS)
        cost = words / parts * max(1, encoded.words.itemsize // 4)
        fill = kernels.make_pack_kernel(self._is_int8, self.target.FILL_WORDS)
        fill(n_slots * parts, encoded, out, cost=cost)
        return out

    def compute_margins(self, queries: Encoded) -> Margins:
        """Return, for each query, a bound on how far a score can overestimate a distance."""
        stretch = self.scale * (1 + self.rounding)
        if self._error_ratio is not None:
            # The bias covers rounding. List pruning also needs this bound on that of the floats.
            max_norm = (kernels.MAX_CODE_NORM + self.n_features) * (1 + self._error_ratio)
            slack = queries.unit * (max_norm * 2.0**-22) + _UNDERFLOW
        elif self._is_int8:
            slack = 3 * queries.unit
        elif self._is_float16:
            # Both rows are rounded, and their norms differ by at most their distance.
            fraction = 2 * float16.FLOAT16_ROUNDING * 1.01 / math.sqrt(1 - self.rounding)
            underflow = 3 * float16.FLOAT16_UNDERFLOW * math.sqrt(self.n_features)
            slack = self.xp.sqrt(queries.bias) * fraction + underflow
            stretch *= 1 + 2 * float16.FLOAT16_ROUNDING
        else:
            # Rounding moves a row by 2**-24 of its norm, and its neighbors have similar norms.
            length = self.xp.sqrt(queries.bias * (self.n_features if self.metric.norm == 1 else 1))
            slack = length * 2.0**-22 + _UNDERFLOW
        return Margins(np.float64(stretch), slack)

    def compute_limits(self, margins: Margins, radius: Array | None) -> Array:
        """Return each query's highest possible score within its `radius`, which may be None."""
        limits = self.xp.full(len(margins.slack), np.inf, np.float32)
        if radius is not None:
            make_limits_kernel(self.metric)(len(limits), margins, radius, limits, cost=5)
        return limits

    def can_resolve(self, queries: Encoded, limits: Array, is_distinct: Array) -> bool:
        """Return whether the score can resolve the neighbors of queries with these score `limits`.

        Queries that are not `is_distinct` from their neighbors are duplicates, and are ignored.
        """
        limits, bias, unit = map(to_host, (limits, queries.bias, queries.unit))
        if self._is_int8:
            is_unresolved = (unit / _MAX_INT8_STEP) ** 2 > limits
        else:
            has_cancellation = self._is_float16 or self.score is PRODUCTS
            is_unresolved = has_cancellation & (self.rounding * bias > 0.05 * limits)
        if self._is_float16:
            slack = to_host(self.compute_margins(queries).slack)
            is_unresolved |= (slack / _MAX_FLOAT16_SLACK) ** 2 > limits
        return bool((is_unresolved & to_host(is_distinct)).mean() <= 0.2)
