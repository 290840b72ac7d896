"""Adapters for metrics on categorical, ordinal and mixed-type columns."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from gpuclust._arrays import Array, Csr, Device, get_device, is_on_gpu, is_sparse, to_csr_matrix
from gpuclust._base import check_choice
from gpuclust._base.columns import (
    Column,
    ParsedColumns,
    has_large_integers,
    parse_columns,
    subtract_origin,
    to_comparable_number,
)
from gpuclust._base.containers import unwrap_array
from gpuclust._distances.core.metric_adapter import MetricAdapter
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.core.metric_spec import resolve_builtin_metric
from gpuclust_kernels.distances import derived_metrics, full_row_metrics

_KINDS = ("numeric", "nominal", "ordinal", "asymmetric")
_UNSEEN = -1.0


def _get_labels(column: Column) -> list[Any]:
    """Return the unique values. Numbers and dates are converted to numbers without rounding."""
    distinct = column.factorized[1]
    return list(map(to_comparable_number, distinct)) if column.kind == "numeric" else distinct


def _get_unique_labels(columns: Sequence[Column]) -> list[Any]:
    return list(dict.fromkeys(label for column in columns for label in _get_labels(column)))


def _encode_categories(column: Column, categories: Sequence[Any]) -> np.ndarray:
    code_by_category = {category: float(code) for code, category in enumerate(categories)}
    codes, distinct = column.factorized
    category_codes = [
        code_by_category.get(label, code_by_category.get(value, _UNSEEN))
        for label, value in zip(_get_labels(column), distinct, strict=True)
    ]
    return np.array([*category_codes, np.nan])[codes]


def _get_ordered_categories(columns: Sequence[Column], name: Any) -> list[Any]:
    if (declared := columns[0].get_ordered_categories()) is not None:
        return declared
    categories = _get_unique_labels(columns)
    if any(isinstance(category, str) for category in categories):
        raise ValueError(
            f"Column {name!r} has no order. Make it an ordered categorical, or give its levels."
        )
    return sorted(categories)


def _compute_ranks(column: Column, categories: Sequence[Any]) -> np.ndarray:
    ranks = _encode_categories(column, categories)
    if (unseen := ranks == _UNSEEN).any():
        numeric = not any(isinstance(category, str) for category in categories)
        if column.kind != "numeric" or not numeric or list(categories) != sorted(categories):
            (value,) = column.to_list(np.flatnonzero(unseen)[:1])
            raise ValueError(
                f"Column {column.name!r} holds {value!r}, which is not among its levels."
            )
        offsets = [subtract_origin(category, categories[0]) for category in categories]
        values = column.to_floats(categories[0])[unseen]
        ranks[unseen] = np.interp(values, offsets, np.arange(len(categories)))
    return ranks


def _read_floats(column: Column, origin: Any = 0) -> np.ndarray:
    try:
        return column.to_floats(origin)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {column.name!r} should be numeric: {error}") from None


def _get_float_extremes(values: np.ndarray) -> list[Any]:
    observed = values[~np.isnan(values)]
    return [float(observed.min()), float(observed.max())] if len(observed) else []


def _get_extremes(column: Column) -> list[Any]:
    """Return the exact minimum and maximum, or an empty list if all values are missing."""
    if column.is_temporal or column.has_large_integers:
        return list(map(to_comparable_number, column.get_quantiles(0, 1)))
    return _get_float_extremes(_read_floats(column))


def _parse_finite_columns(X: Any, name: str) -> ParsedColumns:
    parsed = parse_columns(X, name)
    for column in parsed.fields:
        if column.kind == "numeric" and np.isinf(column.to_floats()).any():
            raise ValueError(f"Column {column.name!r} of {name} contains infinity.")
    return parsed


def _get_names(parsed: ParsedColumns) -> list[Any]:
    return [column.name for column in parsed.fields]


class _ColumnAdapter(MetricAdapter):
    def parse_input(self, X: Any, device: Device, name: str) -> Any:
        return _parse_finite_columns(X, name)

    def get_per_column(self, key: str, samples: Sequence[ParsedColumns]) -> list[Any]:
        """Return one value per column, from a list or a mapping keyed by name or position."""
        names, setting = _get_names(samples[0]), self.parameters[key]
        for other in map(_get_names, samples[1:]):
            if list(range(len(names))) not in (names, other) and other != names:
                raise ValueError(f"The tables have different columns: {names}, {other}.")
        values: list[Any] = [None] * len(names)
        if isinstance(setting, Mapping):
            for column, value in setting.items():
                if column not in names and column not in range(len(names)):
                    raise ValueError(f"{key!r} names {column!r}, which is not a column.")
                values[names.index(column) if column in names else column] = value
        elif setting is not None:
            is_list = np.iterable(setting) and not isinstance(setting, str)
            values = list(setting) if is_list else []
            if len(values) != len(names):
                raise ValueError(f"{key!r} must be a mapping, or have one entry for each column.")
        self.parameters[key] = values
        return values

    def check_complete(self, parsed: ParsedColumns) -> None:
        for column in parsed.fields:
            if column.missing_mask.any():
                raise ValueError(
                    f"There are NaN or missing values in {column.description}; "
                    f"metric={self.name!r} does not accept them. Use metric='gower', or an "
                    "imputer from gpuclust.impute."
                )


class Gower(_ColumnAdapter):
    """Numbers and ranks are scaled by their range, and categories are encoded as integers."""

    metric, allows_nan = full_row_metrics.GOWER, True
    defaults: ClassVar = {"types": None, "weights": None, "levels": None, "ranges": None}

    def fit_parameters(self, samples: Sequence[ParsedColumns]) -> None:
        types, weights, categories, ranges = (
            self.get_per_column(k, samples) for k in self.defaults
        )
        self.parameters["weights"] = [1 if weight is None else weight for weight in weights]
        if not self.get_column_values("weights", len(types)).any():
            raise ValueError("The weights of metric='gower' are all zero.")
        for index, name in enumerate(_get_names(samples[0])):
            columns = [sample.fields[index] for sample in samples]
            # A column with only missing values is parsed as numeric.
            inferred = next((part.kind for part in columns if part.kind != "numeric"), "numeric")
            default_kind = inferred if categories[index] is None else "ordinal"
            types[index] = check_choice("types", types[index] or default_kind, _KINDS)
            if types[index] == "ordinal" and categories[index] is None:
                categories[index] = _get_ordered_categories(columns, name)
            if types[index] == "nominal" and categories[index] is None:
                categories[index] = _get_unique_labels(columns)
            if types[index] in ("numeric", "ordinal") and ranges[index] is None:
                extremes = [end for part in columns for end in self._get_range(part, index)]
                ranges[index] = min(extremes, default=0.0), max(extremes, default=0.0)
                if subtract_origin(ranges[index][1], ranges[index][0]) == np.inf:
                    raise ValueError(f"The range of column {name!r} overflows float64. Rescale it.")
            elif ranges[index] is not None:
                ends = np.asarray(ranges[index], np.float64)
                scaled = types[index] in ("numeric", "ordinal")
                if not (scaled and ends.shape == (2,) and 0 <= ends[1] - ends[0] < np.inf):
                    raise ValueError(
                        f"A range must be (low, high), on a numeric or ordinal column: {name!r}."
                    )

    def _get_range(self, column: Column, index: int) -> list[Any]:
        if self.parameters["types"][index] == "numeric":
            return _get_extremes(column)
        return _get_float_extremes(_compute_ranks(column, self.parameters["levels"][index]))

    def _encode_column(self, column: Column, index: int) -> np.ndarray:
        kind, categories = self.parameters["types"][index], self.parameters["levels"][index]
        if kind == "nominal":
            return _encode_categories(column, categories)
        if kind == "asymmetric":
            codes = _encode_categories(column, [0, 1])
            if (codes == _UNSEEN).any():
                raise ValueError(
                    f"Asymmetric column {column.name!r} must hold booleans, or 0 and 1."
                )
            return codes
        low, high = self.parameters["ranges"][index]
        if kind == "ordinal":
            offsets = _compute_ranks(column, categories) - low
        else:
            offsets = _read_floats(column, low)
        return offsets / (subtract_origin(high, low) or 1)

    def convert_rows(self, parsed: ParsedColumns, device: Device) -> Array:
        rows = np.empty(parsed.shape)
        for index, column in enumerate(parsed.fields):
            rows[:, index] = self._encode_column(column, index)
        return device.put(rows)

    def get_step_argument(self, dataset: MetricDataset) -> Array:
        signs = [-1 if kind == "asymmetric" else 1 for kind in self.parameters["types"]]
        weights = self.get_column_values("weights", dataset.n_features)
        return get_device(dataset.points).put(weights * signs)


class Ordinal(_ColumnAdapter):
    """Each column's categories are spaced evenly from 0 to 1."""

    defaults: ClassVar = {"levels": None, "p": 1}

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, parameters)
        self.minkowski = resolve_builtin_metric("minkowski", self.parameters["p"])
        assert self.minkowski.metric is not None
        self.metric = self.minkowski.metric

    def fit_parameters(self, samples: Sequence[ParsedColumns]) -> None:
        categories = self.get_per_column("levels", samples)
        for index, name in enumerate(_get_names(samples[0])):
            if categories[index] is None:
                columns = [sample.fields[index] for sample in samples]
                categories[index] = _get_ordered_categories(columns, name)

    def convert_rows(self, parsed: ParsedColumns, device: Device) -> Array:
        self.check_complete(parsed)
        parts = zip(parsed.fields, self.parameters["levels"], strict=True)
        rows = np.column_stack([_compute_ranks(*part) / max(len(part[1]) - 1, 1) for part in parts])
        return device.put(rows)

    def get_power(self, n_features: int) -> float:
        return self.minkowski.p


class Matching(_ColumnAdapter):
    """The fraction of columns that differ. Numbers are compared directly; labels are encoded."""

    metric, supports_sparse = derived_metrics.HAMMING, True
    defaults: ClassVar = {"levels": None}

    def parse_input(self, X: Any, device: Device, name: str) -> Any:
        numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
        if self.parameters["levels"] is None and (numeric or is_sparse(X) or is_on_gpu(X)):
            # float64 would round large integers, so they are encoded like labels.
            X = unwrap_array(X, name)
            if not has_large_integers(X.tocsr().data if is_sparse(X) else X):
                return MetricAdapter.parse_input(self, X, device, name)
        return _parse_finite_columns(X, name)

    def fit_parameters(self, samples: Sequence[Any]) -> None:
        if not (
            parsed_samples := [sample for sample in samples if isinstance(sample, ParsedColumns)]
        ):
            return
        categories = self.get_per_column("levels", parsed_samples)
        for index in range(len(categories)):
            columns = [parsed.fields[index] for parsed in parsed_samples]
            if categories[index] is None and any(map(_needs_codes, columns)):
                categories[index] = _get_unique_labels(columns)

    def convert_rows(self, parsed: Any, device: Device) -> Array | Csr:
        categories = self.parameters["levels"] or [None] * parsed.shape[1]
        if not isinstance(parsed, ParsedColumns):
            if not any(categories):
                return parsed
            parsed = parse_columns(to_csr_matrix(parsed), "X")
        self.check_complete(parsed)
        parts = zip(parsed.fields, categories, strict=True)
        columns = [
            _encode_categories(part, labels) if labels else _read_floats(part)
            for part, labels in parts
        ]
        return device.put(np.column_stack(columns))

    def get_power(self, n_features: int) -> float:
        return float(n_features)


def _needs_codes(column: Column) -> bool:
    """Return whether a column has values that float64 cannot represent distinctly."""
    if column.kind == "numeric" and not column.is_temporal:
        return column.has_large_integers
    return not all(
        isinstance(label, int | float | np.number | np.bool_) for label in _get_labels(column)
    )
