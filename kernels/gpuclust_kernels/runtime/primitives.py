"""The functions that a kernel may call besides plain Python and `math`.

Each backend implements them under the same names. A `Lanes` value is a SIMD vector of `LANES`
numbers on the CPU and one number on the GPU, where adjacent threads hold the other lanes.
Arithmetic, comparison and bit operators work on lanes, also against a scalar. The element-wise
functions below take scalars too. Offsets count elements from the start of a contiguous array of
any rank. Indices are never negative: the CPU does not wrap them.
"""

from collections.abc import Callable
from typing import Any

type Array = Any
type Lanes = Any
type Scalar = Any
type Function = Callable[..., Any]


class TargetConstant(int):
    """A placeholder that each target replaces by its own value inside a kernel."""


LANES = TargetConstant()
#: The compiler's `cuda` module, for GPU tiles. As a placeholder, a cache hit need not import it.
CUDA: Any = TargetConstant(1)
#: The maximum lane count of any target. Data in slices of this size works on all of them.
SLICE = 32


def load(array: Array, offset: int) -> Lanes:
    """Read consecutive elements."""


def load_panel(array: Array, offset: int) -> Lanes:
    """Read as many consecutive elements as a tile passes scores to its consumer."""


def store(array: Array, offset: int, values: Lanes) -> None:
    """Write consecutive elements."""


def load_pairs(array: Array, pair: int) -> Any:
    """Read consecutive float32 pairs, from pair number `pair`, as (firsts, seconds)."""


def gather_pairs(array: Array, pair: int, indices: Array, offset: int) -> Any:
    """Read the float32 pairs numbered `pair + load(indices, offset)`, as (firsts, seconds)."""


def store_pairs(array: Array, pair: int, firsts: Lanes, seconds: Lanes) -> None:
    """Write consecutive float32 pairs."""


def make_lanes(size: int, dtype: Any) -> Array:
    """Return a thread-local array of `size` vectors. `size` is a compile-time constant."""


def broadcast(value: Scalar) -> Lanes:
    """Repeat a scalar in every lane."""


def shift_in(first: Scalar, values: Lanes) -> Lanes:
    """Move every lane up by one, dropping the last, with `first` in lane 0."""


def read_lane(values: Lanes, position: int) -> Scalar:
    """Return one lane."""


def reduce_sum(values: Lanes) -> Scalar:
    """Add the lanes, in a fixed order."""


def reduce_max(values: Lanes) -> Scalar:
    """Return the largest lane."""


def pack_mask(mask: Lanes) -> Scalar:
    """Return an int64 with one bit set for each true lane."""


def find_lsb(bits: int) -> Scalar:
    """Return the position of the lowest set bit."""


def count_leading_zeros(bits: int) -> Scalar:
    """Count the zeros above the highest set bit of an int64."""


def select(mask: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    """Select element-wise."""


def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller. Neither may be NaN."""


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger. Neither may be NaN."""


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return `a * b + c`."""


def sqrt(values: Lanes) -> Lanes:
    """Return the square root."""


def exp(values: Lanes) -> Lanes:
    """Return the exponential at full precision, one lane after another."""


def log(values: Lanes) -> Lanes:
    """Return the natural logarithm at full precision, one lane after another."""


def floor(values: Lanes) -> Lanes:
    """Round float32 values down, keeping the type."""


def power(base: Lanes, exponent: Lanes) -> Lanes:
    """Raise to a power at full precision."""


def fast_divide(a: Lanes, b: Lanes) -> Lanes:
    """Divide float32 values to about six digits, without a branch that would stall loads."""


def fast_pow(base: Lanes, exponent: Scalar) -> Lanes:
    """Raise positive float32 values to a power, to about three digits."""


def to_float32(values: Lanes) -> Lanes:
    """Convert to float32."""


def to_float64(values: Lanes) -> Lanes:
    """Convert to float64."""


def to_int32(values: Lanes) -> Lanes:
    """Convert to int32, rounding toward zero."""


def to_int64(values: Lanes) -> Lanes:
    """Convert floats to int64, rounding toward zero."""


def dot_bytes(total: Lanes, signed: Lanes, seven_bit: Lanes) -> Lanes:
    """Add the dot product of two words' four bytes to `total`, whose format is opaque."""


def finish_byte_dot(total: Lanes) -> Lanes:
    """Return int32 values that equal the sums of `dot_bytes`, modulo 2**16."""


def mma_float16(upper: Scalar, lower: Scalar, column: Scalar, *sums: Scalar) -> Any:
    """Add this thread's part of a warp's product of float16 matrices to four sums. GPU only."""


def pack_float16(first: Scalar, second: Scalar) -> Any:
    """Round two float32 to float16. Return them in an int32, and each as a float32. GPU only."""


def float_as_int(value: Lanes) -> Lanes:
    """Reinterpret a float32 as an int32."""


def int_as_float(bits: Lanes) -> Lanes:
    """Reinterpret an int32 as a float32."""


def get_global_address(array: Array) -> Scalar:
    """Return the address of an array in global memory. GPU only."""


def get_shared_address(array: Array) -> Scalar:
    """Return the address of an array in shared memory. GPU only."""


def consteval(values: range) -> Any:
    """Unroll the loop over a constant range, in a function that an entry point calls. GPU only."""


def get_item_thread() -> Scalar:
    """Return this thread's index among the `get_item_thread_count()` that run the item."""


def get_item_thread_count() -> Scalar:
    """Return 32 if a warp runs the item, and otherwise 1."""


def sum_item_threads(value: Scalar) -> Scalar:
    """Add up a value over the threads that run the item, in a fixed order."""


def sync_item_threads() -> None:
    """Make the writes of the threads that run the item visible to each other."""


def atomic_add(array: Array, index: int, value: Scalar) -> Scalar:
    """Add to an integer and return its previous value."""


def atomic_min(array: Array, index: int, value: Scalar) -> Scalar:
    """Lower a signed integer to at most `value` and return its previous value."""


def compare_and_swap(array: Array, index: int, expected: Scalar, value: Scalar) -> Scalar:
    """Store `value` in an int32 if that equals `expected`, and return its previous value."""


def relaxed_load(array: Array, index: int) -> Scalar:
    """Read an int32 that other threads may be writing."""
