"""Validation of `sample_weight` and `random_state`."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from gpuclust._arrays import Array, Device, is_on_gpu, is_sparse, to_host
from gpuclust._base.containers import check_unmasked
from gpuclust._base.parameters import draw_seed

# Beyond these bounds, weighted sums of squares overflow or underflow.
_MIN_WEIGHT, _MAX_WEIGHT = 1e-150, 1e150


def check_weights(
    sample_weight: Any, n_samples: int, device: Device, *, signed: bool = False
) -> Array:
    """Return float64 weights on `device`, not to be modified. If `signed`, they may be < 0."""
    if sample_weight is None:
        return device.xp.ones(n_samples)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_samples, sample_weight)
    sample_weight = check_unmasked(sample_weight, "sample_weight")
    if not is_on_gpu(sample_weight):
        try:
            sample_weight = check_array(
                sample_weight, dtype=np.float64, ensure_2d=False, ensure_all_finite=False
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"sample_weight must be an array of numbers: {error}") from None
    elif is_sparse(sample_weight) or sample_weight.dtype.kind == "c":
        raise TypeError("sample_weight must be a dense array of real numbers.")
    weights = device.put(sample_weight).astype(np.float64, copy=False)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_samples} rows.")
    magnitudes = abs(weights) if signed else weights
    min_weight, max_weight = to_host(device.xp.stack([magnitudes.min(), magnitudes.max()]))
    if not (min_weight >= 0 and np.isfinite(max_weight)):
        raise ValueError("Negative values, NaN and infinity are not allowed in sample_weight.")
    if max_weight == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if not _MIN_WEIGHT <= max_weight <= _MAX_WEIGHT:
        raise ValueError(
            f"The largest magnitude in sample_weight is {max_weight:.3g}; it must be between "
            f"{_MIN_WEIGHT} and {_MAX_WEIGHT}. Rescale the weights."
        )
    return weights


def get_random_state(random_state: Any) -> np.random.RandomState:
    """Return scikit-learn's `RandomState` for `random_state`, or one seeded from a `Generator`."""
    try:
        return check_random_state(random_state)  # type: ignore[no-any-return]
    except ValueError:
        return np.random.RandomState(draw_seed(random_state))
