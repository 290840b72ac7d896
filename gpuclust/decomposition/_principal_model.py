"""Base classes of the linear projections."""

from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, matmul, to_host
from gpuclust._base import Estimator, check_points, to_output_array
from gpuclust._base.estimator import ProjectionMixin
from gpuclust._base.memory import require_memory
from gpuclust._base.overflow import cast_if_finite, check_no_overflow
from gpuclust._base.state import FEATURE_VECTOR, ArraySpec, StateSpecs, is_rounded_copy
from gpuclust._solvers.pca.driver import Axes
from gpuclust.decomposition._projection import apply_affine, multiply_row

# Well above the rounding error of orthonormal float32 rows.
_MAX_OBLIQUENESS = 1e-4


def _round_if_normal(values: Any, dtype: Any) -> np.ndarray:
    return np.where(values >= np.finfo(dtype).tiny, values.astype(dtype), values)


class _LinearProjection(ProjectionMixin, Estimator):
    """A transformer that projects rows onto `components_`."""

    _state_specs: ClassVar[StateSpecs] = {"components_": ArraySpec(("n_components", "n_features"))}
    components_: Array

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the components of `X`. `y` is ignored."""
        with self._enter_fit(X) as device:
            self._fit(X, device)
        return self

    def transform(self, X: Any) -> Array:
        """Project `X` onto the components. A row's scores do not depend on the other rows."""
        with self._enter_inference(blas=False) as device:
            points = self._validate_points(X, device, reset=False, any_order=True, checked=False)
            return to_output_array(self._project_rows(points, device, checked=False), X)

    def inverse_transform(self, X: Any) -> Array:
        """Map the scores `X` back to dense rows in the original space."""
        with self._enter_inference() as device:
            scores, axes = check_points(X, device, estimator=self), device.put(self.components_)
            if scores.shape[1] != len(axes):
                raise ValueError(
                    f"X has {scores.shape[1]} columns, but this {type(self).__name__} has "
                    f"{len(axes)} components."
                )
            return to_output_array(self._reconstruct_rows(scores, axes), X)

    def _fit(self, X: Any, device: Device) -> object:
        raise NotImplementedError

    def _project_rows(self, points: Array | Csr, device: Device, *, checked: bool = True) -> Array:
        matrix = device.put(self.components_).T
        return apply_affine(points, None, matrix, 0, None if checked else self)

    def _reconstruct_rows(self, scores: Array | Csr, axes: Array) -> Array:
        return apply_affine(scores, None, axes)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class PrincipalModel(_LinearProjection):
    """The base of `PCA` and `IncrementalPCA`. A fit sets `n_components_`, then `_set_axes`."""

    _state_specs: ClassVar[StateSpecs] = {**_LinearProjection._state_specs, "mean_": FEATURE_VECTOR}
    whiten: bool
    n_components_: int

    def _reconstruct_rows(self, scores: Array | Csr, axes: Array) -> Array:
        put = get_device(axes).put
        if self.whiten:
            axes = (axes * put(self._get_deviations()[0])[:, None]).astype(axes.dtype)
        rows = apply_affine(scores, None, axes)
        rows += put(self.mean_)
        return rows

    def get_covariance(self) -> Array:
        """Return the covariance matrix of the probabilistic PCA model."""
        with self._enter_inference() as device:
            return self._build_matrix(device, *self._get_model_spectrum(device))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`."""
        with self._enter_inference() as device:
            axes, along, across = self._get_model_spectrum(device)
            return self._build_matrix(device, axes, 1 / along, 1 / across)

    def _set_axes(self, axes: Axes, ratios: Array, n_rows: int, dtype: Any, like: Any) -> None:
        def to_attribute(values: Array) -> Array:
            return to_output_array(cast_if_finite(values, dtype), like)

        k = self.n_components_
        n_discarded = min(n_rows, self.n_features_in_) - k
        # Summing the discarded ratios, if all are known, avoids cancellation.
        rest = ratios[k:].sum() if len(ratios) == k + n_discarded else 1 - ratios[:k].sum()
        self._noise = max(rest, 0) * axes.total**2 / n_discarded if n_discarded else 0.0
        self._deviations, self._resolution = axes.deviations[:k], axes.resolution[:k]
        self._min_variance = max(float(np.finfo(dtype).eps * axes.total) ** 2, 1e-300)
        self._mean_rounding = to_host(axes.mean - axes.mean.astype(dtype))
        self.mean_ = to_output_array(axes.mean.astype(dtype), like)
        self.components_ = to_output_array(axes.rows[:k].astype(dtype, order="C"), like)
        self.explained_variance_ = to_attribute(self._deviations**2)
        self.explained_variance_ratio_ = to_attribute(ratios[:k])
        self.singular_values_ = to_attribute(self._deviations * np.sqrt(n_rows - 1))
        self.noise_variance_ = cast_if_finite(np.array([self._noise]), dtype)[0]
        # The float64 values differ from the public ones only where those underflow.
        variances = _round_if_normal(self._deviations**2, self.explained_variance_.dtype)
        self._deviations = np.sqrt(variances)
        self._noise = _round_if_normal(np.float64(self._noise), self.noise_variance_.dtype)[()]

    def _get_deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the roots of `explained_variance_`, and the rounding level of each."""
        variances, k = np.asarray(to_host(self.explained_variance_)), len(self.components_)
        if variances.shape != (k,):
            raise ValueError(f"explained_variance_ has shape {variances.shape}; expected ({k},).")
        # The float64 values do not underflow. Truncated attributes match a prefix.
        if is_rounded_copy(variances, self._deviations[:k] ** 2):
            return self._deviations[:k], self._resolution[:k]
        resolution = self._resolution.min(initial=np.inf) if len(self._resolution) else 0.0
        return np.sqrt(variances, dtype=np.float64), np.full(k, resolution)

    def _get_mean_rounding(self, mean: Array) -> Array:
        """Return the rounding error of `mean_`, or 0 where an edit has invalidated it."""
        rounding = get_device(mean).put(self._mean_rounding)
        return rounding * (abs(rounding) <= np.finfo(mean.dtype).eps * abs(mean))

    def _project_rows(self, points: Array | Csr, device: Device, *, checked: bool = True) -> Array:
        matrix = device.put(self.components_).T
        if self.whiten:
            deviations, resolution = self._get_deviations()
            matrix = matrix / device.put(np.where(deviations <= resolution, np.inf, deviations))
        origin = device.put(self.mean_)
        is_rounded = origin.dtype == np.float32
        shift = -multiply_row(self._get_mean_rounding(origin), matrix) if is_rounded else 0
        scores = apply_affine(points, origin, matrix, shift, None if checked else self)
        return check_no_overflow(scores, "A whitened score") if self.whiten else scores

    def _get_model_spectrum(self, device: Device) -> tuple[Array, Array, float]:
        """Return orthonormal axes, their variances, and the variance orthogonal to them."""
        (deviations, resolution), noise = self._get_deviations(), self._noise
        if not is_rounded_copy(self.noise_variance_, noise):
            noise = float(self.noise_variance_)
        variances, across = deviations**2, max(noise, self._min_variance)
        excess = np.maximum(variances - noise, 0)
        # scikit-learn's whitened model scales each axis by its standard deviation.
        excess = excess * variances if self.whiten else excess
        axes = device.put(self.components_).astype(np.float64)
        # One product with a fixed vector detects edited components that are not orthonormal.
        probe = device.put(np.cos(np.arange(1.0, len(axes) + 1)))
        if len(axes) and float(abs(axes @ (probe @ axes) - probe).max()) > _MAX_OBLIQUENESS:
            _, values, rows = np.linalg.svd(np.sqrt(excess)[:, None] * to_host(axes), False)
            return device.put(rows), np.maximum(noise + values**2, across), across
        return axes, np.maximum(noise + excess, np.maximum(resolution**2, across)), across

    def _build_matrix(self, device: Device, axes: Array, along: Array, across: float) -> Array:
        """Return the symmetric matrix with eigenvalues `along` the axes and `across` them."""
        n_features = axes.shape[1]
        subject = f"A {n_features:,} × {n_features:,} covariance or precision matrix"
        hint = "Use components_, explained_variance_ and noise_variance_, or score_samples."
        require_memory(device, 16 * n_features**2, subject, hint)
        across = across if len(axes) < n_features else 0.0
        matrix = matmul(axes.T * device.put(along - across), axes)
        diagonal = device.xp.arange(n_features)
        matrix[diagonal, diagonal] += across
        return to_output_array(cast_if_finite(matrix, self.components_.dtype), self.components_)
