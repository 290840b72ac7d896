"""RegressionImputer."""

from typing import Any

import numpy as np

from gpuclust._arrays import get_namespace
from gpuclust._base import check_choice, check_flag, draw_seed
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.output import take_columns
from gpuclust.impute._gaussian.base import _NormalImputer


class RegressionImputer(_NormalImputer):
    """Impute a row's missing values by linear regression on its observed columns.

    Parameters
    ----------
    noise : bool, default=False
        Whether to add a random residual, which preserves the variances and correlations that
        predictions alone distort. The residuals of one row are drawn jointly.
    rows : {"all", "complete"}, default="all"
        The rows from which the regressions are estimated: all of them by EM, or the complete ones
        by least squares. The two agree if only one column has missing values.
    max_iter : int, default=5000
        Maximum number of EM iterations.
    tol : float, default=1e-5
        EM stops when no mean or covariance of the standardized columns changes by more.
    missing_values : number, str, None or NA, default=np.nan
    add_indicator, keep_empty_features : bool, default=False
        As in `SimpleImputer`.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default=False
        Whether to show progress.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    mean_, covariance_ : array of shape (n_variables,) and (n_variables, n_variables)
        The moments that determine each regression, as in `EMImputer`.
    n_iter_ : int
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import RegressionImputer
    >>> rows = [[x, 1 - x] for x in range(8)] + [[None, -9]]
    >>> RegressionImputer(rows="complete").fit_transform(rows)[-1].round(2).tolist()
    [10.0, -9.0]
    """

    def __init__(
        self,
        *,
        noise: bool = False,
        rows: str = "all",
        max_iter: int = 5000,
        tol: float = 1e-5,
        missing_values: Any = np.nan,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        random_state: Any = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.noise = noise
        self.rows = rows
        self.random_state = random_state
        self.max_iter = max_iter
        self.tol = tol
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.verbose = verbose
        self.device = device

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        self._seed = draw_seed(self.random_state) if check_flag("noise", self.noise) else None
        rows = None
        if check_choice("rows", self.rows, ("all", "complete")) == "complete":
            missing = take_columns(table.missing, np.flatnonzero(table.n_missing < table.shape[0]))
            rows = get_namespace(missing).flatnonzero(~missing.any(axis=1))
            if len(rows) <= missing.shape[1]:
                raise ValueError(
                    f"X has {len(rows)} sample(s) without missing values, too few to regress "
                    f"{missing.shape[1]} columns on each other. Use rows='all'."
                )
        self._normal = tuple(self._run_em(table, X, rows)[1].normal)
