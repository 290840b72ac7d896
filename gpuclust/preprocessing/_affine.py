"""Base classes of the scalers, which subtract a center and divide by a scale."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, to_host
from gpuclust._base import check_real
from gpuclust._base.blocks import Blocks
from gpuclust._base.parameters import InvalidParameterError
from gpuclust._base.sampling import check_weights
from gpuclust._base.state import FEATURE_VECTOR, StateSpecs
from gpuclust.preprocessing._elementwise import Chunk, ColumnMapper, Mapper
from gpuclust.preprocessing._summary import ColumnStats, merge_summaries, summarize_matrix

_EPSILON, _EPSILON32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
# Subtracting and dividing by numbers in this range is safe in float32.
_FLOAT32_RANGE = 1e-30, 1e30


def _fits_float32(center: Array | None, scale: Array) -> bool:
    minimum, maximum = _FLOAT32_RANGE
    sizes = scale if center is None else np.fmax(abs(center), scale)
    return not ((sizes > maximum) | (scale < minimum)).any()


def is_rounding_error(scale: Array | float, magnitude: Array | float, n_ulps: float = 4) -> Any:
    """Return where `scale` is within `n_ulps` float64 rounding errors of numbers of `magnitude`."""
    return scale <= n_ulps * _EPSILON * np.abs(magnitude)


def guard_scale(scale: Array, magnitude: Array, n_ulps: float = 4) -> Array:
    """Return `scale`, or 1 where it is only rounding error."""
    return np.where(is_rounding_error(scale, magnitude, n_ulps), 1.0, scale)


def compute_standard_scale(summary: ColumnStats, variances: Array) -> Array:
    """Return the standard deviations, or 1 for columns that are constant up to rounding."""
    return guard_scale(np.sqrt(variances), summary.means, min(summary.n_rows, 100))


def check_pair(name: str, value: Any) -> tuple[float, float]:
    """Validate a parameter that is a pair of finite numbers."""
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise InvalidParameterError(
            f"The {name!r} parameter must be a tuple of two numbers. Got {value!r} instead."
        )
    return check_real(name, value[0], -math.inf), check_real(name, value[1], -math.inf)


class AffineScaler(ColumnMapper):
    """Maps `x` to `(x - center) / scale + base`. Subtracting first avoids cancellation."""

    #: The parameter that turns centering off, which sparse input requires, if there is one.
    _centering_parameter: ClassVar[str | None] = None
    _copies, _block_factor, _checks_values = 10, 2, True
    _state_specs: ClassVar[StateSpecs] = dict.fromkeys(
        ("mean_", "var_", "center_", "scale_", "min_", "data_min_", "data_max_"), FEATURE_VECTOR
    )

    def _get_sparse_error(self) -> Exception | None:
        if (name := self._centering_parameter) is None:
            return super()._get_sparse_error()
        message = f"Cannot center sparse matrices: pass `{name}=False` instead."
        return ValueError(message) if getattr(self, name) else None

    def _get_terms(self) -> tuple[Array | None, Array | None, Array | float]:
        """Return the centers and scales, or None for a skipped step, and the base."""
        raise NotImplementedError

    def _get_device_terms(
        self, device: Device, dtype: np.dtype[Any]
    ) -> tuple[Array | None, Array, Array | None]:
        """Return the terms as device vectors, with the centers' rounding error in the base."""
        center, scale, base = self._get_terms()
        scale = np.ones(self.n_features_in_) if scale is None else np.asarray(to_host(scale), float)
        origin = center = None if center is None else np.asarray(to_host(center), float)
        offset = base
        if dtype != np.float32 or not _fits_float32(center, scale):
            dtype = np.dtype(np.float64)
        elif center is not None:
            origin = center.astype(dtype)
            offset = base + (origin - center) / scale

        def to_vector(term: Array | float) -> Array:
            return device.put(np.full(self.n_features_in_, term, dtype))

        # An offset below the rounding error of results near 1 is not worth another pass.
        is_needed = np.count_nonzero(base) or (np.abs(offset) > _EPSILON32 / 4).any()
        origin = None if origin is None else to_vector(origin)
        return origin, to_vector(scale), to_vector(offset) if is_needed else None

    def _make_forward(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        origin, scale, offset = self._get_device_terms(device, dtype)

        def map_chunk(chunk: Chunk, out: Array) -> None:
            xp, values = device.xp, chunk.values
            if origin is not None:
                buffer = out if origin.dtype == dtype else None
                values = xp.subtract(values, chunk.gather(origin), out=buffer)
            xp.divide(values, chunk.gather(scale), out=out)
            if offset is not None:
                out += chunk.gather(offset)
            # Infinite input gives an infinite result, so one pass finds both.
            chunk.check_overflow(out)

        return map_chunk

    def _make_inverse(self, device: Device, dtype: np.dtype[Any]) -> Mapper:
        origin, scale, offset = self._get_device_terms(device, dtype)

        def invert_chunk(chunk: Chunk, out: Array) -> None:
            values = chunk.values if offset is None else chunk.values - chunk.gather(offset)
            values = values * chunk.gather(scale)
            out[...] = values if origin is None else values + chunk.gather(origin)
            chunk.check_overflow(out)

        return invert_chunk


class SummaryScaler(AffineScaler):
    """A scaler that is fitted from a `ColumnStats`, and therefore supports `partial_fit`."""

    #: Whether `_set_attributes` reads means or squares.
    _needs_moments = True
    _summary: tuple[Any, ...]

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Update the fit with more rows. The result equals `fit` on all rows seen so far."""
        return self._update_fit(X, None, reset=False)

    def _update_fit(self, X: Any, sample_weight: Any, *, reset: bool) -> Self:
        reset = reset or not hasattr(self, "n_samples_seen_")
        with self._enter_fit(X) if reset else self._enter_inference() as device:
            matrix = self._read_training(X, device, reset=reset)
            self._fit(matrix, X, sample_weight, None if reset else self._get_summary())
        return self

    def _fit(
        self,
        matrix: Array | Csr | Blocks,
        like: Any,
        sample_weight: Any = None,
        previous: ColumnStats | None = None,
    ) -> None:
        if sample_weight is not None:
            sample_weight = check_weights(sample_weight, matrix.shape[0], get_device(sample_weight))
        summary = summarize_matrix(
            matrix, sample_weight, self._column_names, moments=self._needs_moments
        )
        summary = summary if previous is None else merge_summaries([previous, summary])
        self._set_attributes(summary, like)
        self._summary = tuple(summary)

    def _get_summary(self) -> ColumnStats:
        """Return the summary of the rows so far. Subclasses overlay their public attributes."""
        return ColumnStats(*self._summary)

    def _set_attributes(self, summary: ColumnStats, like: Any) -> None:
        """Set the fitted attributes, or raise before any is set."""
        raise NotImplementedError
