"""EMImputer."""

from typing import Any

import numpy as np

from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._gaussian.base import _NormalImputer


class EMImputer(_NormalImputer):
    """Estimate a multivariate normal distribution by EM, and impute conditional means.

    The estimates are consistent if values are missing at random. The imputed data has less
    variance than complete data would: for inference, use `covariance_` or `MultipleImputer`.

    Parameters
    ----------
    max_iter : int, default=5000
        Maximum number of EM iterations.
    tol : float, default=1e-5
        EM stops when no mean or covariance of the standardized columns changes by more.
    missing_values : number, str, None or NA, default=np.nan
    add_indicator, keep_empty_features : bool, default=False
        As in `SimpleImputer`.
    verbose : bool, default=False
        Whether to show progress.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    mean_, covariance_ : array of shape (n_variables,) and (n_variables, n_variables)
        Maximum-likelihood estimates. Each category but a column's first has a 0/1 variable.
    log_likelihood_ : float
        Log-likelihood of the observed values in the non-constant columns.
    n_iter_ : int
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import EMImputer
    >>> rows = [[x, 2 * x] for x in range(8)] + [[10, None]]
    >>> EMImputer().fit_transform(rows)[-1].round(2).tolist()
    [10.0, 20.0]
    """

    def __init__(
        self,
        *,
        max_iter: int = 5000,
        tol: float = 1e-5,
        missing_values: Any = np.nan,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.max_iter = max_iter
        self.tol = tol
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.verbose = verbose
        self.device = device

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        estimate = self._run_em(table, X)[1]
        self._normal = tuple(estimate.normal)
        varying = self._scale > 0
        n_observed = table.shape[0] - table.n_missing[self._sources[varying]]
        log_jacobian = float(n_observed @ np.log(self._scale[varying]))
        self.log_likelihood_ = estimate.log_likelihood - log_jacobian if varying.any() else 0.0
