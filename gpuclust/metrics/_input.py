"""Validates the rows and labels passed to scores and pairwise functions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuclust._arrays import Device, to_host
from gpuclust._base.containers import check_unmasked
from gpuclust._base.frames import is_missing
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.input_validation import prepare_points
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust._search.exact.dispatch import make_dataset


def read_dataset(
    X: Any, metric: Any, parameters: Mapping[str, Any] | None, device: Device, name: str = "X"
) -> MetricDataset:
    """Return the validated rows of `X`, with metric parameters estimated from them if omitted."""
    metric_spec, (points,) = prepare_points(resolve_metric(metric, parameters), device, **{name: X})
    return make_dataset(points, metric_spec)


def encode_labels(labels: Any, name: str, n_rows: int | None = None) -> tuple[np.ndarray, int]:
    """Return the labels as codes from 0 in sorted order, on the host, and the number of codes."""
    host_labels = to_host(check_unmasked(labels, name))
    values = np.asarray(host_labels)
    if values.dtype.kind in "US" and not isinstance(host_labels, np.ndarray):
        # NumPy would turn 1 into "1", and NaN into "nan".
        values = np.asarray(host_labels, object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must be 1D: shape is {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(
            f"Inconsistent numbers of samples: {name} has {len(values)}, and {n_rows} are needed."
        )
    is_integer = values.dtype.kind == "i" and len(values) > 0
    if is_integer and int(values.max()) - int(values.min()) < len(values):
        # Counting is several times faster than sorting.
        offsets = values.astype(np.int64) - values.min()
        ranks = np.cumsum(np.bincount(offsets) > 0)
        codes, missing, n_labels = (ranks - 1)[offsets], False, int(ranks[-1])
    elif values.dtype != object:
        distinct, codes = np.unique(values, return_inverse=True)
        missing, n_labels = (distinct != distinct).any(), len(distinct)
    else:
        unique = list(dict.fromkeys(values.tolist()))
        missing, n_labels = any(map(is_missing, unique)), len(unique)
        if not missing:
            unique.sort(key=lambda label: (isinstance(label, str), label))
        code_by_label = {label: code for code, label in enumerate(unique)}
        codes = np.array([code_by_label.get(label, 0) for label in values.tolist()], np.int64)
    if missing:
        raise ValueError(f"{name} contains NaN or missing values. Drop or label those rows.")
    return codes, n_labels
