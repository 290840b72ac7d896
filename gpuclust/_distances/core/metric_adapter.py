"""The base class for metrics that convert their input, or fit parameters to it."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, is_sparse
from gpuclust._arrays.sparse import to_dense
from gpuclust._base import check_points
from gpuclust._base.containers import fill_masked, read_host_array, unwrap_array
from gpuclust._base.memory import require_memory
from gpuclust._base.validation import check_layout, check_values, to_device
from gpuclust_kernels.distances.metrics import Metric


class MetricAdapter:
    """Prepares input for `metric` in three steps: parse, fit the parameters (once), and convert.

    Fitted values are stored in `parameters`, as plain values and host arrays that a user could have
    passed. An adapter built from those needs no fitting, so a model stores nothing else.
    """

    metric: Metric
    #: The accepted parameters, with their default values.
    defaults: ClassVar[dict[str, Any]] = {}
    #: Whether `convert_rows` accepts a `Csr`. If not, sparse input is densified.
    supports_sparse = False
    allows_nan = False
    #: Whether queries must have as many columns as the stored rows.
    is_fixed_length = True

    def __init__(self, name: Any, parameters: dict[str, Any]) -> None:
        self.name, self.parameters = name, self.defaults | parameters

    def parse_input(self, X: Any, device: Device, name: str) -> Any:
        """Validate input, and return an object with a `shape` and a `dtype`."""
        if self.allows_nan and not is_sparse(X):
            return check_points_with_nan(X, device, name)
        points = check_points(X, device, name=name)
        if isinstance(points, Csr) and not self.supports_sparse:
            subject = f"The dense copy of {name} for metric={self.name!r}"
            size = 16 * points.shape[0] * points.shape[1]
            require_memory(device, size, subject, "Choose a metric that supports sparse input.")
            return to_dense(points)
        return points

    def fit_parameters(self, samples: Sequence[Any]) -> None:
        """Estimate the unspecified `parameters` from parsed input."""

    def convert_rows(self, parsed: Any, device: Device) -> Array | Csr:
        """Return the converted rows. Each depends only on its own input row."""
        return parsed.astype(np.float64, copy=False) if self.metric.full_row else parsed

    def get_power(self, n_features: int) -> float:
        """Return the metric's `p` for converted rows with `n_features` columns."""
        return 2.0

    def get_step_argument(self, dataset: Any) -> Any:
        """Return the `argument` of a full-row metric's step."""
        return np.float64(dataset.metric_spec.p)

    def get_column_values(self, key: str, n_features: int) -> np.ndarray:
        """Return a parameter that has one finite, nonnegative number per column."""
        values = self.get_array(key, (n_features,))
        if (values < 0).any():
            raise ValueError(f"The parameter {key!r} of metric={self.name!r} has negative values.")
        return values

    def get_array(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return a parameter as a finite host array, and store that copy in `parameters`."""
        value = self.parameters[key]
        values = read_host_array(value, key, np.float64).copy()
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(
                f"The parameter {key!r} of metric={self.name!r} must be finite and have shape "
                f"{shape}; it has shape {values.shape}."
            )
        self.parameters[key] = values
        return values


def check_points_with_nan(X: Any, device: Device, name: str) -> Array:
    """Validate dense rows like `check_points`, but allow NaN and masked values."""
    array = check_layout(fill_masked(unwrap_array(X, name)), name=name, sparse=False)
    values = device.put(array)
    filled = to_device(device.xp.where(device.xp.isnan(values), 0, values), device, name)
    check_values(filled, name, None, X)
    return values.astype(filled.dtype, copy=False)
