"""The functions of `cupy`, declared as `mirror` describes."""

import numpy as np

from .array import ndarray, unwrap_array, wrap_result
from .counters import counters
from .mirror import mirror_all

# As in the emulator: NaN as a float of any width, and far out of range as an index.
POISON = b"\xfd\x7f"

ASYNCHRONOUS = """
    empty(shape dtype order) zeros(shape dtype order) ones(shape dtype order)
    full(shape fill_value? dtype order) empty_like(prototype! dtype order * shape)
    zeros_like(a! dtype order * shape) ones_like(a! dtype order * shape)
    full_like(a! fill_value? dtype order * shape) arange(start stop step dtype)
    linspace(start stop num endpoint * dtype) eye(N M k dtype order) identity(n dtype)

    ascontiguousarray(a! dtype) asfortranarray(a! dtype) copy(a! order) astype(x! dtype * copy)
    copyto(dst! src? casting where!) concatenate(tup+ axis out! * dtype) stack(tup+ axis out!)
    vstack(tup+) hstack(tup+) column_stack(tup+) append(arr! values? axis)
    split(ary! indices_or_sections axis) array_split(ary! indices_or_sections axis)
    ravel(a! order) transpose(a! axes) swapaxes(a! axis1 axis2)
    moveaxis(a! source destination) squeeze(a! axis) expand_dims(a! axis)
    broadcast_to(array! shape) repeat(a! repeats? axis) tile(A! reps) roll(a! shift axis)
    flip(a! axis) diag(v! k) diagonal(a! offset axis1 axis2) trace(a! offset axis1 axis2 dtype)
    triu(m! k) tril(m! k) fill_diagonal(a! val?) pad(array! pad_width mode * constant_values)

    where(condition! x? y?) clip(a! a_min? a_max? out!) round(a! decimals out!)
    around(a! decimals out!) nan_to_num(x! copy nan posinf neginf) real(val!) imag(val!)
    isclose(a! b? rtol atol equal_nan) allclose(a! b? rtol atol equal_nan)
    array_equal(a1! a2! equal_nan) isin(element! test_elements! * invert) interp(x! xp! fp!)

    sum(a! axis dtype out! keepdims) prod(a! axis dtype out! keepdims)
    mean(a! axis dtype out! keepdims) nansum(a! axis dtype out! keepdims)
    nanmean(a! axis dtype out! keepdims) nanvar(a! axis dtype out! ddof keepdims)
    nanstd(a! axis dtype out! ddof keepdims)
    var(a! axis dtype out! ddof keepdims) std(a! axis dtype out! ddof keepdims)
    min(a! axis out! keepdims) max(a! axis out! keepdims) ptp(a! axis out! keepdims)
    amin(a! axis out! keepdims) amax(a! axis out! keepdims) median(a! axis * keepdims)
    argmin(a! axis * out! keepdims) argmax(a! axis * out! keepdims)
    any(a! axis out! keepdims) all(a! axis out! keepdims) count_nonzero(a! axis)
    cumsum(a! axis dtype out!) cumprod(a! axis dtype out!) diff(a! n axis prepend? append?)

    sort(a! axis kind) argsort(a! axis kind) lexsort(keys!) partition(a! kth axis)
    argpartition(a! kth axis) searchsorted(a! v! side sorter!) take(a! indices? axis out!)
    take_along_axis(a! indices! axis) put_along_axis(arr! indices! values? axis)

    dot(a! b! out!) vdot(a! b!) inner(a! b!) outer(a! b! out!) tensordot(a! b! axes)
"""
# There is no bincount: its workspace grows as bins times blocks, to gigabytes for a million bins.
SYNCHRONIZING = """
    nonzero(a!) flatnonzero(a!) argwhere(a!) compress(condition! a! axis)
    unique(ar! return_index return_inverse return_counts axis)
    nanmedian(a! axis * keepdims)
    nanmin(a! axis out! keepdims) nanmax(a! axis out! keepdims)
    quantile(a! q? axis * method keepdims) percentile(a! q? axis * method keepdims)
"""
SHARED_WITH_NUMPY = """
    bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 floating integer signedinteger unsignedinteger complexfloating number generic
    dtype finfo iinfo issubdtype promote_types e inf nan newaxis pi
"""


def make_poisoned(allocate):
    def allocate_poisoned(*args, **keywords):
        values = allocate(*args, **keywords)
        raw = values.ravel("K").view(np.uint8)
        raw[0::2], raw[1::2] = (1, 1) if values.dtype == bool else POISON
        return values

    return allocate_poisoned


def make_stable(sort):
    def sort_stably(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return sort(a, axis, kind="stable")

    return sort_stably


def where(condition, x=None, y=None):
    if x is None and y is None:
        counters.synchronizations += 1
        return np.nonzero(condition)
    return np.where(condition, x, y)


def repeat(a, repeats, axis=None):
    counters.synchronizations += isinstance(repeats, np.ndarray)
    return np.repeat(a, repeats, axis)


def einsum(subscripts, *operands, dtype=None, optimize=False):
    counters.operations += 1
    return wrap_result(
        np.einsum(subscripts, *map(unwrap_array, operands), dtype=dtype, optimize=optimize)
    )


def meshgrid(*xi, indexing="xy"):
    return wrap_result(np.meshgrid(*map(unwrap_array, xi), indexing=indexing))


def result_type(*arrays_and_dtypes):
    items = [item.dtype if isinstance(item, ndarray) else item for item in arrays_and_dtypes]
    return np.result_type(*items)


def may_share_memory(a, b):
    return np.may_share_memory(unwrap_array(a), unwrap_array(b))


OVERRIDES = {
    "empty": make_poisoned(np.empty),
    "empty_like": make_poisoned(np.empty_like),
    "sort": make_stable(np.sort),
    "argsort": make_stable(np.argsort),
    "where": where,
    "repeat": repeat,
}
FUNCTIONS = {
    **mirror_all(ASYNCHRONOUS, np, OVERRIDES),
    **mirror_all(SYNCHRONIZING, np, OVERRIDES, synchronizations=1),
    **{item.__name__: item for item in (einsum, meshgrid, result_type, may_share_memory)},
    **{name: getattr(np, name) for name in SHARED_WITH_NUMPY.split()},
}
