"""Parses mixed-type input (a data frame, an array or a list of rows) into typed host columns."""

import copy
import dataclasses
import datetime as dt
import decimal
import functools
import itertools
import numbers
from fractions import Fraction
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from gpuclust._arrays import is_sparse, to_host
from gpuclust._base.containers import fill_masked, unwrap_input
from gpuclust._base.frames import ColumnNames, is_data_frame, is_missing, split_frame
from gpuclust._base.memory import working_dtype

#: float64 represents every integer of smaller magnitude.
MAX_EXACT_INTEGER = 2**53
MISSING_CODE = -1
_TEMPORAL_TYPES = dt.date, dt.timedelta, np.datetime64, np.timedelta64
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def to_object_array(items: list[Any]) -> np.ndarray:
    """Return a 1D object array, even of items that are sequences."""
    return np.fromiter(items, object, len(items))


def is_temporal(value: Any) -> bool:
    """Return whether a value is a date, a timestamp or a duration."""
    return isinstance(value, _TEMPORAL_TYPES)


def is_number(value: Any) -> bool:
    """Return whether a value is a real number. Booleans and durations are not."""
    is_real = isinstance(value, numbers.Real | decimal.Decimal)
    return is_real and not isinstance(value, bool | np.timedelta64)


def may_be_rounded(values: np.ndarray) -> bool:
    """Return whether numbers are large enough that conversion to float64 may merge integers."""
    return bool(((values >= MAX_EXACT_INTEGER) | (values <= -MAX_EXACT_INTEGER)).any())


def has_large_integers(values: Any) -> bool:
    """Return whether an array on either device has integers that float64 may round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return False
    return max(-int(values.min()), int(values.max())) >= MAX_EXACT_INTEGER


def _to_ticks(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return NumPy dates or durations as integer ticks, and the number of ticks per second."""
    unit = np.datetime_data(values.dtype)[0]
    unit = unit if unit in ("ms", "us", "ns") else "ns" if unit in ("ps", "fs", "as") else "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]").view(np.int64)
    return ticks, {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]


def to_exact_number(value: Any) -> int | float | Fraction:
    """Convert a number, a date (seconds since 1970 UTC) or a duration (seconds), unrounded."""
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, Fraction):
        return value
    if not is_temporal(value):
        return int(value) if MAX_EXACT_INTEGER <= abs(float(value)) < np.inf else float(value)
    if hasattr(value, "to_numpy"):  # pandas' scalars have nanoseconds.
        value = value.to_numpy()
    if isinstance(value, np.generic):
        ticks, ticks_per_second = _to_ticks(np.array([value]))
        return Fraction(int(ticks[0]), ticks_per_second)
    if isinstance(value, dt.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    return Fraction(value // dt.timedelta(microseconds=1), 10**6)


def to_comparable_number(value: Any) -> int | float | Fraction:
    """Return `to_exact_number(value)`, as a float if that keeps it distinct from its neighbors."""
    number = to_exact_number(value)
    return float(number) if isinstance(number, Fraction) and not number * 10**6 % 1 else number


def subtract_origin(value: Any, origin: Any) -> float:
    """Return `value - origin`, rounded once. Numeric strings are parsed."""
    number = to_exact_number(value) if is_number(value) or is_temporal(value) else float(value)
    if isinstance(number, float):
        return number - float(to_exact_number(origin))
    return float(number - Fraction(to_exact_number(origin)))


def add_offset(origin: Any, offset: float) -> Any:
    """Invert `Column.to_floats(origin)`: return a value of the type of `origin`."""
    if not is_temporal(origin):
        return origin + round(offset)
    if isinstance(origin, np.generic) or hasattr(origin, "unit"):
        unit: Any = getattr(origin, "unit", None) or np.datetime_data(origin.dtype)[0]
        step = np.timedelta64(1, "D" if unit in "YM" else unit)
        return origin + step * round(offset / to_exact_number(step))
    if isinstance(origin, dt.date) and not isinstance(origin, dt.datetime):
        return origin + dt.timedelta(days=round(offset / 86_400))
    if getattr(origin, "tzinfo", None) is None:
        return origin + dt.timedelta(seconds=offset)
    # Python adds durations in local time, which is not uniform across daylight saving changes.
    return (origin.astimezone(dt.UTC) + dt.timedelta(seconds=offset)).astimezone(origin.tzinfo)


def sort_categories(categories: list[Any]) -> list[Any]:
    """Sort values, by type and text if they are not mutually comparable."""
    try:
        return sorted(categories)
    except TypeError:
        return sorted(categories, key=lambda value: (type(value).__name__, str(value)))


def find_distinct(items: list[Any], description: str) -> list[Any]:
    """Return the distinct items in order of first appearance, missing ones included."""
    try:
        return list(dict.fromkeys(items))
    except TypeError as error:
        raise TypeError(
            f"In {description}, each argument must be a string, a number or another hashable "
            f"value: {error}"
        ) from None


def _factorize_objects(items: list[Any], description: str) -> tuple[np.ndarray, list[Any]]:
    distinct = find_distinct(items, description)
    code_by_item = dict(zip(distinct, itertools.count()))
    return np.fromiter(map(code_by_item.__getitem__, items), np.intp, len(items)), distinct


def _drop_categories(
    codes: np.ndarray, categories: list[Any], is_dropped: list[bool]
) -> tuple[np.ndarray, list[Any]]:
    if not any(is_dropped):
        return codes, categories
    is_retained = ~np.array([*is_dropped, True])
    new_codes = np.where(is_retained, np.cumsum(is_retained) - 1, MISSING_CODE)
    return new_codes[codes], list(itertools.compress(categories, is_retained))


class Column:
    """One column, read on demand from a narwhals series or a 1D array, which may be masked.

    Numbers, dates and durations are numeric, whether the dtype says so or only the values do.
    Strings, booleans and categoricals are nominal, or ordinal if the dtype declares an order.
    """

    def __init__(self, source: Any, name: Any, argument_name: str) -> None:
        self.name, self.description = name, f"column {name!r} of {argument_name}"
        self._series = source if isinstance(source, nw.Series) else None
        self._native = source if self._series is None else source.to_native()
        dtype = getattr(self._native, "dtype", None)
        if hasattr(dtype, "fill_value"):  # pandas' sparse dtype
            self._series, self._native = None, np.asarray(self._native)
            dtype = self._native.dtype
        #: The NumPy dtype of an array or of a pandas series; None for extension and Arrow types.
        self.numpy_dtype = dtype if isinstance(dtype, np.dtype) else None
        self._dtype = source.dtype if self.numpy_dtype is None else None
        self._marker: Any = None
        if self.numpy_dtype is not None and self.numpy_dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {self.description} is {dtype}.")

    def mask_marker(self, marker: Any) -> "Column":
        """Return a column in which the entries equal to `marker` are missing too."""
        column = copy.copy(self)
        for name in ("factorized", "missing_mask", "kind", "has_large_integers"):
            vars(column).pop(name, None)
        column._marker = marker
        return column

    @functools.cached_property
    def _null_mask(self) -> np.ndarray:
        """The entries that the container itself marks as missing."""
        if self._series is None:
            return np.ma.getmaskarray(self._native)
        if self._series.implementation.is_pandas():
            return np.asarray(self._native.array.isna())
        return np.asarray(self._series.is_null().to_numpy(), bool)

    @functools.cached_property
    def _numbers(self) -> np.ndarray | None:
        """The values if the dtype is numeric or temporal. Missing entries are undefined."""
        if self.numpy_dtype is not None:
            return np.asarray(self._native) if self.numpy_dtype.kind in "iufMm" else None
        series, dtype = self._series, self._dtype
        assert series is not None
        assert dtype is not None
        if dtype.is_integer():
            # Nulls would make the conversion go through float64.
            series = series.fill_null(0) if self._null_mask.any() else series
            return None if dtype == nw.Int128 else np.asarray(series.to_numpy())
        if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if dtype.is_float() or isinstance(dtype, nw.Datetime | nw.Date | nw.Duration):
            values = np.asarray(series.to_numpy())
            return values if values.dtype.kind in "fMm" else None
        return None

    @functools.cached_property
    def missing_mask(self) -> np.ndarray:
        """True for None, NaN, NaT, NA, null, masked entries and the marker."""
        values, marker = self._numbers, self._marker
        has_text_dtype = self._dtype == nw.String and marker is None
        if values is None and not has_text_dtype:
            return self.factorized[0] == MISSING_CODE  # type: ignore[no-any-return]
        mask = self._null_mask
        if values is not None:
            mask = mask | (values != values)
            if is_number(marker) and values.dtype.kind in "iuf":
                # As a Python number, the marker is rounded to the column's dtype.
                mask |= values == (marker.item() if isinstance(marker, np.generic) else marker)
            elif is_temporal(marker) and values.dtype.kind == np.asarray(marker).dtype.kind:
                mask |= values == marker
        return mask

    @functools.cached_property
    def factorized(self) -> tuple[np.ndarray, list[Any]]:
        """A code for each row, -1 if missing, and the distinct values by first appearance."""
        if hasattr(self._native, "factorize") and self.numpy_dtype != np.dtype(object):
            codes, distinct = self._native.factorize()
            codes, distinct = np.asarray(codes), distinct.tolist()
        else:
            codes, distinct = _factorize_objects(self.to_list(), self.description)
        marker = self._marker
        is_dropped = list(map(is_missing, distinct))
        if marker is not None:
            pairs = zip(is_dropped, distinct, strict=True)
            is_dropped = [missing or value == marker for missing, value in pairs]
        return _drop_categories(codes, distinct, is_dropped)

    @functools.cached_property
    def kind(self) -> str:
        """The statistical type: "numeric", "nominal" or "ordinal"."""
        if self._numbers is not None:
            return "numeric"
        if isinstance(self._dtype, nw.Categorical | nw.Enum):
            return "ordinal" if nw.is_ordered_categorical(self._series) else "nominal"  # type: ignore[arg-type]
        if self._dtype in (nw.String, nw.Boolean) and self._marker is None:
            return "numeric" if self.missing_mask.all() else "nominal"
        distinct = self.factorized[1]
        examples = dict(zip(map(type, distinct), distinct, strict=True)).values()
        is_numeric = all(map(is_number, examples)) or all(map(is_temporal, examples))
        return "numeric" if is_numeric else "nominal"

    @property
    def is_temporal(self) -> bool:
        """Whether this is a numeric column of dates, timestamps or durations."""
        if self._numbers is not None:
            return self._numbers.dtype.kind in "Mm"
        return self.kind == "numeric" and any(map(is_temporal, self.factorized[1][:1]))

    @functools.cached_property
    def has_large_integers(self) -> bool:
        """Whether this is a numeric column with integers that float64 may round."""
        if self._numbers is not None:
            is_integer = self._numbers.dtype.kind in "iu"
            may_be_large = is_integer and has_large_integers(self._numbers)
            return may_be_large and has_large_integers(self._numbers[~self.missing_mask])
        if self.kind != "numeric" or self.is_temporal:
            return False
        distinct = self.factorized[1]
        is_large = abs(np.array(distinct, np.float64)) >= MAX_EXACT_INTEGER
        large_values = itertools.compress(distinct, is_large.tolist())
        return any(type(to_exact_number(value)) is int for value in large_values)

    @property
    def is_plain_number(self) -> bool:
        """Whether the dtype itself is numeric, and float64 represents the values exactly."""
        if self._numbers is None:
            is_decimal = self._dtype == nw.Decimal and not self.has_large_integers
            return is_decimal or self.numpy_dtype == np.dtype(bool)
        return not (self.is_temporal or self.has_large_integers)

    def get_ordered_categories(self) -> list[Any] | None:
        """Return the categories that an ordinal dtype declares, in their order."""
        if self.kind != "ordinal":
            return None
        assert self._series is not None
        if isinstance(self._dtype, nw.Enum):
            declared = list(self._dtype.categories)
        else:
            declared = self._series.cat.get_categories().to_list()
        return [value for value in declared if self._marker is None or value != self._marker]

    def _needs_numpy_scalars(self) -> bool:
        """Return whether there are nanoseconds, which polars' Python objects would truncate."""
        values = self._numbers
        if values is None or self.numpy_dtype is not None:
            return False
        if values.dtype not in ("M8[ns]", "m8[ns]"):
            return False
        return bool((values[values == values].view(np.int64) % 1000).any())

    def to_list(self, rows: np.ndarray | None = None) -> list[Any]:
        """Return the entries, or those in `rows`, as the Python objects of their library."""
        values = self._native
        if self._series is not None:
            if not self._needs_numpy_scalars():
                return (self._series if rows is None else self._series[rows]).to_list()
            values = self._numbers
        values = values if rows is None else values[rows]
        # `tolist` would turn nanosecond timestamps into integers.
        return list(fill_masked(values)) if values.dtype.kind in "Mm" else values.tolist()

    def to_array(self) -> np.ndarray:
        """Return the entries in their own dtype. Integers with missing entries become objects."""
        is_extension = self.numpy_dtype is None
        values = np.asarray(self._native)
        if is_extension and values.dtype.kind == "f" and not self._dtype.is_float():  # type: ignore[union-attr]
            codes, distinct = self.factorized
            return to_object_array([*distinct, None])[codes]
        return values

    def get_quantiles(self, *quantiles: float) -> list[Any]:
        """Return the unrounded entries at these quantiles, or `[]` if all are missing."""
        if self._numbers is None:
            ordered = sorted(self.factorized[1], key=to_exact_number)
            return [ordered[int(q * (len(ordered) - 1))] for q in quantiles] if ordered else []
        if not len(rows := np.flatnonzero(~self.missing_mask)):
            return []
        ranks = [int(q * (len(rows) - 1)) for q in quantiles]
        return self.to_list(rows[np.argpartition(self._numbers[rows], ranks)[ranks]])

    def to_floats(self, origin: Any = 0) -> np.ndarray:
        """Return float64 differences from `origin`, with NaN for missing entries.

        Dates and durations are in seconds. Large integers and nanoseconds are subtracted before
        they are rounded, so values near `origin` stay distinct.
        """
        values = self._numbers
        origin = to_exact_number(origin)
        if values is None:
            codes, distinct = self.factorized
            if self.kind == "numeric" and not (self.is_temporal or self.has_large_integers):
                return np.array([*distinct, np.nan], np.float64)[codes] - float(origin)
            offsets = [subtract_origin(value, origin) for value in distinct]
            return np.array([*offsets, np.nan])[codes]
        if values.dtype.kind in "Mm":
            ticks, ticks_per_second = _to_ticks(values)
            floats = _subtract_exactly(ticks, Fraction(origin) * ticks_per_second)
            floats /= ticks_per_second
        elif values.dtype.kind in "iu" and origin:
            floats = _subtract_exactly(values, Fraction(origin))
        else:
            floats = values.astype(np.float64) - float(origin)
        floats[self.missing_mask] = np.nan
        return floats


def _subtract_exactly(integers: np.ndarray, origin: Fraction) -> np.ndarray:
    """Return float64 `integers - origin`, in 32-bit words so that no step overflows or rounds."""
    integers = integers if integers.dtype.itemsize == 8 else integers.astype(np.int64)
    origin_high, origin_low = divmod(origin, 2**32)
    high = (integers >> 32).astype(np.float64) - float(origin_high)
    return high * 2.0**32 + ((integers & (2**32 - 1)) - float(origin_low))  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True)
class ParsedColumns:
    """`source` is a flat data frame or a 2D array, and `dtype` that of distances between rows."""

    source: Any
    fields: list[Column]
    names: ColumnNames
    shape: tuple[int, int]
    dtype: np.dtype[Any]


def convert_rows(rows: Any, name: str) -> np.ndarray:
    """Convert an array-like, to objects where a common dtype would change its values."""
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must have equal lengths: {error}") from None
    if not isinstance(rows, list | tuple):
        return array
    # NumPy converts numbers mixed with strings to strings, and integers with floats to floats.
    may_round = array.dtype == np.float64 and may_be_rounded(array)
    return np.array(rows, object) if may_round or array.dtype.kind in "US" else array


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Raise scikit-learn's error for input that is not 2D or is empty."""
    if len(shape) != 2 or 0 in shape:
        check_array(np.broadcast_to(0.0, shape), input_name=name)


def parse_columns(X: Any, name: str) -> ParsedColumns:
    """Split a data frame, an array of either device, a sparse matrix or rows into columns."""
    X = to_host(unwrap_input(X, name))
    if is_data_frame(X):
        check_shape(X.shape, name)
        columns = [Column(series, label, name) for label, series in split_frame(X)]
        names = [column.name for column in columns]
        return ParsedColumns(X, columns, names, X.shape, np.dtype(np.float64))
    dtype: np.dtype[Any] = np.dtype(working_dtype(getattr(X, "dtype", None)))
    if not isinstance(X, np.ma.MaskedArray):
        X = X.toarray() if is_sparse(X) else convert_rows(X, name)
    check_shape(X.shape, name)
    columns = [Column(values, index, name) for index, values in enumerate(X.T)]
    return ParsedColumns(X, columns, None, X.shape, dtype)
