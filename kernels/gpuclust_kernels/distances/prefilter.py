"""Low-precision row encodings, and the scores that tile kernels compute on them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpuclust_kernels.distances import metrics
from gpuclust_kernels.distances.metrics import DenseRows, Metric
from gpuclust_kernels.runtime.kernel import Kernel, item_kernel, lanes_kernel
from gpuclust_kernels.runtime.primitives import (
    LANES,
    Array,
    Function,
    Lanes,
    Scalar,
    broadcast,
    dot_bytes,
    finish_byte_dot,
    floor,
    fma,
    get_item_thread,
    get_item_thread_count,
    load,
    make_lanes,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    sqrt,
    sync_item_threads,
    to_float32,
    to_float64,
    to_int32,
)

# Stored rows are scaled to about 1, so clamping a query can only decrease its scores.
_MAX_COORDINATE = 1e12
_PADDING = np.float32(np.nan)
_MAX_CODE = 63
#: Products of code vectors with a norm below this fit in 16 bits.
MAX_CODE_NORM = 181
#: Added to each byte of a panel to make it positive.
CODE_SHIFT = 64


class Encoded(NamedTuple):
    """Rows as 32-bit words: float32 coordinates, or int32 that each pack four int8 codes.

    `bias` is the row's additive term in a score, `unit` the quantization step, and `shift` the
    contribution of `CODE_SHIFT` to the row's products.
    """

    words: Array
    bias: Array
    unit: Array
    shift: Array


class Panels(NamedTuple):
    """Encoded rows, interleaved in groups. A padding slot has a NaN bias and index -1."""

    words: Array
    bias: Array
    unit: Array
    indices: Array


class Plan(NamedTuple):
    """Task `t` runs the sorted `visits[offsets[t]:offsets[t + 1]]`, each `group << 32 | query`.

    A group's low `LIST_BITS` are an IVF list `i`, with slots `list_offsets[i]:list_offsets[i + 1]`.
    Each query belongs to a single task.
    """

    visits: Array
    offsets: Array
    list_offsets: Array


LIST_BITS = 28
LIST_MASK = (1 << LIST_BITS) - 1
QUERY_MASK = (1 << 32) - 1
#: The GPU tile's epilogues. The consumer receives the scores within the row's limit, in slot order;
#: all scores, from any thread; or one sum per panel, in slot order. `BEST_TWO` has no consumer, and
#: its state is a `BestTwo`. The CPU tile always uses `HITS`.
HITS, UNORDERED, PANEL_SUMS, BEST_TWO = range(4)
#: `BEST_TWO` assigns slots round-robin to `PART_COUNT` parts, `PART_RUN` at a time.
PART_COUNT = PART_RUN = 4


class BestTwo(NamedTuple):
    """For each query and part of the slots: the two lowest scores, and the slot of the lowest."""

    best: Array
    second: Array
    slots: Array


class Score(NamedTuple):
    """`finish(total, queries, row, bias, unit)` after `step` has run over words of type `word`."""

    step: Function
    finish: Function
    word: Any = np.float32


def get_no_parameter(_queries: Encoded) -> Scalar:
    """Return the last argument of a step that ignores it."""
    return 0


def _add_biases(total: Lanes, queries: Encoded, row: int, bias: Lanes, _unit: Lanes) -> Lanes:
    return fma(total, np.float32(2), bias + queries.bias[row])


def _mask_padding(total: Lanes, _queries: Encoded, _row: int, bias: Lanes, _unit: Lanes) -> Lanes:
    return fma(bias, np.float32(0), total)


def _add_code_products(total: Lanes, x: Lanes, y: Lanes, _p: Scalar) -> Lanes:
    return dot_bytes(total, x, y)


def _decode_product(total: Lanes, queries: Encoded, row: int, bias: Lanes, unit: Lanes) -> Lanes:
    # In this order, each query's terms are broadcast from memory without scalar arithmetic.
    negated_product = to_int32((queries.shift[row] - finish_byte_dot(total)) << 16)
    factor = unit * np.float32(2 / 65536) * queries.unit[row]
    return fma(to_float32(negated_product), factor, bias + queries.bias[row])


PRODUCTS = Score(metrics.subtract_product, _add_biases)
INT8_PRODUCTS = Score(_add_code_products, _decode_product, np.int32)
DIFFERENCES = {
    1: Score(metrics.add_absolute, _mask_padding),
    2: Score(metrics.add_square, _mask_padding),
    np.inf: Score(metrics.keep_max_absolute, _mask_padding),
}


def make_row_normalizer(metric: Metric) -> Function:
    """Return the function that gives a row's `(mean, factor)` for `normalize_value`."""
    angular, centered = metric.angular, metric.centered

    def get_normalization(source: DenseRows, row: int) -> tuple[Scalar, Scalar]:
        square = source.squared_norms[row] if angular else 1.0
        return source.means[row] if centered else 0.0, 1.0 / sqrt(square) if square > 0.0 else 0.0

    return get_normalization


def normalize_value(value: Scalar, normalization: Any, center: Scalar, scale: Scalar) -> Scalar:
    """Return a value in the prefilter's normalized coordinates, in float64."""
    scaled = ((value - normalization[0]) * normalization[1] - center) * scale
    return minimum(maximum(scaled, -_MAX_COORDINATE), _MAX_COORDINATE)


def get_padding(normalization: Any, padding_index: int, scale: Scalar) -> Scalar:
    """Return the value of a padding coordinate.

    Zero rows are mapped to the first padding axis, which is orthogonal to all other rows.
    """
    return scale if normalization[1] == 0.0 and padding_index == 0 else 0.0


@functools.cache
def make_normalize_kernel(metric: Metric) -> Kernel:
    """Return the kernel that computes `(row - center) * scale` in float64 and stores float32."""
    get_normalization = make_row_normalizer(metric)

    def normalize_row(
        position: int, rows: Array, source: DenseRows, center: Array, scale: Scalar, out: Array
    ) -> None:
        row, n_features = rows[position], source.values.shape[1]
        normalization, column = get_normalization(source, row), get_item_thread()
        while column < n_features:
            value = source.values[row, column]
            out[position, column] = normalize_value(value, normalization, center[column], scale)
            column += get_item_thread_count()
        while column < out.shape[1]:
            out[position, column] = get_padding(normalization, column - n_features, scale)
            column += get_item_thread_count()

    return Kernel(normalize_row, by_warp=True)


def _compute_norms(normalized: Array, row: int) -> tuple[Scalar, Scalar]:
    n_features = normalized.shape[1]
    squares = peaks = broadcast(np.float32(0))
    column = 0
    while column + LANES <= n_features:
        values = load(normalized, row * n_features + column)
        squares, peaks = fma(values, values, squares), maximum(peaks, abs(values))
        column += LANES
    square, peak = reduce_sum(squares), reduce_max(peaks)
    while column < n_features:
        value = normalized[row, column]
        square, peak = fma(value, value, square), maximum(peak, abs(value))
        column += 1
    return square, peak


def _encode_floats(row: int, shrink: Scalar, out: Encoded) -> None:
    out.bias[row] = _compute_norms(out.words, row)[0] * shrink


#: Sets the bias to the squared norm times `shrink`, so that scores are lower bounds.
encode_floats = Kernel(_encode_floats, by_warp=True)


@functools.cache
def make_float_encoder(metric: Metric) -> Kernel:
    """Return the kernel that fuses row normalization and `encode_floats`."""
    normalize_row = make_normalize_kernel(metric).function

    def encode_float_row(
        position: int,
        rows: Array,
        source: DenseRows,
        center: Array,
        scale: Scalar,
        shrink: Scalar,
        out: Encoded,
    ) -> None:
        normalize_row(position, rows, source, center, scale, out.words)
        sync_item_threads()
        _encode_floats(position, shrink, out)

    return Kernel(encode_float_row, by_warp=True)


@item_kernel
def encode_codes(row: int, normalized: Array, codes: Array, out: Encoded) -> None:
    """Quantize a row to 7-bit integers. `codes` is the int8 view of `out.words`."""
    square, peak = _compute_norms(normalized, row)
    n_features = normalized.shape[1]
    max_norm = sqrt(maximum((MAX_CODE_NORM - 2) ** 2 - to_float64(n_features) / 10, 100.0))
    unit = to_float32(maximum(maximum(peak / _MAX_CODE, sqrt(square) / max_norm), 1e-18))
    while True:
        inverse = np.float32(1) / unit
        total = squares = to_int32(0)
        for column in range(n_features):
            code = to_int32(floor(fma(normalized[row, column], inverse, np.float32(0.5))))
            codes[row, column] = code
            total, squares = to_int32(total + code), to_int32(squares + code * code)
        if squares <= MAX_CODE_NORM**2:
            break
        unit *= np.float32(1.02)
    # Quantization adds unit**2 / 12 per column to the expected squared distance.
    out.bias[row] = (to_float32(squares) - to_float32(n_features) / np.float32(12)) * unit * unit
    out.unit[row] = unit
    out.shift[row] = total * CODE_SHIFT


@functools.cache
def make_pack_kernel(codes: bool, item_words: int) -> Kernel:
    """Return the kernel that copies row `out.indices[slot]` into its slot.

    An item covers `item_words` words of a slot, so that the writes to a panel stay in cache.
    """
    prepare = _shift_codes if codes else _keep_word

    def fill_slot(item: int, encoded: Encoded, out: Panels) -> None:
        n_words, panel = out.words.shape[1], out.words.shape[2]
        n_parts, column = (n_words + item_words - 1) // item_words, item % panel
        group, first = item // panel // n_parts, item // panel % n_parts * item_words
        slot = group * panel + column
        rows = make_lanes(1, np.int64)
        for i in range(LANES):
            rows[i] = maximum(out.indices[slot + i], to_int32(0))
        word, stop = first, minimum(first + item_words, n_words)
        while word < stop:
            for i in range(LANES):
                out.words[group, word, column + i] = prepare(encoded.words[rows[i], word])
            word += 1
        for i in range(LANES if first == 0 else 0):
            out.bias[slot + i] = encoded.bias[rows[i]] if out.indices[slot + i] >= 0 else _PADDING
            out.unit[slot + i] = encoded.unit[rows[i]]

    return lanes_kernel(fill_slot)


def _shift_codes(word: Scalar) -> Scalar:
    # Adds CODE_SHIFT to each of four 7-bit two's-complement numbers, without carries.
    return to_int32((word ^ 0x40404040) & 0x7F7F7F7F)


def _keep_word(word: Scalar) -> Scalar:
    return word
