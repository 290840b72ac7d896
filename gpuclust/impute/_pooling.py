"""Rubin's rules."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from gpuclust._arrays import to_host
from gpuclust._base import check_real
from gpuclust._base.containers import read_host_array
from gpuclust._base.frames import get_column_names
from gpuclust._base.text_formatting import format_table
from gpuclust._public_module import pickle_by_public_name


@pickle_by_public_name
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PooledEstimate:
    """The result of `pool_rubin`. It prints as a table. Each array has the shape of one estimate.

    Attributes
    ----------
    estimate, std_error, df, pvalue, low, high : ndarray or float
        The mean estimate, its standard error and degrees of freedom, the two-sided p-value against
        zero, and the bounds of the confidence interval.
    within, between, total : ndarray or float
        Variances: `total = within + (1 + 1 / m) * between`.
    relative_increase, missing_information : ndarray or float
        The relative increase in variance due to missingness, and the missing information fraction.
    confidence : float
    names : list of str
    """

    estimate: Any
    std_error: Any
    df: Any
    pvalue: Any
    low: Any
    high: Any
    within: Any
    between: Any
    total: Any
    relative_increase: Any
    missing_information: Any
    confidence: float
    names: list[str]

    def __repr__(self) -> str:
        columns = {
            "estimate": self.estimate,
            "std error": self.std_error,
            f"{50 * (1 - self.confidence):.4g}%": self.low,
            f"{50 * (1 + self.confidence):.4g}%": self.high,
            "df": np.round(self.df, 1),
            "p": self.pvalue,
            "missing information": np.round(self.missing_information, 3),
        }
        rows = zip(self.names, *map(np.ravel, columns.values()), strict=True)
        texts = [[name, *(f"{value:.6g}" for value in values)] for name, *values in rows]
        return format_table([["", *columns], *texts])


def _stack_results(values: Any, name: str) -> np.ndarray:
    if isinstance(values, list | tuple):
        values = [to_host(value) for value in values]
    stacked = read_host_array(values, name, np.float64)
    if stacked.ndim == 0 or len(stacked) < 2:
        raise ValueError(f"{name} must have an entry for each of at least 2 imputations.")
    if not np.isfinite(stacked).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return stacked


def _get_term_names(values: Any) -> list[Any] | None:
    """Return the term names: a data frame's columns, or the index shared by a list of series."""
    if isinstance(values, list | tuple) and all(hasattr(value, "iloc") for value in values):
        if any(not value.index.equals(values[0].index) for value in values):
            raise ValueError("The imputations' results have different terms, or another order.")
        return list(values[0].index) if values[0].ndim == 1 else None
    return None if (names := get_column_names(values)) is None else list(names)


def pool_rubin(
    estimates: Any, variances: Any, *, df_complete: float = math.inf, confidence: float = 0.95
) -> PooledEstimate:
    """Combine the analyses of several imputed tables, on the host.

    Parameters
    ----------
    estimates, variances : array-like of shape (n_imputations, ...)
        Each table's estimates, and their squared standard errors.
    df_complete : float, default=inf
        The degrees of freedom of the analysis on complete data, such as n_samples minus the number
        of coefficients. Set it for small samples (Barnard and Rubin's correction).
    confidence : float, default=0.95

    Returns
    -------
    PooledEstimate

    Examples
    --------
    >>> from gpuclust.impute import pool_rubin
    >>> float(pool_rubin([1, 2, 3], [2, 2, 2]).total.round(3))
    3.333
    """
    confidence = check_real("confidence", confidence, 0, 1, above=True)
    if df_complete != math.inf:
        df_complete = check_real("df_complete", df_complete, above=True)
    values, squares = _stack_results(estimates, "estimates"), _stack_results(variances, "variances")
    if values.shape != squares.shape:
        raise ValueError(f"estimates has shape {values.shape}, but variances {squares.shape}.")
    if (squares < 0).any():
        raise ValueError("variances contains negative values.")
    names, others = _get_term_names(estimates), _get_term_names(variances)
    if names and others and names != others:
        raise ValueError(f"estimates has the terms {names}, but variances {others}.")
    m, estimate, within = len(values), values.mean(axis=0), squares.mean(axis=0)
    between = values.var(axis=0, ddof=1)
    added = (1 + 1 / m) * between
    total = within + added
    # Variances of 0 are valid, and give infinite degrees of freedom or ratios.
    with np.errstate(divide="ignore", invalid="ignore"):
        fraction = added / np.where(total > 0, total, 1)
        inverse_df = fraction**2 / (m - 1)
        if df_complete != math.inf:
            inverse_df += (df_complete + 3) / ((df_complete + 1) * df_complete * (1 - fraction))
        df, error = 1 / inverse_df, np.sqrt(total)
        margin = np.where(df > 0, error * stdtrit(df, (1 + confidence) / 2), np.inf)
        pvalue = np.where(df > 0, 2 * stdtr(df, -abs(estimate) / error), 1)[()]
        increase = fraction / (1 - fraction)
    information = fraction + (1 - fraction) * 2 / (df + 3)
    names = names or [",".join(map(str, index)) for index in np.ndindex(values.shape[1:])]
    return PooledEstimate(
        *(estimate, error, df, pvalue, estimate - margin, estimate + margin),
        *(within, between, total, increase, information, confidence),
        list(map(str, names)),
    )
