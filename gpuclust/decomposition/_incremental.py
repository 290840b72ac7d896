"""The IncrementalPCA estimator."""

from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches, metadata_routing

from gpuclust._arrays import Array, Cost, Csr, Device, get_device, get_namespace, is_sparse
from gpuclust._arrays.sparse import take_rows, to_dense
from gpuclust._base import check_flag, check_integer, to_output_array
from gpuclust._base.column_transformer import get_output_dtype, transfer_input
from gpuclust._base.features import read_with_features
from gpuclust._base.memory import require_memory
from gpuclust._base.overflow import cast_if_finite
from gpuclust._base.state import FEATURE_VECTOR, ArraySpec, check_state, is_rounded_copy
from gpuclust._base.validation import check_layout, check_values, to_device
from gpuclust.decomposition._incremental_state import IncrementalState
from gpuclust.decomposition._principal_model import PrincipalModel

_CHUNK_SIZE = 2**19


def _read_dense_rows(matrix: Array | Csr, rows: slice, device: Device) -> Array:
    if isinstance(matrix, Csr):
        indices = get_namespace(matrix).arange(rows.start, rows.stop)
        return to_dense(device.put(take_rows(matrix, indices)))
    return device.put(matrix[rows])


class IncrementalPCA(PrincipalModel):
    """Principal component analysis fitted in batches.

    Only `n_components` axes are kept between batches, so the result approaches `PCA` as
    `batch_size` or `n_components` grows. One batch at a time is densified, upcast or uploaded.

    Parameters
    ----------
    n_components : int or None, default=None
        Number of components to keep. None keeps `min(shape)` of the first batch.
    whiten : bool, default=False
        Scale scores to unit variance. Components with variance at rounding level score 0.
    copy : bool, default=True
        Ignored: the input is never modified.
    batch_size : int or None, default=None
        Rows in each batch of `fit`. None is five times the number of columns.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Orthonormal axes, by decreasing variance.
    explained_variance_, explained_variance_ratio_ : array of shape (n_components_,)
        Variance along each axis, with divisor `n_samples_seen_ - 1`, and its fraction of the total.
    singular_values_ : array of shape (n_components_,)
        Singular values of the centered data.
    mean_, var_ : array of shape (n_features_in_,)
        Column means, and variances with divisor `n_samples_seen_`.
    noise_variance_ : float
        Mean variance of the discarded axes, over all batches.
    n_components_, n_samples_seen_, n_features_in_, batch_size_ : int
        Dimensions of the fit. Only `fit` sets `batch_size_`.
    feature_names_in_ : ndarray of str
        Column names, if the input had them.
    device_ : str
        The device used by `fit`.

    Examples
    --------
    >>> from gpuclust.decomposition import IncrementalPCA
    >>> pca = IncrementalPCA(n_components=1).partial_fit([[0, 0], [3, 4]])
    >>> pca.partial_fit([[6, 8]]).transform([[9, 12]]).round(2)
    array([[10.]])
    """

    _cost = Cost.SEQUENTIAL

    __metadata_request__partial_fit = {"check_input": metadata_routing.UNUSED}  # noqa: RUF012

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.device = device
        self.n_jobs = n_jobs

    def _fit(self, X: Any, device: Device) -> None:
        self._check_parameters()
        matrix = self._validate_in_chunks(X)
        (n_rows, n_features), min_size = matrix.shape, self.n_components or 0
        size = self.batch_size_ = self.batch_size or 5 * n_features
        first = next(gen_batches(n_rows, size, min_batch_size=min_size))
        k = self._resolve_n_components(first.stop, n_features, device)
        if k == n_features:
            # No axis is discarded, so larger batches give the same result faster.
            size = max(size, _CHUNK_SIZE // n_features)
        state = IncrementalState.create_empty(_read_dense_rows(matrix, slice(0, 1), device))
        for batch in gen_batches(n_rows, size, min_batch_size=min_size):
            state = state.add_batch(_read_dense_rows(matrix, batch, device), k)
        self._set_state(state, get_output_dtype(matrix), X)

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Update the model with one dense batch, which is validated even if not `check_input`."""
        if is_sparse(X):
            raise TypeError(
                "IncrementalPCA.partial_fit does not support sparse input. Either convert data to "
                "dense or use IncrementalPCA.fit to do so in batches."
            )
        is_first = not hasattr(self, "components_")
        with self._enter_fit(X) if is_first else self._enter_inference() as device:
            self._check_parameters()
            batch = self._validate_points(X, device, reset=is_first)
            if is_first:
                k = self._resolve_n_components(len(batch), batch.shape[1], device)
                state, dtype = IncrementalState.create_empty(batch), batch.dtype
            else:
                k, dtype = self.n_components_, self.components_.dtype
                state = self._get_state(device)
            if self.n_components not in (None, k):
                raise ValueError(
                    f"n_components has changed from {k} to {self.n_components} between calls "
                    "to partial_fit. Call fit to start again."
                )
            self._set_state(state.add_batch(batch, k), dtype, X)
        return self

    def _check_parameters(self) -> None:
        for name in ("n_components", "batch_size"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        check_flag("whiten", self.whiten)
        check_flag("copy", self.copy)

    def _validate_in_chunks(self, X: Any) -> Array | Csr:
        """Validate `X` in chunks, on the device that holds it."""
        device = get_device(X)

        def read_matrix(X: Any) -> Array:
            matrix = transfer_input(check_layout(X, sparse=False, estimator=self), device)
            for rows in gen_batches(len(matrix), -(-_CHUNK_SIZE // matrix.shape[1])):
                check_values(to_device(matrix[rows], device, "X"), "X", self, X)
            return matrix

        if is_sparse(X):
            return self._validate_points(X, device, reset=True)
        return read_with_features(self, X, read_matrix, reset=True)

    def _resolve_n_components(self, n_rows: int, n_features: int, device: Device) -> int:
        """Return the number of components, given the shape of the first batch."""
        k = self.n_components or min(n_rows, n_features)
        if k > n_features:
            raise ValueError(
                f"n_components={k} invalid for n_features={n_features}, need more rows than "
                "columns for IncrementalPCA processing."
            )
        if k > n_rows:
            raise ValueError(
                f"n_components={k} must be less or equal to the batch number of samples "
                f"{n_rows} for the first partial_fit call."
            )
        subject = f"A dense batch of {n_rows:,} × {n_features:,}"
        hint = "Use a smaller batch_size, or PCA, which does not densify sparse input."
        require_memory(device, 16 * (n_rows + k) * n_features, subject, hint)
        return int(k)

    def _get_state(self, device: Device) -> IncrementalState:
        """Return the public attributes as state, at float64 precision if none was edited."""
        specs = {"singular_values_": ArraySpec(("n_components",)), "var_": FEATURE_VECTOR}
        sizes = {"n_components": len(self.components_), "n_features": self.n_features_in_}
        check_state(self, specs, sizes)
        public = self.mean_, self.var_, self.components_, self.singular_values_
        n_seen = self.n_samples_seen_
        if hasattr(self, "_state"):
            state = IncrementalState(n_seen, *map(device.put, self._state))
            axes = state.get_axes(self.components_.dtype)
            singular_values = axes.deviations * np.sqrt(n_seen - 1)
            precise = axes.mean, state.squares / n_seen, axes.rows, singular_values
            if all(map(is_rounded_copy, public, precise)):
                return state
        mean, variances, rows, values = (device.put(part).astype(np.float64) for part in public)
        shift = self._get_mean_rounding(device.put(self.mean_))
        return IncrementalState(n_seen, mean, shift, variances * n_seen, rows, values)

    def _set_state(self, state: IncrementalState, dtype: np.dtype[Any], like: Any) -> None:
        axes = state.get_axes(dtype)
        self.n_components_, self.n_samples_seen_ = len(axes.rows), state.n_seen
        self._state = tuple(state[1:])
        self._set_axes(axes, (axes.deviations / (axes.total or 1)) ** 2, state.n_seen, dtype, like)
        self.var_ = to_output_array(cast_if_finite(state.squares / state.n_seen, dtype), like)
