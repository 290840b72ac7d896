"""The base class of the imputers that fit one multivariate normal model to all columns."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, get_device, get_namespace, to_host
from gpuclust._base import check_integer, check_points, check_real, to_output_array
from gpuclust._base.columns import to_exact_number
from gpuclust._base.frames import format_column
from gpuclust._base.memory import require_memory
from gpuclust._base.state import ArraySpec, check_state, is_rounded_copy
from gpuclust.impute._base_imputer import _Imputer
from gpuclust.impute._encoding.encoded_table import UNSEEN, EncodedTable
from gpuclust.impute._encoding.output import take_columns
from gpuclust.impute._gaussian.model import (
    Estimate,
    IncompleteRows,
    Normal,
    estimate_normal,
    fit_scaling,
    scale_values,
)
from gpuclust.impute._row_random import derive_keys, draw_normal, draw_uniform, hash_rows

_DATA_COPIES, _COVARIANCE_COPIES = 3, 6
MAX_CATEGORIES = 100


class _NormalImputer(_Imputer):
    """The variables are the numeric columns, and a 0/1 dummy for each category but the first.

    Variable `v` comes from column `_sources[v]`. `_active` indexes the non-constant variables.
    """

    _cost = Cost.ITERATIVE

    max_iter: int
    tol: float
    verbose: bool
    _normal: tuple[np.ndarray, ...]
    #: None imputes conditional means instead of random draws.
    _seed: int | None = None

    def _expand_variables(self, codes: Array) -> Array:
        if not self._categories:
            return codes
        xp = get_namespace(codes)
        variables = codes.take(xp.asarray(self._sources), axis=1)
        for column in self._categories:
            variables[:, self._get_span(column)] = self._encode_dummies(column, codes[:, column])
        return variables

    def _get_span(self, column: int) -> slice:
        return slice(*np.searchsorted(self._sources, [column, column + 1]).tolist())

    def _encode_dummies(self, column: int, codes: Array) -> Array:
        xp, span = get_namespace(codes), self._get_span(column)
        dummies = codes[:, None] == xp.arange(1, span.stop - span.start + 1)
        return xp.where((codes > UNSEEN)[:, None], dummies, np.nan)

    def _standardize_rows(self, variables: Array) -> IncompleteRows:
        center, scale = self._center[self._active], self._scale[self._active]
        return IncompleteRows(scale_values(take_columns(variables, self._active), center, scale))

    def _run_em(
        self, table: EncodedTable, X: Any, rows: Array | None = None
    ) -> tuple[IncompleteRows, Estimate]:
        """Run EM on `rows`, by default all, and set `mean_`, `covariance_` and `n_iter_`."""
        max_iter, tol = check_integer("max_iter", self.max_iter, 1), check_real("tol", self.tol)
        sizes = np.ones(table.shape[1], np.intp)
        for column, categories in table.categories.items():
            if len(categories) > MAX_CATEGORIES:
                name = format_column(table.names, column)
                raise ValueError(
                    f"There are {len(categories):,} categories in {name}; "
                    f"the limit is {MAX_CATEGORIES}. Drop the column, or use HotDeckImputer."
                )
            sizes[column] = max(1, len(categories) - 1)
        self._sources = np.repeat(np.arange(len(sizes)), sizes)
        n_rows, n_vars = table.shape[0], len(self._sources)
        n_bytes = 8 * n_vars * (_DATA_COPIES * n_rows + _COVARIANCE_COPIES * n_vars)
        subject = f"A normal model of {n_rows:,} rows and {n_vars:,} variables"
        hint = "Fit a sample, then transform; or use SimpleImputer."
        require_memory(get_device(table.values), n_bytes, subject, hint)
        codes = table.encode_values(self._categories)
        variables = self._expand_variables(codes if rows is None else codes[rows])
        self._center, self._scale = fit_scaling(variables)
        self._active = np.flatnonzero(self._scale) if self._scale.any() else np.arange(1)
        data = self._standardize_rows(variables)
        estimate = estimate_normal(data, max_iter, tol, self.verbose)
        self.n_iter_ = estimate.n_iter
        mean, covariance = self._unstandardize_normal(estimate.normal)
        self.mean_, self.covariance_ = to_output_array(mean, X), to_output_array(covariance, X)
        return data, estimate

    def _unstandardize_normal(self, normal: Normal) -> Normal:
        """Return the distribution of all variables, in their original units."""
        mean, scale = self._center.copy(), self._scale[self._active]
        covariance = np.zeros((len(mean), len(mean)))
        mean[self._active] += normal.mean * scale
        for column, origin in self._origins.items():
            mean[self._get_span(column)] += float(to_exact_number(origin))
        covariance[np.ix_(self._active, self._active)] = normal.covariance * np.outer(scale, scale)
        return Normal(mean, covariance)

    def _get_normal(self) -> Normal:
        """Return `mean_` and `covariance_` in standard units: `_normal`, unless edited."""
        fitted, shape = Normal(*self._normal), ("n_variables",)
        specs = {"mean_": ArraySpec(shape), "covariance_": ArraySpec(shape * 2)}
        check_state(self, specs, {"n_variables": len(self._center)})
        mean, covariance, active = to_host(self.mean_), to_host(self.covariance_), self._active
        if all(map(is_rounded_copy, (mean, covariance), self._unstandardize_normal(fitted))):
            return fitted
        scale = np.where(self._scale > 0, self._scale, 1)[active]
        covariance = covariance[np.ix_(active, active)] / np.outer(scale, scale)
        return Normal((mean - self._center)[active] / scale, covariance)

    def _impute_variables(self, variables: Array, normal: Normal, keys: Array | None) -> Array:
        """Return `variables` imputed with conditional means, or with draws if `keys` is given."""
        device, data = get_device(variables), self._standardize_rows(variables)
        rows, columns = data.entry_rows, data.missing.columns
        noise = None if keys is None else draw_normal(derive_keys(keys[rows], columns))
        standard = data.impute_rows(normal, noise)
        if len(self._active) < len(self._scale):
            standard, active = device.xp.zeros(variables.shape), standard
            standard[:, device.put(self._active)] = active
        center = np.where(self._scale > 0, self._center, to_host(self.mean_))
        return standard * device.put(self._scale) + device.put(center)

    def _impute_categories(
        self, column: int, variables: Array, normal: Normal, keys: Array | None
    ) -> Array:
        xp, dummies = get_namespace(variables), self._impute_variables(variables, normal, None)
        dummies = dummies[:, self._get_span(column)]
        probs = xp.concatenate([1 - dummies.sum(axis=1, keepdims=True), dummies], axis=1)
        if keys is None:
            return probs.argmax(axis=1)
        totals = xp.cumsum(xp.maximum(probs, 0), axis=1)
        thresholds = draw_uniform(derive_keys(keys, -2 - column))[:, None] * totals[:, -1:]
        return (totals < thresholds).sum(axis=1)

    def _impute_values(self, table: EncodedTable, *, whole_sample: bool) -> Array:
        codes = self._impute_codes(table, self._get_normal(), self._seed, whole_sample)
        return self._decode_values(codes)

    def _impute_codes(
        self, table: EncodedTable, normal: Normal, seed: int | None, whole_sample: bool
    ) -> Array:
        """Return the encoded imputed values, which are random draws if `seed` is given."""
        xp, imputed = get_namespace(table.values), get_namespace(table.values).zeros(table.shape)
        rows = xp.flatnonzero(table.missing.any(axis=1))
        if not len(rows):
            return imputed
        codes = table.encode_values(self._categories)[rows]
        check_points(xp.where(codes == codes, codes, 1), get_device(codes))
        keys = None if seed is None else hash_rows(codes, seed, distinguish_duplicates=whole_sample)
        variables = self._expand_variables(codes)
        for column in self._categories:
            subset = xp.flatnonzero(xp.isnan(codes[:, column]))
            if len(subset):
                subkeys = None if keys is None else keys[subset]
                drawn = self._impute_categories(column, variables[subset], normal, subkeys)
                codes[subset, column] = drawn
                # Later draws are conditioned on the categories drawn so far.
                if keys is not None:
                    variables[subset, self._get_span(column)] = self._encode_dummies(column, drawn)
        numbers = self._impute_variables(variables, normal, keys)
        if self._categories:
            columns = np.arange(table.shape[1])
            numbers = numbers[:, xp.asarray(np.searchsorted(self._sources, columns))]
            numbers = xp.where(xp.asarray(np.isin(columns, list(self._categories))), codes, numbers)
        imputed[rows] = numbers
        return imputed
