"""KNNImputer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays import Array, Cost, Device, get_device, get_namespace, to_host
from gpuclust._arrays.extremes import compute_column_extremes
from gpuclust._base import check_choice, check_flag, check_integer, check_points
from gpuclust._distances.core.metric_spec import MetricSpec
from gpuclust._distances.metric_resolution import resolve_metric
from gpuclust.impute._base_imputer import _Imputer
from gpuclust.impute._donor.donor_search import build_donor_pools
from gpuclust.impute._encoding.encoded_table import EncodedTable, parse_numbers, require_numeric
from gpuclust.impute._encoding.statistics import compute_means, reduce_columns


def _vote_on_codes(codes: Array, weights: Array) -> Array:
    """Return each row's code with the largest total weight. Ties go to the first."""
    xp = get_namespace(codes)
    votes = [((codes == codes[:, i, None]) * weights).sum(axis=1) for i in range(codes.shape[1])]
    return codes[xp.arange(len(codes)), xp.stack(votes, axis=1).argmax(axis=1)]


class KNNImputer(_Imputer):
    """Impute each missing value from the nearest rows in which its column is observed.

    Distances are exact, and ties go to the lower row index. Memory is linear in n_samples.
    A value without any comparable donor gets its column's mean or most frequent category.

    Parameters
    ----------
    missing_values : number, str, None or NA, default=np.nan
        The missing-value marker. NaN, None and NA each match all three.
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable maps host distances, one row per missing value, to weights of the same shape.
    metric : {"nan_euclidean", "gower"} or callable, default="nan_euclidean"
        "gower" scales each column by its range and accepts categories, which are imputed by vote.
        If a donor has under half of a row's observed columns, those that it lacks are mismatches.
        A function is called on the host as `metric(x, y, missing_values=np.nan)`.
    copy : bool, default=True
        Ignored: input is never modified.
    add_indicator, keep_empty_features : bool, default=False
        As in `SimpleImputer`.
    n_jobs : int, optional
        The number of threads; by default all that the process may use.
    verbose : bool, default=False
        Whether to show progress.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    indicator_ : MissingIndicator or None

    Examples
    --------
    >>> from gpuclust.impute import KNNImputer
    >>> rows = [[0, 10], [1, 20], [9, 90], [0.5, None]]
    >>> KNNImputer(n_neighbors=2).fit_transform(rows)[-1].tolist()
    [0.5, 15.0]
    """

    _cost = Cost.PAIRWISE

    _warns_of_empty_columns = False
    #: Set by a Gower fit. Models pickled by 0.1.0 lack it, and keep their donors.
    _penalizes_low_overlap = False

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: str | Callable[[np.ndarray], Any] | None = "uniform",
        metric: str | Callable[..., float] = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def _read_input(self, X: Any, device: Device, *, reset: bool) -> EncodedTable:
        check_integer("n_neighbors", self.n_neighbors, 1)
        check_flag("copy", self.copy)
        if not (callable(self.weights) or self.weights is None):
            check_choice("weights", self.weights, ("uniform", "distance"))
        if reset:
            if not callable(self.metric):
                check_choice("metric", self.metric, ("nan_euclidean", "gower"))
            self._metric = self.metric
        table = super()._read_input(X, device, reset=reset)
        if self._metric != "gower":
            table = parse_numbers(table)
            require_numeric(table, table.categories, "this metric", "Use metric='gower'.")
        if table.values.dtype == np.float64:  # Only then can squares overflow or underflow.
            extremes = device.xp.stack(compute_column_extremes(table.values))
            check_points(device.xp.where(device.xp.isinf(extremes), 0, extremes), device)
        return table

    def _fit_model(self, table: EncodedTable, X: Any) -> None:
        xp, categorical = get_namespace(table.values), list(table.categories)
        self._fit_X = values = table.values.astype(np.float64)
        self._ranges = None
        self.__dict__.pop("_penalizes_low_overlap", None)
        if self._metric == "gower":
            self._penalizes_low_overlap = True
            highest = to_host(xp.where(table.missing, -np.inf, values).max(axis=0))
            ranges = highest - to_host(xp.where(table.missing, np.inf, values).min(axis=0))
            # Gower's distance caps a difference at 1, so category codes need no scaling.
            ranges[[column for column in categorical if column not in table.ordered]] = 1
            self._ranges = np.where(ranges > 0, ranges, 1)

    def _get_metric_spec(self) -> MetricSpec:
        if callable(self._metric):
            return resolve_metric(self._metric, {"missing_values": np.nan})
        n_features = self.n_features_in_
        gower = {"types": ["numeric"] * n_features, "weights": [1] * n_features}
        return resolve_metric(self._metric, gower if self._metric == "gower" else None)

    def _get_fallback(self, device: Device) -> Array:
        """Return each column's mean or most frequent category, for values without a donor."""
        if "fallback" not in self._derived:
            values = device.put(self._fit_X)
            fallback = compute_means(values)
            if self._categories:
                categorical = device.put(list(self._categories))
                fallback[categorical] = reduce_columns(values[:, categorical], "most_frequent")
            self._derived["fallback"] = device.xp.nan_to_num(fallback)
        return self._derived["fallback"]

    def _scale_values(self, values: Array) -> Array:
        if self._ranges is None:
            return values
        device = get_device(values)
        return (values - self._get_fallback(device)) / device.put(self._ranges)

    def _compute_weights(self, distances: Array) -> Array:
        xp, has_donor = get_namespace(distances), distances < np.inf
        if callable(self.weights):
            returned = self.weights(to_host(xp.where(has_donor, distances, np.nan)))
            weights = np.ones(distances.shape) if returned is None else np.asarray(returned, float)
            if weights.shape != distances.shape:
                raise ValueError(f"weights returned shape {weights.shape} for {distances.shape}.")
            return xp.where(has_donor, xp.asarray(np.nan_to_num(weights)), 0)
        if self.weights != "distance":
            return has_donor.astype(np.float64)
        # Donors at distance 0 share all the weight.
        inverses = 1 / xp.where(distances > 0, distances, 1)
        return xp.where(distances[:, :1] == 0, distances == 0, inverses)

    def _impute_values(self, table: EncodedTable, *, whole_sample: bool) -> Array:
        device = get_device(table.values)
        xp, fallback, stored = device.xp, self._get_fallback(device), device.put(self._fit_X)
        if "pools" not in self._derived:
            donors, spec = self._scale_values(stored), self._get_metric_spec()
            self._derived["pools"] = build_donor_pools(donors, spec, self._penalizes_low_overlap)
        imputed = xp.empty(table.shape)
        imputed[...] = fallback
        is_label = device.put(np.isin(np.arange(table.shape[1]), list(self._categories)))
        points = self._scale_values(table.encode_values(self._categories))
        for pool in self._derived["pools"]:
            batches = pool.find_nearest(points, self.n_neighbors, self.verbose)
            for rows, columns, distances, donors in batches:
                weights = self._compute_weights(distances)
                donated = xp.where(distances < np.inf, stored[donors, columns[:, None]], 0)
                totals = weights.sum(axis=1)
                values = (donated * weights).sum(axis=1) / xp.where(totals != 0, totals, 1)
                if self._categories:
                    values = xp.where(is_label[columns], _vote_on_codes(donated, weights), values)
                imputed[rows, columns] = xp.where(totals != 0, values, fallback[columns])
        return self._decode_values(imputed)
