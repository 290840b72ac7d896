"""Selects a variance-stabilizing transform from the groups' means and standard deviations."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import fdtrc

from gpuclust._arrays import Array, Cost, resolve_device, to_host, use_device
from gpuclust._base.column_transformer import read_numeric_input
from gpuclust._base.containers import fill_masked, unwrap_array
from gpuclust._base.frames import get_column_names, is_missing
from gpuclust._base.text_formatting import format_table
from gpuclust._public_module import pickle_by_public_name
from gpuclust.preprocessing._closed_form import (
    LogTransformer,
    ReciprocalTransformer,
    SqrtTransformer,
)
from gpuclust.preprocessing._summary import merge_summaries, summarize_matrix

#: The slope of log sd on log mean that each transform removes.
_SLOPES = {"none": 0.0, "sqrt": 0.5, "log": 1.0, "reciprocal": 2.0}
#: Each transform's class, and its shift for a column with zeros.
_TRANSFORMERS = {
    "sqrt": (SqrtTransformer, 0.5),
    "log": (LogTransformer, 1.0),
    "reciprocal": (ReciprocalTransformer, 1.0),
}


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False)
class TransformSuggestion:
    """A transform for each column, with the evidence. It prints as a table.

    Attributes
    ----------
    columns : list
        Column names, or indices.
    transforms : list of {"none", "sqrt", "log", "reciprocal"}
        The suggestions.
    transformers : list
        The same as unfitted transformers or "passthrough", ready for a `ColumnTransformer`.
    slopes, standard_errors : ndarray
        The slope of log standard deviation on log mean; NaN where it cannot be estimated.
    """

    columns: list[Any]
    transforms: list[str]
    transformers: list[Any]
    slopes: np.ndarray
    standard_errors: np.ndarray

    def __repr__(self) -> str:
        rows = zip(self.columns, self.slopes, self.standard_errors, self.transforms, strict=True)
        texts = [[str(name), f"{b:.2f}", f"{error:.2f}", kind] for name, b, error, kind in rows]
        return format_table([["column", "slope", "error", "transform"], *texts], (0, 3))


def _group_rows(groups: Any, n_rows: int) -> list[np.ndarray]:
    labels = np.asarray(fill_masked(to_host(unwrap_array(groups, "groups"))), object)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(labels.tolist()):
        if not is_missing(label):
            rows.setdefault(label, []).append(row)
    repeated = [np.array(indices) for indices in rows.values() if len(indices) > 1]
    if len(repeated) < 2:
        raise ValueError("groups must have at least two groups of two or more rows.")
    return repeated


def _run_anova(counts: Array, means: Array, squares: Array) -> bool:
    """Return whether one-way ANOVA finds a difference at the 5% level."""
    between = counts @ (means - np.average(means, weights=counts)) ** 2
    df = len(counts) - 1, (counts - 1).sum()
    return bool(fdtrc(*df, between / df[0] / (squares.sum() / df[1])) < 0.05)


def _fit_slope(counts: Array, means: Array, squares: Array) -> tuple[float, float]:
    """Regress log sd on log mean by weighted least squares; return the slope and its error."""
    usable = (counts > 1) & (means > 0) & (squares > 0)
    # In skewed data, a group's sample mean and standard deviation are correlated by chance alone.
    if usable.sum() < 2 or not _run_anova(counts[usable], means[usable], squares[usable]):
        return np.nan, np.nan
    df, x = counts[usable] - 1, np.log(means[usable])
    # The log of a normal sample's sd has a variance near 1 / (2 × its degrees of freedom).
    weights, y = 2 * df, np.log(squares[usable] / df) / 2
    x, y = (v - np.average(v, weights=weights) for v in (x, y))
    leverage = weights @ x**2
    slope = weights @ (x * y) / leverage
    scatter = weights @ (y - slope * x) ** 2 / max(len(x) - 2, 1)
    return slope, np.sqrt(max(scatter, 1) / leverage)


def suggest_transform(
    X: Any, groups: Any, *, device: str | None = None, n_jobs: int | None = None
) -> TransformSuggestion:
    """Suggest, for each column, the transform that equalizes the groups' variances.

    A standard deviation proportional to the square root of the mean suggests a square root; to
    the mean, a logarithm; to its square, a reciprocal. The nearest slope is selected. The
    suggestion is "none" if the slope is within two standard errors of zero, the groups' means do
    not differ, or the column has negative values.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, n_features)
        Dense numbers. NaN is left out.
    groups : array of shape (n_samples,)
        Each row's group: numbers, text or categories. Rows without one are left out.
    device : {"auto", "cpu", "cuda", "cuda:N"} or None, default=None
        Device to compute on. None uses the configured device.
    n_jobs : int or None, default=None
        Number of CPU threads. None uses the configured value. Results do not depend on it.

    Returns
    -------
    TransformSuggestion
        On the host.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuclust.preprocessing import suggest_transform
    >>> rates = np.repeat([5, 50, 500], 100)
    >>> suggest_transform(np.random.default_rng(0).poisson(rates)[:, None], rates).transforms
    ['sqrt']
    """
    with use_device(resolve_device(device, X, Cost.LINEAR), n_jobs) as selected:
        matrix, names = read_numeric_input(X, selected), get_column_names(X)
        indices = _group_rows(groups, matrix.shape[0])
        summaries = [summarize_matrix(matrix[selected.put(i)], names=names) for i in indices]
    total = merge_summaries(summaries)
    total.check_magnitudes(names)
    by_column = np.array([(s.counts, s.means, s.squares) for s in summaries]).T
    slopes, errors = np.array([_fit_slope(*column) for column in by_column]).T
    slopes[total.minima < 0] = errors[total.minima < 0] = np.nan
    transforms, transformers = [], list[Any]()
    for slope, error, minimum in zip(slopes, errors, total.minima, strict=True):
        distances = {name: abs(slope - removed) for name, removed in _SLOPES.items()}
        name = min(distances, key=distances.__getitem__) if slope > 2 * error else "none"
        transforms.append(name)
        if name == "none":
            transformers.append("passthrough")
        else:
            kind, shift = _TRANSFORMERS[name]
            transformers.append(kind(shift if minimum == 0 else 0.0, device=device, n_jobs=n_jobs))
    columns = list(names or range(len(slopes)))
    return TransformSuggestion(columns, transforms, transformers, slopes, errors)
