"""float16 to float32, by a lookup table of all 65,536 values. CPU numba has no float16."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array


@item_kernel
def widen_row(row: int, bits: Array, lookup: Array, out: Array) -> None:
    """Convert one row of float16 bit patterns to float32."""
    for column in range(out.shape[1]):
        out[row, column] = lookup[bits[row, column]]
