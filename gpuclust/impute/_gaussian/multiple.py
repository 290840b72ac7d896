"""MultipleImputer."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device
from gpuclust._base import check_integer, check_real, draw_seed
from gpuclust._base.frames import format_column
from gpuclust._base.memory import require_memory
from gpuclust._base.progress import track_progress
from gpuclust.impute._encoding.encoded_table import EncodedTable
from gpuclust.impute._encoding.output import to_data_frame
from gpuclust.impute._gaussian.base import _NormalImputer
from gpuclust.impute._gaussian.model import Normal, draw_posterior
from gpuclust.impute._row_random import derive_keys, draw_normal

# The maximum autocorrelation between the models of consecutive imputations.
_CORRELATION = 0.02


def _compute_thinning(n_iter: int, tol: float) -> int:
    """Return the thinning interval. The chain mixes at the rate at which EM converged."""
    shrinkage = math.log(min(max(tol, 1e-15), _CORRELATION))
    return max(2, math.ceil(n_iter * math.log(_CORRELATION) / shrinkage))


class MultipleImputer(_NormalImputer):
    """Impute several times, so that `pool_rubin` can estimate the uncertainty due to missing data.

    Each imputation has its own multivariate normal model, drawn from the posterior by data
    augmentation, and draws its values from that. `imputations` returns them all, and `transform`
    the first.

    Parameters
    ----------
    n_imputations : int, default=20
    shift : float or mapping from columns to floats, default=0
        Added to imputed numbers, in their original units, for sensitivity analysis: the assumed
        offset of missing values from their predictions. It may be changed without refitting.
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
        The estimates that initialize the Markov chain, as in `EMImputer`.
    n_iter_ : int
        Number of EM iterations.
    n_steps_ : int
        Number of chain steps between imputations.
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import MultipleImputer
    >>> rows = [[x, x % 3] for x in range(12)] + [[5, None]]
    >>> tables = MultipleImputer(4, random_state=0).fit(rows).imputations(rows)
    >>> len({table[-1, 1] for table in tables})
    4
    """

    _seed: int

    def __init__(
        self,
        n_imputations: int = 20,
        *,
        shift: float | Mapping[Any, float] = 0.0,
        max_iter: int = 5000,
        tol: float = 1e-5,
        missing_values: Any = np.nan,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        random_state: Any = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.n_imputations = n_imputations
        self.shift = shift
        self.random_state = random_state
        self.max_iter = max_iter
        self.tol = tol
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.verbose = verbose
        self.device = device

    def _get_shifts(self, table: EncodedTable) -> np.ndarray:
        shifts = np.zeros(table.shape[1])
        if not isinstance(self.shift, Mapping):
            shifts += check_real("shift", self.shift, -math.inf)
            shifts[list(self._categories)] = 0
            return shifts
        named = dataclasses.replace(table, names=table.names or self._column_names)
        for name, shift in self.shift.items():
            if (column := named.get_column_index(name, "shift")) in self._categories:
                label = format_column(named.names, column)
                raise ValueError(f"'shift' names {label}, which is categorical, not numeric.")
            shifts[column] = check_real("shift", shift, -math.inf)
        return shifts

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        n_imputations = check_integer("n_imputations", self.n_imputations, 1)
        self._get_shifts(table)
        self._seed = draw_seed(self.random_state)
        data, estimate = self._run_em(table, X)
        self.n_steps_ = _compute_thinning(estimate.n_iter, self.tol)
        size = 8 * n_imputations * data.n_vars**2
        require_memory(Device(), size, f"Keeping {n_imputations:,} models", "Lower n_imputations.")
        xp, rng = data.device.xp, np.random.default_rng(self._seed)
        prior, normal = data.count_prior_rows(), estimate.normal
        keys = derive_keys(xp.full(1, self._seed, np.uint64), xp.arange(len(data.entry_rows)))
        self._normals = []
        for imputation in track_progress(range(n_imputations), "Imputations", self.verbose):
            for step in range(self.n_steps_):
                noise = draw_normal(derive_keys(keys, imputation * self.n_steps_ + step))
                data.impute_rows(normal, noise)
                normal = draw_posterior(data, prior, rng)
            self._normals.append(tuple(normal))

    def _impute_values(
        self, table: EncodedTable, *, whole_sample: bool, imputation: int = 0
    ) -> Array:
        seed = self._seed << 32 | imputation
        codes = self._impute_codes(table, Normal(*self._normals[imputation]), seed, whole_sample)
        codes += get_device(codes).put(self._get_shifts(table))
        return self._decode_values(codes)

    def imputations(self, X: Any) -> list[Any]:
        """Return `n_imputations` completed copies of `X`, in the container set by `set_output`.

        `X` is treated as one sample: duplicate rows get independent draws, as in `fit_transform`.
        """
        with self._enter_inference() as device:
            table, n_imputations = self._read_input(X, device, reset=False), len(self._normals)
            subject = f"Holding {n_imputations:,} completed tables"
            size = n_imputations * table.values.nbytes
            require_memory(get_device(X), size, subject, "Lower n_imputations.")
            results = []
            for imputation in track_progress(range(n_imputations), "Imputations", self.verbose):
                imputed = self._impute_values(table, whole_sample=True, imputation=imputation)
                result = self._build_result(table, imputed)
                if (kind := self._output_kind) == "default" or isinstance(result, Csr):
                    results.append(self._to_output(result, X, self._retained_columns))
                else:
                    names = self.get_feature_names_out()
                    results.append(to_data_frame(result, kind, names, X, self._retained_columns))
            return results
