"""Principal axes that are updated one batch at a time (Ross et al., 2008)."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, get_namespace, to_host
from gpuclust._solvers.eigen.iterative import normalize_signs
from gpuclust._solvers.pca.driver import Axes, Solver
from gpuclust._solvers.pca.truncated_svd import compute_singular_axes

# Below this many multiplications a direct SVD is faster, which adds up over a fit's many batches.
_SMALL_PROBLEM = 2**19
# Singular values below this fraction of the largest may be accumulated rounding error.
_ROUNDING = 1e-13


class IncrementalState(NamedTuple):
    """The float64 state after `n_seen` rows.

    The mean is `origin + shift`, and `squares` are the per-column sums of squared deviations.
    `rows` are the leading axes, and `values` their singular values.
    """

    n_seen: int
    origin: Array
    shift: Array
    squares: Array
    rows: Array
    values: Array

    @classmethod
    def create_empty(cls, batch: Array) -> "IncrementalState":
        """Return the empty state. Using a data row as the origin avoids cancellation."""
        xp, n_features = get_namespace(batch), batch.shape[1]
        zeros = xp.zeros(n_features)
        no_axes = xp.zeros((0, n_features))
        return cls(0, batch[0].astype(np.float64), zeros, zeros, no_axes, zeros[:0])

    def add_batch(self, batch: Array, k: int) -> "IncrementalState":
        """Return the state that includes the dense `batch`, truncated to `k` axes."""
        xp, n_axes, n_seen = get_namespace(batch), len(self.rows), self.n_seen + len(batch)
        # These rows have the scatter matrix of the kept axes and the batch together.
        stack = xp.empty((n_axes + len(batch) + bool(n_axes), batch.shape[1]))
        stack[:n_axes] = self.rows * self.values[:, None]
        centered = xp.subtract(batch, self.origin, out=stack[n_axes : n_axes + len(batch)])
        mean = centered.sum(axis=0) / len(batch)
        centered -= mean
        delta = mean - self.shift
        if n_axes:
            stack[-1] = delta * (self.n_seen * len(batch) / n_seen) ** 0.5
        if stack.size * min(stack.shape) < _SMALL_PROBLEM:
            is_tall = len(stack) > 8 * stack.shape[1] + 200
            factor = xp.linalg.qr(stack, mode="r") if is_tall else stack
            _, values, rows = xp.linalg.svd(factor, full_matrices=False)
        else:
            rows, values, _ = compute_singular_axes(stack, k, Solver())
        # The first origin is a training row, which a pickle must not contain: move it to the mean.
        shift = self.shift + delta * (len(batch) / n_seen)
        origin = self.origin + shift
        shift = (self.origin - origin) + shift
        squares = self.squares + xp.einsum("ij,ij->j", stack[n_axes:], stack[n_axes:])
        return IncrementalState(n_seen, origin, shift, squares, rows[:k], xp.asarray(values[:k]))

    def get_axes(self, dtype: Any) -> Axes:
        """Return the axes, with the resolution of input of `dtype`."""
        mean, values = self.origin + self.shift, to_host(self.values)
        sizes = 16 * self.squares + self.n_seen * mean**2
        floors = float(np.finfo(dtype).eps) * np.sqrt(to_host(self.rows**2 @ sizes))
        unit = max(self.n_seen - 1, 1) ** -0.5
        return Axes(
            rows=normalize_signs(self.rows.T).T,
            mean=mean,
            deviations=values * unit,
            total=float(self.squares.sum()) ** 0.5 * unit,
            resolution=(floors + _ROUNDING * values[0]) * unit,
        )
