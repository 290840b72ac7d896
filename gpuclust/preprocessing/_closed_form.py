"""Transforms with a closed-form expression: logarithm, square root, reciprocal and arcsine."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, get_namespace
from gpuclust._base import check_flag, check_real, to_output_array
from gpuclust._base.blocks import Blocks
from gpuclust._base.state import FEATURE_VECTOR, StateSpecs
from gpuclust.preprocessing._elementwise import (
    Chunk,
    ColumnMapper,
    Mapper,
    map_values,
    visit_values,
)
from gpuclust.preprocessing._preprocessor import map_row_blocks
from gpuclust.preprocessing._summary import summarize_matrix


def _is_within(values: Array, minimum: float, maximum: float) -> bool:
    """Return whether all values are within two non-negative bounds. NaN and -0.0 are not."""
    if not values.size:
        return True
    if minimum > 0:
        return bool((values.min() >= minimum) & (values.max() <= maximum))
    # Viewed as unsigned integers, negative values and NaN exceed all others: one pass is enough.
    words = np.dtype(f"u{values.dtype.itemsize}")
    return int(values.view(words).max()) <= int(np.array(maximum, values.dtype).view(words))


class _ClosedForm(ColumnMapper):
    """Subclasses implement the domain check, formula and inverse. Shifted values are float64."""

    reflect, _fit_calls_blas = False, False
    #: Arguments in this closed range need no check and give finite results in any dtype.
    _safe_range = 1e-37, 1e38

    def _get_shifts(self, device: Device) -> Array:
        """Return the number that is added to each column."""
        return device.xp.full(self.n_features_in_, float(getattr(self, "shift", 0)))

    def _check_domain(self, chunk: Chunk, arguments: Array) -> None:
        """Raise a `ValueError` for an argument outside the formula's domain."""
        raise NotImplementedError

    def _evaluate_formula(self, arguments: Array, out: Array) -> None:
        raise NotImplementedError

    def _invert_formula(self, chunk: Chunk, shifts: Array) -> Array:
        raise NotImplementedError

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        list(map_row_blocks(matrix, self._check_matrix))

    def _check_matrix(self, matrix: Array | Csr) -> None:
        validate_chunk = self._make_validator(get_device(matrix))
        visit_values(
            matrix, validate_chunk, self._column_names, checked=False, block_factor=16, join=False
        )

    def _make_validator(self, device: Device) -> Callable[[Chunk], tuple[Array, bool]]:
        """Return a function that gives a chunk's validated arguments, and whether all are safe."""
        shifts = self._get_shifts(device)
        is_shifted = self.reflect or bool(shifts.any())

        def validate_chunk(chunk: Chunk) -> tuple[Array, bool]:
            values = chunk.values
            if is_shifted:
                shift = chunk.gather(shifts)
                values = shift - values if self.reflect else shift + values
            is_safe = _is_within(values, *self._safe_range)
            if not is_safe:
                chunk.check_finite()
                self._check_domain(chunk, values)
            return values, is_safe

        return validate_chunk

    def _transform_matrix(self, matrix: Array | Csr, device: Device) -> Array | Csr:
        validate_chunk = self._make_validator(device)

        def map_chunk(chunk: Chunk, out: Array) -> None:
            arguments, is_safe = validate_chunk(chunk)
            self._evaluate_formula(arguments, out)
            if not is_safe:
                chunk.check_overflow(out)

        return map_values(
            matrix, map_chunk, self._column_names, checked=False, block_factor=4, join=False
        )

    def _make_inverse(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        shifts = self._get_shifts(device)

        def invert_chunk(chunk: Chunk, out: Array) -> None:
            wide = chunk._replace(values=chunk.values.astype(np.float64, copy=False))
            out[...] = self._invert_formula(wide, chunk.gather(shifts))
            chunk.check_overflow(out)

        return invert_chunk


class LogTransformer(_ClosedForm):
    """log10(x + k) for right skew, or its reflection log10(k − x) for left skew.

    It stabilizes a standard deviation that is proportional to the mean. The reflection reverses
    the order of the values. Sparse input is accepted with k = 1, which maps zero to zero.

    Parameters
    ----------
    shift : float or "auto", default=0.0
        k. "auto" selects it per column so that the minimum argument is 1, but leaves a positive
    reflect : bool, default=False
        Take the logarithm of k − x.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    shift_ : float64 array of shape (n_features_in_,)
        Each column's k.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import LogTransformer
    >>> LogTransformer(shift=1).fit_transform([[0], [9], [99]]).ravel()
    array([0., 1., 2.])
    """

    _state_specs: ClassVar[StateSpecs] = {"shift_": FEATURE_VECTOR}

    def __init__(
        self,
        shift: float | str = 0.0,
        *,
        reflect: bool = False,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shift = shift
        self.reflect = reflect
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        if not (isinstance(self.shift, str) and self.shift == "auto"):
            check_real("shift", self.shift, -math.inf)
        check_flag("reflect", self.reflect)

    def _get_sparse_error(self) -> Exception | None:
        return None if self.shift == 1 else super()._get_sparse_error()

    def _fit(self, matrix: Array | Csr | Blocks, like: Any) -> None:
        if isinstance(self.shift, str):
            summary = summarize_matrix(matrix, names=self._column_names, moments=False)
            minimum = -summary.maxima if self.reflect else summary.minima
            is_shifted = np.isfinite(minimum) & (self.reflect | (minimum <= 0))
            shifts = np.where(is_shifted, 1 - minimum, 0)
        else:
            shifts = np.full(matrix.shape[1], float(self.shift))
        self.shift_ = to_output_array(shifts, like)
        super()._fit(matrix, like)

    def _get_shifts(self, device: Device) -> Array:
        return device.put(self.shift_)

    def _check_domain(self, chunk: Chunk, arguments: Array) -> None:
        formula = "shift - x" if self.reflect else "x + shift"
        chunk.raise_if(arguments <= 0, f"The logarithm needs {formula} to be positive")

    def _evaluate_formula(self, arguments: Array, out: Array) -> None:
        get_namespace(out).log10(arguments, out=out)

    def _invert_formula(self, chunk: Chunk, shifts: Array) -> Array:
        return shifts - 10.0**chunk.values if self.reflect else 10.0**chunk.values - shifts


class _ShiftedClosedForm(_ClosedForm):
    def __init__(
        self, shift: float = 0.0, *, device: str | None = None, n_jobs: int | None = None
    ) -> None:
        self.shift = shift
        self.device = device
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_real("shift", self.shift, -math.inf)


class SqrtTransformer(_ShiftedClosedForm):
    """√(x + k), which stabilizes a variance that is proportional to the mean, as in count data.

    Parameters
    ----------
    shift : float, default=0.0
        k; 0.5 is usual for small counts. Sparse input is accepted with k = 0.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import SqrtTransformer
    >>> SqrtTransformer().fit_transform([[0], [4], [9]]).ravel()
    array([0., 2., 3.])
    """

    _safe_range = 0.0, 1e38

    def _get_sparse_error(self) -> Exception | None:
        return None if self.shift == 0 else super()._get_sparse_error()

    def _check_domain(self, chunk: Chunk, arguments: Array) -> None:
        chunk.raise_if(arguments < 0, "Negative values in data have no square root")

    def _evaluate_formula(self, arguments: Array, out: Array) -> None:
        get_namespace(out).sqrt(arguments, out=out)

    def _invert_formula(self, chunk: Chunk, shifts: Array) -> Array:
        chunk.raise_if(chunk.values < 0, "A square root cannot be negative")
        return chunk.values**2 - shifts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.shift == 0
        return tags


class ReciprocalTransformer(_ShiftedClosedForm):
    """1/(x + k), which stabilizes a standard deviation proportional to the square of the mean.

    It reverses the order of positive values.

    Parameters
    ----------
    shift : float, default=0.0
        k; 1 is usual for data with zeros.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import ReciprocalTransformer
    >>> ReciprocalTransformer().fit_transform([[1], [2], [4]]).ravel()
    array([1.  , 0.5 , 0.25])
    """

    def _check_domain(self, chunk: Chunk, arguments: Array) -> None:
        chunk.raise_if(arguments == 0, "The reciprocal needs x + shift to differ from zero")

    def _evaluate_formula(self, arguments: Array, out: Array) -> None:
        get_namespace(out).divide(1, arguments, out=out)

    def _invert_formula(self, chunk: Chunk, shifts: Array) -> Array:
        chunk.raise_if(chunk.values == 0, "A reciprocal cannot be zero")
        return 1 / chunk.values - shifts


class ArcsineTransformer(_ClosedForm):
    """arcsin √p in radians, which stabilizes the variance of dense or sparse proportions.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.preprocessing import ArcsineTransformer
    >>> ArcsineTransformer().fit_transform([[0], [0.5], [1]]).ravel().round(3)
    array([0.   , 0.785, 1.571])
    """

    _safe_range, _accepts_sparse = (0.0, 1.0), True

    def _check_domain(self, chunk: Chunk, arguments: Array) -> None:
        chunk.raise_if((arguments < 0) | (arguments > 1), "Proportions must be between 0 and 1")

    def _evaluate_formula(self, arguments: Array, out: Array) -> None:
        xp = get_namespace(arguments)
        if out.dtype == np.float64:
            xp.arcsin(xp.sqrt(arguments, out=out), out=out)
            return
        # Near 1, arcsin would amplify the rounding error of a float32 square root.
        xp.divide(arguments, xp.subtract(1, arguments, out=out), out=out)
        xp.arctan(xp.sqrt(out, out=out), out=out)

    def _invert_formula(self, chunk: Chunk, shifts: Array) -> Array:
        # float32 rounds pi / 2 up.
        is_outside = (chunk.values < 0) | (chunk.values > float(np.float32(np.pi / 2)))
        chunk.raise_if(is_outside, "Angles must be between 0 and pi / 2")
        return get_namespace(chunk.values).sin(chunk.values) ** 2
