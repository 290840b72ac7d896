"""The float16 prefilter for tensor cores, with two coordinates per int32 word.

A score is the squared distance between the rounded rows, so the triangle inequality bounds its
error. Clamping to the float16 range can only decrease distances.
"""

import functools
from typing import Any

import numpy as np

from gpuclust_kernels.distances import prefilter
from gpuclust_kernels.distances.metrics import DenseRows, Metric
from gpuclust_kernels.distances.prefilter import Encoded, Score, get_padding, normalize_value
from gpuclust_kernels.runtime.kernel import Kernel
from gpuclust_kernels.runtime.primitives import (
    CUDA,
    Array,
    Lanes,
    Scalar,
    fma,
    get_item_thread,
    get_item_thread_count,
    maximum,
    minimum,
    mma_float16,
    pack_float16,
    sum_item_threads,
)

#: The number of features is padded to a multiple of this.
FEATURE_MULTIPLE = 32
_MAX_FLOAT16 = np.float32(65_504)
#: The maximum relative rounding error, and the maximum absolute one for subnormal values.
FLOAT16_ROUNDING, FLOAT16_UNDERFLOW = 2.0**-11, 2.0**-25


def _subtract_twice(total: Lanes, queries: Encoded, row: int, bias: Lanes, _unit: Lanes) -> Lanes:
    # Written as an expression, this would compile to two additions.
    return CUDA.libdevice.fmaf(total, np.float32(-2), bias + queries.bias[row])


FLOAT16_PRODUCTS = Score(mma_float16, _subtract_twice, np.int32)


def _read_coordinate(
    values: Array, row: int, column: int, normalization: Any, center: Array, scale: Scalar
) -> Scalar:
    value = get_padding(normalization, column - values.shape[1], scale)
    if column < values.shape[1]:
        value = normalize_value(values[row, column], normalization, center[column], scale)
    return minimum(maximum(np.float32(value), -_MAX_FLOAT16), _MAX_FLOAT16)


@functools.cache
def make_float16_encoder(metric: Metric) -> Kernel:
    """Return the float16 version of `make_float_encoder`. The bias is that of the rounded row."""
    get_normalization = prefilter.make_row_normalizer(metric)

    def encode_row(
        position: int,
        rows: Array,
        source: DenseRows,
        center: Array,
        scale: Scalar,
        shrink: Scalar,
        out: Encoded,
    ) -> None:
        row, word, square = rows[position], get_item_thread(), np.float32(0)
        normalization = get_normalization(source, row)
        while word < out.words.shape[1]:
            first = _read_coordinate(source.values, row, 2 * word, normalization, center, scale)
            last = _read_coordinate(source.values, row, 2 * word + 1, normalization, center, scale)
            out.words[position, word], first, last = pack_float16(first, last)
            square = fma(first, first, fma(last, last, square))
            word += get_item_thread_count()
        out.bias[position] = sum_item_threads(square) * shrink

    return Kernel(encode_row, by_warp=True)
