"""The base class of this package's transformers, whose `fit` also accepts `Blocks`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin

from gpuclust._arrays import Array, Csr, Device, is_sparse
from gpuclust._arrays.allocation import suspend_limit
from gpuclust._base.blocks import Block, Blocks
from gpuclust._base.column_transformer import (
    NanAwareTransformer,
    check_masked_layout,
    transfer_input,
)
from gpuclust._base.features import read_with_features
from gpuclust._base.frames import ColumnNames
from gpuclust._base.memory import Footprint, get_usable_memory, require_memory
from gpuclust._base.streaming import StreamedBlocks, split_range, stream_if_large

# Bytes per row: for the column being fitted, and for each column in a group.
_WORKING_BYTES, _COLUMN_BYTES = 64, 32
_MAX_GROUP_BYTES = 2**30


def _call_on_values[T](block: Block, function: Callable[..., T], *arguments: Any) -> T:
    return function(block.values, *arguments)


def map_row_blocks[T](
    matrix: Array | Csr | Blocks, function: Callable[..., T], *arguments: Any
) -> Iterable[T]:
    """Return the host results of `function(rows, *arguments)`, lazily for each block."""
    if isinstance(matrix, Blocks):
        return matrix.map(_call_on_values, function, *arguments)
    return [function(matrix, *arguments)]


def map_column_groups[T](
    matrix: Array | Csr | Blocks, names: ColumnNames, function: Callable[..., T]
) -> list[T]:
    """Return the host results of `function(columns, names)` for groups that fit in memory."""
    if not isinstance(matrix, Blocks):
        return [function(matrix, names)]
    (n_rows, n_features), device = matrix.shape, matrix.device
    min_bytes = n_rows * (_WORKING_BYTES + _COLUMN_BYTES)
    require_memory(device, min_bytes, "Fitting one whole column", "Fit on a sample of the rows.")
    available_bytes = get_usable_memory(device, min_bytes + _MAX_GROUP_BYTES)
    size = 1 + int(min(available_bytes - min_bytes, _MAX_GROUP_BYTES) // (n_rows * _COLUMN_BYTES))
    source = matrix.source if isinstance(matrix, StreamedBlocks) else matrix.gather_all()
    names = range(n_features) if names is None else names
    return [
        function(transfer_input(source[:, s], device), names[s])
        for s in split_range(n_features, size)
    ]


class Preprocessor(OneToOneFeatureMixin, NanAwareTransformer):  # type: ignore[misc]
    """Subclasses implement `_fit` and `_transform_matrix`."""

    #: The peak memory of fitting or transforming, in copies of the input.
    _copies = 24
    _accepts_sparse = False
    #: If true, `_fit` only validates values, which `_transform_matrix` does too.
    _is_stateless = False

    def __init__(self, *, device: str | None = None, n_jobs: int | None = None) -> None:
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on `X`. `y` is ignored."""
        with self._enter_fit(X) as device:
            self._fit(self._read_training(X, device, reset=True), X)
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return exactly what `transform(X)` would."""
        with self._enter_fit(X) as device:
            matrix = self._read_training(X, device, reset=True)
            if fit_params or not self._is_stateless:
                self._fit(matrix, X, **fit_params)
            if isinstance(matrix, Blocks):
                return self.transform(X)
            return self._to_transform_output(self._transform_matrix(matrix, device), X)

    def transform(self, X: Any) -> Any:
        """Return a transformed copy of `X`."""
        with self._enter_inference(blas=False) as device:
            return self._transform(X, device)

    def _transform(self, X: Any, device: Device) -> Any:
        matrix = transfer_input(self._check_input(X, reset=False), device)
        return self._to_transform_output(self._transform_matrix(matrix, device), X)

    def _check_input(self, X: Any, *, reset: bool) -> Any:
        self._check_parameters()
        self._check_sparse(X)
        is_sparse_valid = self._get_sparse_error() is None
        read = functools.partial(check_masked_layout, estimator=self, sparse=is_sparse_valid)
        return read_with_features(self, X, read, reset=reset)

    def _read_training(self, X: Any, device: Device, *, reset: bool) -> Array | Csr | Blocks:
        """Return `X` on the device, or as `Blocks` if it is already blocked or is too large."""
        if isinstance(X, Blocks):
            self._check_input(X.make_placeholder(), reset=reset)
            return X
        with suspend_limit():  # A converted data frame is still the input.
            matrix = self._check_input(X, reset=reset)
        blocks = stream_if_large(matrix, device, self._get_query_footprint())
        return transfer_input(matrix, device) if blocks is None else blocks

    def _get_query_footprint(self) -> Footprint:
        return Footprint(self._copies, 32)

    def _check_sparse(self, X: Any) -> None:
        if is_sparse(X) and (error := self._get_sparse_error()):
            raise error

    def _get_sparse_error(self) -> Exception | None:
        """Return the exception to raise for sparse input, or None if it is accepted."""
        if self._accepts_sparse:
            return None
        return TypeError(
            f"{type(self).__name__} does not support sparse input here, because zeros would not "
            "stay zero. Pass dense data."
        )

    def _check_parameters(self) -> None:
        """Raise an error for an invalid parameter."""

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        """Set the fitted attributes, on the device of `like`."""
        raise NotImplementedError

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array | Csr:
        """Return a transformed copy of `matrix`, without calling BLAS."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._get_sparse_error() is None
        return tags
