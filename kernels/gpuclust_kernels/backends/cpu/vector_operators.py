"""Registers the operators of `Vector` with numba, and provides helpers for lowering others."""

import operator
from collections.abc import Callable, Sequence
from operator import eq, ge, gt, le, lt
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from gpuclust_kernels.backends.cpu.datatypes import Vector

INT32 = ir.IntType(32)
_COMPARISONS = {eq: "==", ge: ">=", gt: ">", le: "<=", lt: "<"}


def get_element_type(arg_type: Any) -> Any:
    """Return the type of one lane, or the type itself for a scalar."""
    return arg_type.dtype if isinstance(arg_type, Vector) else types.unliteral(arg_type)


def replace_element_type(arg_type: Any, dtype: Any) -> Any:
    """Return the type of the same shape with another element type."""
    return Vector(dtype, arg_type.n_lanes) if isinstance(arg_type, Vector) else dtype


def get_common_type(arg_types: Sequence[Any]) -> Any:
    """Return the first vector type among the operands, or else the widest scalar type."""
    vectors = [arg_type for arg_type in arg_types if isinstance(arg_type, Vector)]
    if len({arg_type.dtype for arg_type in vectors}) > 1:
        raise TypeError(f"lanes of different types need an explicit conversion: {vectors}")
    if vectors:
        return vectors[0]
    scalars = map(types.unliteral, arg_types)
    return max(scalars, key=lambda arg_type: (isinstance(arg_type, types.Float), arg_type.bitwidth))


def shuffle_lanes(builder: Any, first: Any, second: Any, positions: Sequence[int]) -> Any:
    """Select lanes from the concatenation of two vectors."""
    mask = ir.Constant(ir.VectorType(INT32, len(positions)), list(positions))
    return builder.shuffle_vector(first, second, mask)


def cast_operand(context: Any, builder: Any, value: Any, source: Any, target_type: Any) -> Any:
    """Cast a scalar to the type `target_type`, broadcasting it if that is a vector type."""
    if isinstance(source, Vector):
        return value
    value = context.cast(builder, value, source, get_element_type(target_type))
    if not isinstance(target_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(target_type), None)
    single = builder.insert_element(empty, value, INT32(0))
    return shuffle_lanes(builder, single, empty, [0] * target_type.n_lanes)


def unify_operands(context: Any, builder: Any, sources: Any, values: Sequence[Any]) -> list[Any]:
    """Cast `values`, of the types `sources`, to their common type."""
    target_type = get_common_type(sources)
    pairs = zip(values, sources, strict=True)
    return [cast_operand(context, builder, value, source, target_type) for value, source in pairs]


def call_llvm(builder: Any, name: str, result: Any, operands: Sequence[Any]) -> Any:
    """Call an LLVM intrinsic by its full name."""
    prototype = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


def call_float(builder: Any, name: str, *operands: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on one float type."""
    result = operands[0].type
    prefix = f"v{result.count}" if isinstance(result, ir.VectorType) else ""
    suffix = getattr(result, "element", result).intrinsic_name
    return call_llvm(builder, f"llvm.{name}.{prefix}{suffix}", result, operands)


def compare_values(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    """Compare scalars or vectors. Any comparison with NaN is false."""
    element = a.type.element if isinstance(a.type, ir.VectorType) else a.type
    instruction = builder.icmp_signed if isinstance(element, ir.IntType) else builder.fcmp_ordered
    return instruction(symbol, a, b)


def _define_operator(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arg_types: Sequence[Any], _keywords: Any) -> Any:
            if not any(isinstance(arg_type, Vector) for arg_type in arg_types):
                return None
            result = get_common_type(arg_types)
            if function in _COMPARISONS:
                result = replace_element_type(result, types.boolean)
            return result(*arg_types)

    def lower_call(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        is_float = isinstance(get_common_type(signature.args).dtype, types.Float)
        return emit(builder, is_float, *unify_operands(context, builder, signature.args, values))

    pairs = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for operands in pairs if arity == 2 else [(Vector,)]:
        lower_builtin(function, *operands)(lower_call)


def _define_arithmetic(name: str, on_floats: str, on_integers: str) -> None:
    def emit_call(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
        return getattr(builder, on_floats if is_float else on_integers)(a, b)

    _define_operator(getattr(operator, f"__{name}__"), 2, emit_call)
    _define_operator(getattr(operator, f"__i{name}__"), 2, emit_call)


def _define_comparison(function: Any, symbol: str) -> None:
    _define_operator(function, 2, lambda builder, _, a, b: compare_values(builder, symbol, a, b))


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", "")
_define_arithmetic("and", "", "and_")
_define_arithmetic("or", "", "or_")
_define_arithmetic("lshift", "", "shl")
_define_arithmetic("rshift", "", "ashr")
for _function, _symbol in _COMPARISONS.items():
    _define_comparison(_function, _symbol)
_define_operator(
    operator.neg, 1, lambda builder, is_float, a: (builder.fneg if is_float else builder.neg)(a)
)
_define_operator(abs, 1, lambda builder, _, a: call_float(builder, "fabs", a))
