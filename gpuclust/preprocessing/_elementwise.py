"""The base class of transformers that apply a per-column function to each value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Csr, Device, Tuning, get_namespace, map_blocks
from gpuclust._arrays.linalg import get_block_size
from gpuclust._arrays.transfers import get_stored_values
from gpuclust._base.column_transformer import (
    get_cache_block_rows,
    get_output_dtype,
    read_numeric_input,
)
from gpuclust._base.frames import ColumnNames, format_column
from gpuclust.preprocessing._preprocessor import Preprocessor

_LONG_ROW = 2048
#: Short rows are joined up to this length, because NumPy's inner loop has a per-row overhead.
_JOINED_ROW_LENGTH = Tuning(cpu=_LONG_ROW, gpu=0)


class Chunk(NamedTuple):
    """Read-only `values` of a matrix, and their `columns` indices, which broadcast to them."""

    values: Array
    columns: Array
    names: ColumnNames

    def gather(self, by_column: Array) -> Array:
        """Return, for each value, its column's entry in `by_column`."""
        return by_column.take(self.columns)

    def raise_if(self, mask: Array, problem: str) -> None:
        """Raise a `ValueError` that names the first value for which `mask` is true, if any."""
        if mask.any():
            index = int(mask.reshape(-1).argmax())
            name = format_column(self.names, int(self.columns[index % len(self.columns)]))
            raise ValueError(f"{problem}: {name} has {float(self.values.reshape(-1)[index]):.7g}.")

    def check_finite(self) -> None:
        """Raise a `ValueError` if a value is infinite."""
        self.raise_if(get_namespace(self.values).isinf(self.values), "Input X contains infinity")

    def check_overflow(self, results: Array) -> None:
        """Raise a `ValueError` if a value's result is infinite."""
        if (is_infinite := get_namespace(results).isinf(results)).any():
            self.check_finite()
            self.raise_if(is_infinite, f"The result overflows {results.dtype}")


#: Writes the transformed values of a chunk to an array of the same shape.
Mapper = Callable[[Chunk, Array], None]


def _join_rows(block: Array, *others: Array) -> list[tuple[Array, ...]]:
    """Reshape equally shaped arrays into longer rows, plus a remainder."""
    arrays, fold = (block, *others), _JOINED_ROW_LENGTH.get_for(block) // block.shape[1]
    if not (1 < fold < len(block) // 8 and all(array.flags.c_contiguous for array in arrays)):
        return [arrays]
    stop = len(block) - len(block) % fold
    joined = tuple(array[:stop].reshape(stop // fold, -1) for array in arrays)
    return [joined, tuple(array[stop:] for array in arrays)] if stop < len(block) else [joined]


def visit_values(
    matrix: Array | Csr,
    visit: Callable[..., object],
    names: ColumnNames,
    *outputs: Array,
    checked: bool = True,
    block_factor: int = 1,
    join: bool = True,
) -> None:
    """Call `visit(chunk, *output_chunks)` on the stored values as floats, finite if `checked`.

    A `visit` without temporaries can use blocks of `block_factor` times the cache size.
    `join` joins short rows, which is faster when per-column vectors are broadcast.
    """
    values, indices = (matrix.data, matrix.indices) if isinstance(matrix, Csr) else (matrix, None)
    xp, dtype, n_features = get_namespace(values), get_output_dtype(values), matrix.shape[1]

    def visit_block(span: slice) -> None:
        arrays = values[span].astype(dtype, copy=False), *[out[span] for out in outputs]
        for block, *outs in _join_rows(*arrays) if join and indices is None else [arrays]:
            columns = xp.arange(block.shape[1]) % n_features if indices is None else indices[span]
            chunk = Chunk(block, columns, names)
            if checked:
                chunk.check_finite()
            with np.errstate(all="ignore"):
                # NumPy copies runs shorter than its buffer, such as a Fortran block's columns.
                np.setbufsize(_LONG_ROW // 2)
                visit(chunk, *outs)

    float64_rows = get_cache_block_rows(n_features if indices is None else 1)
    size = float64_rows * 8 // dtype.itemsize * block_factor
    map_blocks(visit_block, values, len(values), get_block_size(len(values), size))


def map_values(
    matrix: Array | Csr, mapper: Mapper, names: ColumnNames, **options: Any
) -> Array | Csr:
    """Return a new matrix with `mapper` applied to the stored values. See `visit_values`."""
    values = get_stored_values(matrix)
    out = get_namespace(matrix).empty_like(values, get_output_dtype(values))
    visit_values(matrix, mapper, names, out, **options)
    return replace_data(matrix, out) if isinstance(matrix, Csr) else out


def replace_data(matrix: Csr, data: Array) -> Csr:
    """Return `matrix` with other `data`, sharing no memory with the input."""
    return Csr(data, matrix.indices.copy(), matrix.indptr.copy(), matrix.shape)


class ColumnMapper(Preprocessor):
    """Subclasses implement `_fit`, `_make_forward` and `_make_inverse`. NaN is preserved."""

    #: The `block_factor` of `visit_values` in `transform`.
    _block_factor = 1
    #: Whether the forward mapper itself rejects infinite input.
    _checks_values = False

    def inverse_transform(self, X: Any) -> Any:
        """Undo `transform`."""
        with self._enter_inference() as device:
            self._check_sparse(X)
            matrix = read_numeric_input(X, device, sparse=True, estimator=self)
            if matrix.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            mapper = self._make_inverse(device, get_output_dtype(matrix))
            return self._to_matrix_output(map_values(matrix, mapper, self._column_names), X)

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array | Csr:
        forward = self._make_forward(device, get_output_dtype(matrix))
        factor, checked = self._block_factor, not self._checks_values
        return map_values(matrix, forward, self._column_names, block_factor=factor, checked=checked)

    def _make_forward(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        """Return the fitted mapper for values of `dtype`."""
        raise NotImplementedError

    def _make_inverse(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        """Return the inverse mapper for values of `dtype`."""
        raise NotImplementedError
