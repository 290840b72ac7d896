"""The CPU implementations of `gpuclust_kernels.runtime.primitives`, as LLVM instructions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from gpuclust_kernels.backends.cpu.datatypes import UncheckedArray, Vector
from gpuclust_kernels.backends.cpu.simd_features import FEATURES, LANES, PANEL, SIMD
from gpuclust_kernels.backends.cpu.vector_operators import (
    INT32,
    call_float,
    call_llvm,
    cast_operand,
    compare_values,
    get_common_type,
    get_element_type,
    replace_element_type,
    shuffle_lanes,
    unify_operands,
)
from gpuclust_kernels.runtime.primitives import Lanes, Scalar

_INT64 = ir.IntType(64)
_VNNI = SIMD == "AVX-512" and "avx512vnni" in FEATURES


class Instruction:
    """A function that numba types with `result(*types)` and lowers inline with `emit`."""

    def __init__(self, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
        class Typing(AbstractTemplate):
            key = self
            prefer_literal = True

            def generic(self, arg_types: Sequence[Any], _keywords: Any) -> Any:
                return result(*arg_types)(*arg_types)

        infer_global(self, types.Function(Typing))
        lower_builtin(self, types.VarArg(types.Any))(lambda *call: emit(_CallSite(*call)))

    def __call__(self, *operands: Any) -> Any:
        raise TypeError("primitives can only be called from kernels")

    def __repr__(self) -> str:
        # Omits the address, because this goes into cache keys beside the primitive's name.
        return "Instruction"


class _CallSite:
    """One call being lowered."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.arg_types, self.result = signature.args, signature.return_type

    @property
    def result_type(self) -> Any:
        return self.context.get_value_type(self.result)

    def get_operand(self, position: int, target_type: Any) -> Any:
        value, arg_type = self.values[position], self.arg_types[position]
        return cast_operand(self.context, self.builder, value, arg_type, target_type)

    def get_operands(self, first: int = 0) -> list[Any]:
        arg_types, values = self.arg_types[first:], self.values[first:]
        return unify_operands(self.context, self.builder, arg_types, values)

    def get_array(self, position: int) -> Any:
        proxy = self.context.make_array(self.arg_types[position])
        return proxy(self.context, self.builder, self.values[position])

    def get_address(self, array: int = 0, offset: int = 1) -> Any:
        return self.builder.gep(self.get_array(array).data, [self.get_operand(offset, types.int64)])

    def load_unaligned(self, address: Any, llvm_type: Any) -> Any:
        return self.builder.load(self.builder.bitcast(address, llvm_type.as_pointer()), align=1)


def _get_element_address(site: _CallSite) -> Any:
    if isinstance(site.arg_types[1], types.Integer):
        return site.get_address()
    builder, array = site.builder, site.get_array(0)
    indices = cgutils.unpack_tuple(builder, site.values[1])
    offset = _INT64(0)
    shape = cgutils.unpack_tuple(builder, array.shape)
    for index, arg_type, extent in zip(indices, site.arg_types[1], shape, strict=True):
        index64 = site.context.cast(builder, index, arg_type, types.int64)
        offset = builder.add(builder.mul(offset, extent), index64)
    return builder.gep(array.data, [offset])


@lower_builtin(operator.getitem, UncheckedArray, types.Integer)
@lower_builtin(operator.getitem, UncheckedArray, types.BaseTuple)
def _get_element(*call: Any) -> Any:
    site = _CallSite(*call)
    if isinstance(site.result, types.Array):
        raise TypeError("kernels must index a single element; subarrays are not supported")
    return site.context.unpack_value(site.builder, site.result, _get_element_address(site))


@lower_builtin(operator.setitem, UncheckedArray, types.Integer, types.Any)
@lower_builtin(operator.setitem, UncheckedArray, types.BaseTuple, types.Any)
def _set_element(*call: Any) -> Any:
    site = _CallSite(*call)
    dtype, address = site.arg_types[0].dtype, _get_element_address(site)
    site.context.pack_value(site.builder, dtype, site.get_operand(2, dtype), address)
    return site.context.get_dummy_value()


def _make_load(n_lanes: int) -> Instruction:
    return Instruction(
        lambda array, _: Vector(array.dtype, n_lanes),
        lambda site: site.load_unaligned(site.get_address(), site.result_type),
    )


def _make_broadcast(n_lanes: int) -> Instruction:
    return Instruction(
        lambda value: Vector(get_element_type(value), n_lanes),
        lambda site: site.get_operand(0, site.result),
    )


def _emit_store(site: _CallSite) -> Any:
    values, address = site.values[2], site.get_address()
    if site.arg_types[2].dtype != site.arg_types[0].dtype:
        raise TypeError(f"cannot store {site.arg_types[2]} in {site.arg_types[0]}")
    site.builder.store(values, site.builder.bitcast(address, values.type.as_pointer()), 1)
    return site.context.get_dummy_value()


def _get_pair_address(site: _CallSite) -> Any:
    pairs = site.builder.bitcast(site.get_array(0).data, ir.DoubleType().as_pointer())
    return site.builder.gep(pairs, [site.get_operand(1, types.int64)])


def _deinterleave_pairs(site: _CallSite, pairs: Any, slots: Sequence[int]) -> Any:
    floats = site.builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
    parts = [[2 * slot + part for slot in slots] for part in (0, 1)]
    both = [shuffle_lanes(site.builder, floats, floats, positions) for positions in parts]
    return site.context.make_tuple(site.builder, site.result, both)


def _load_pairs(site: _CallSite) -> Any:
    pairs = site.load_unaligned(_get_pair_address(site), ir.VectorType(ir.DoubleType(), LANES))
    return _deinterleave_pairs(site, pairs, range(LANES))


def _gather_pairs(site: _CallSite) -> Any:
    # Plain 8-byte loads: half as many as two gathers, and gathers are slow on many CPUs.
    builder, base, indices = site.builder, _get_pair_address(site), site.get_address(2, 3)
    pairs = ir.Constant(ir.VectorType(ir.DoubleType(), LANES), None)
    # This order lets x86's shuffles, which stay within 128 bits, deinterleave in one step.
    slots = [i % 4 // 2 * (LANES // 2) + i // 4 * 2 + i % 2 for i in range(LANES)]
    for position, slot in enumerate(slots):
        index = builder.zext(builder.load(builder.gep(indices, [_INT64(position)])), _INT64)
        pair = site.load_unaligned(builder.gep(base, [index]), ir.DoubleType())
        pairs = builder.insert_element(pairs, pair, INT32(slot))
    return _deinterleave_pairs(site, pairs, slots)


def _store_pairs(site: _CallSite) -> Any:
    interleaved = [lane + part for lane in range(LANES) for part in (0, LANES)]
    floats = shuffle_lanes(site.builder, site.values[2], site.values[3], interleaved)
    address = site.builder.bitcast(_get_pair_address(site), floats.type.as_pointer())
    site.builder.store(floats, address, 1)
    return site.context.get_dummy_value()


def _make_stack_array(n_lanes: int) -> Instruction:
    def emit_call(site: _CallSite) -> Any:
        size = site.arg_types[0].literal_value * n_lanes
        element = site.context.get_data_type(site.result.dtype)
        with site.builder.goto_entry_block():
            storage = site.builder.alloca(ir.ArrayType(element, size))
        storage.align = 64
        array = site.context.make_array(site.result)(site.context, site.builder)
        array.data = site.builder.bitcast(storage, element.as_pointer())
        return array._getvalue()

    return Instruction(lambda _, dtype: UncheckedArray(dtype.instance_type, 1), emit_call)


def _shift_in(site: _CallSite) -> Any:
    n_lanes = site.result.n_lanes
    first, values = site.get_operands()
    return shuffle_lanes(site.builder, first, values, [0, *range(n_lanes, 2 * n_lanes - 1)])


def _make_selector(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(compare_values(builder, symbol, a, b), a, b)


def _make_elementwise(emit: Callable[..., Any]) -> Instruction:
    return Instruction(
        lambda *arg_types: get_common_type(arg_types),
        lambda site: emit(site.builder, *site.get_operands()),
    )


def _make_float_function(name: str) -> Instruction:
    return _make_elementwise(lambda builder, *operands: call_float(builder, name, *operands))


def _split_vector(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [shuffle_lanes(builder, vector, vector, range(i, i + half)) for i in (0, half)]


def _make_reduction(combine: Callable[..., Any]) -> Instruction:
    def emit_call(site: _CallSite) -> Any:
        builder, values = site.builder, site.values[0]
        while values.type.count > 1:
            values = combine(builder, *_split_vector(builder, values))
        return builder.extract_element(values, INT32(0))

    return Instruction(get_element_type, emit_call)


def _emit_lane_mask(site: _CallSite) -> Any:
    bits = site.builder.bitcast(site.values[0], ir.IntType(site.arg_types[0].n_lanes))
    return site.builder.zext(bits, _INT64)


def _make_conversion(dtype: Any) -> Instruction:
    def emit_call(site: _CallSite) -> Any:
        source, builder = get_element_type(site.arg_types[0]), site.builder
        if source == dtype or not isinstance(site.result, Vector):
            return site.get_operand(0, site.result)
        if isinstance(source, types.Integer):
            convert = builder.sitofp
        elif isinstance(dtype, types.Integer):
            convert = builder.fptosi
        else:
            convert = builder.fpext if dtype.bitwidth > source.bitwidth else builder.fptrunc
        return convert(site.values[0], site.result_type)

    return Instruction(lambda arg_type: replace_element_type(arg_type, dtype), emit_call)


def _make_bitcast(dtype: Any) -> Instruction:
    return Instruction(
        lambda arg_type: replace_element_type(arg_type, dtype),
        lambda site: site.builder.bitcast(site.values[0], site.result_type),
    )


def _emit_register_dot(builder: Any, total: Any, signed: Any, seven_bit: Any) -> Any:
    words = total.type
    as_bytes = ir.VectorType(ir.IntType(8), 4 * words.count)
    if _VNNI:
        factor = as_bytes if binding.llvm_version_info[0] >= 22 else words
        operands = [total, builder.bitcast(seven_bit, factor), builder.bitcast(signed, factor)]
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", words, operands)
    # Summing in 16 bits, which may wrap, halves the work of the multipliers.
    int16_vector = ir.VectorType(ir.IntType(16), 2 * words.count)
    name = "llvm.x86.avx512.pmaddubs.w.512" if words.count == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    operands = [builder.bitcast(seven_bit, as_bytes), builder.bitcast(signed, as_bytes)]
    products = call_llvm(builder, name, int16_vector, operands)
    return builder.bitcast(builder.add(builder.bitcast(total, int16_vector), products), words)


def _emit_byte_dot(builder: Any, *operands: Any) -> Any:
    n_lanes = operands[0].type.count
    if n_lanes == (16 if SIMD == "AVX-512" else 8):
        return _emit_register_dot(builder, *operands)
    parts = zip(*(_split_vector(builder, vector) for vector in operands), strict=True)
    low, high = (_emit_byte_dot(builder, *part) for part in parts)
    return shuffle_lanes(builder, low, high, range(n_lanes))


def _emit_byte_total(builder: Any, total: Any) -> Any:
    sixteen = ir.Constant(total.type, [16] * total.type.count)
    return total if _VNNI else builder.add(total, builder.lshr(total, sixteen))


def _make_atomic(emit: Callable[..., Any]) -> Instruction:
    def lower_call(site: _CallSite) -> Any:
        values = [site.get_operand(index, site.result) for index in range(2, len(site.values))]
        return emit(site.builder, site.get_address(), *values)

    return Instruction(lambda array, *_: array.dtype, lower_call)


def _make_atomic_update(operation: str) -> Instruction:
    return _make_atomic(lambda builder, *args: builder.atomic_rmw(operation, *args, "monotonic"))


load = _make_load(LANES)
load_panel = _make_load(PANEL)
broadcast = _make_broadcast(LANES)
splat_panel = _make_broadcast(PANEL)
make_lanes = _make_stack_array(LANES)
make_panels = _make_stack_array(PANEL)
store = Instruction(lambda *_: types.none, _emit_store)
_VECTOR_PAIR = types.UniTuple(Vector(types.float32, LANES), 2)
load_pairs = Instruction(lambda *_: _VECTOR_PAIR, _load_pairs)
gather_pairs = Instruction(lambda *_: _VECTOR_PAIR, _gather_pairs)
store_pairs = Instruction(lambda *_: types.none, _store_pairs)
shift_in = Instruction(lambda _, values: values, _shift_in)
read_lane = Instruction(
    lambda values, _: values.dtype, lambda site: site.builder.extract_element(*site.values)
)
reduce_sum = _make_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _make_reduction(_make_selector(">"))
pack_mask = Instruction(lambda _: types.int64, _emit_lane_mask)
find_lsb = _make_elementwise(lambda builder, bits: builder.cttz(bits, cgutils.true_bit))
count_leading_zeros = _make_elementwise(lambda builder, bits: builder.ctlz(bits, cgutils.false_bit))
select = Instruction(
    lambda _, *arg_types: get_common_type(arg_types),
    lambda site: site.builder.select(site.values[0], *site.get_operands(1)),
)
minimum = _make_elementwise(_make_selector("<"))
maximum = _make_elementwise(_make_selector(">"))
fma = _make_float_function("fmuladd")
sqrt = _make_float_function("sqrt")
exp = _make_float_function("exp")
log = _make_float_function("log")
floor = _make_float_function("floor")
power = _make_float_function("pow")
to_float32 = _make_conversion(types.float32)
to_float64 = _make_conversion(types.float64)
to_int32 = _make_conversion(types.int32)
to_int64 = _make_conversion(types.int64)
float_as_int = _make_bitcast(types.int32)
int_as_float = _make_bitcast(types.float32)
dot_bytes = _make_elementwise(_emit_byte_dot)
finish_byte_dot = _make_elementwise(_emit_byte_total)
atomic_add = _make_atomic_update("add")
atomic_min = _make_atomic_update("min")
compare_and_swap = _make_atomic(
    lambda builder, *args: builder.extract_value(builder.cmpxchg(*args, "monotonic"), 0)
)
relaxed_load = _make_atomic(lambda builder, address: builder.load_atomic(address, "monotonic", 4))

_MANTISSA = 1 << 23
_ONE_BITS = 127 << 23
_LOG_0, _LOG_1 = 0.42286 * _MANTISSA, -0.15922 * _MANTISSA
_EXP_0, _EXP_1 = 0.30411 * _MANTISSA, 0.07825 * _MANTISSA


def fast_divide(a: Lanes, b: Lanes) -> Lanes:
    return a / b


def fast_pow(base: Lanes, exponent: Scalar) -> Lanes:
    """A float's bits are a piecewise linear logarithm; a cubic corrects each segment."""
    bits = float_as_int(base)
    fraction = to_float32(bits & (_MANTISSA - 1)) * (1 / _MANTISSA)
    correction = fma(-fraction, fraction, fraction) * fma(fraction, _LOG_1, _LOG_0)
    scaled = (to_float32(bits - _ONE_BITS) + correction) * exponent
    bits = to_int32(minimum(maximum(scaled, -100 * _MANTISSA), 100 * _MANTISSA))
    fraction = to_float32(bits & (_MANTISSA - 1)) * (1 / _MANTISSA)
    correction = fma(-fraction, fraction, fraction) * fma(fraction, _EXP_1, _EXP_0)
    return int_as_float(bits + _ONE_BITS - to_int32(correction))
