"""Column statistics and row normalization of a sparse matrix."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array, Scalar, maximum, minimum, sqrt, to_float64

#: A column's accumulators. The sums are of differences from its first value, the origin.
ENTRIES, NAN_WEIGHT, WEIGHT, ORIGIN, SUM, SQUARES, MIN, MAX = range(8)
MAX_NORM, L1_NORM, L2_NORM = range(3)


@item_kernel
def accumulate_columns(
    chunk: int, size: int, data: Array, indices: Array, indptr: Array, weights: Array, out: Array
) -> None:
    """Accumulate `size` rows into `out[chunk]`, which starts as zeros with infinite extremes."""
    for row in range(chunk * size, minimum((chunk + 1) * size, len(weights))):
        weight = weights[row]
        for entry in range(indptr[row], indptr[row + 1]):
            column, value = indices[entry], to_float64(data[entry])
            out[chunk, column, ENTRIES] += 1.0
            if value != value:
                out[chunk, column, NAN_WEIGHT] += weight
                continue
            origin = out[chunk, column, ORIGIN] if out[chunk, column, WEIGHT] > 0.0 else value
            out[chunk, column, ORIGIN] = origin
            out[chunk, column, WEIGHT] += weight
            out[chunk, column, SUM] += weight * (value - origin)
            out[chunk, column, SQUARES] += weight * (value - origin) * (value - origin)
            out[chunk, column, MIN] = minimum(out[chunk, column, MIN], value)
            out[chunk, column, MAX] = maximum(out[chunk, column, MAX], value)


@item_kernel
def merge_columns(column: int, n_rows: int, weight: Scalar, partials: Array, out: Array) -> None:
    """Write a column's count, mean, squared deviations and extremes, including implicit zeros."""
    entries, stored, low, high = 0.0, 0.0, partials[0, column, MIN], partials[0, column, MAX]
    for chunk in range(partials.shape[0]):
        entries += partials[chunk, column, ENTRIES]
        stored += partials[chunk, column, WEIGHT] + partials[chunk, column, NAN_WEIGHT]
        low = minimum(low, partials[chunk, column, MIN])
        high = maximum(high, partials[chunk, column, MAX])
    n, mean, squares = 0.0, 0.0, 0.0
    # Entries are counted because rounding in the weights would give a full column zeros.
    if entries < n_rows:
        n, low, high = maximum(weight - stored, 0.0), minimum(low, 0.0), maximum(high, 0.0)
    for chunk in range(partials.shape[0]):
        added, total = partials[chunk, column, WEIGHT], partials[chunk, column, SUM]
        if added > 0.0:
            delta = partials[chunk, column, ORIGIN] + total / added - mean
            shift = delta * (added / (n + added))
            m2 = maximum(partials[chunk, column, SQUARES] - total * (total / added), 0.0)
            n, mean, squares = n + added, mean + shift, squares + m2 + n * delta * shift
    out[0, column], out[1, column], out[2, column] = n, mean, squares
    out[3, column], out[4, column] = low, high


@item_kernel
def normalize_csr_rows(row: int, norm: int, data: Array, indptr: Array, out: Array) -> None:
    """Divide one row by its norm, unless that is zero."""
    max_abs, total = 0.0, 0.0
    for entry in range(indptr[row], indptr[row + 1]):
        size = abs(to_float64(data[entry]))
        max_abs = maximum(max_abs, size)
        total += size * size if norm == L2_NORM else size
    length = max_abs if norm == MAX_NORM else total
    if norm == L2_NORM:
        length = sqrt(total)
        if max_abs > 0.0 and not 1e-140 < max_abs < 1e140:
            total = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                total += (data[entry] / max_abs) * (data[entry] / max_abs)
            length = max_abs * sqrt(total)
    for entry in range(indptr[row], indptr[row + 1]):
        out[entry] = to_float64(data[entry]) / (length if length > 0.0 else 1.0)
