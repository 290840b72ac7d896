"""Custom numba types. Cached code imports this module, so it has few dependencies."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model


class UncheckedArray(types.Array):
    """A C-contiguous array whose indices are known not to be negative."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"unchecked({dtype}, {ndim}d)")

    @property
    def key(self) -> tuple[Any, ...]:
        return self.dtype, self.ndim


class Vector(types.Type):
    """`count` numbers in SIMD registers. LLVM splits a vector that is wider than one register."""

    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype = dtype
        self.n_lanes = n_lanes
        super().__init__(f"vector({dtype} x {n_lanes})")


register_model(UncheckedArray)(models.ArrayModel)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.n_lanes))
