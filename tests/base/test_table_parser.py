"""The metrics, the imputers and the categorical clusterers agree on the types of columns."""

import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from gpuclust import NearestNeighbors, impute
from gpuclust.cluster import ROCK, KModes
from gpuclust.metrics import pairwise_distances
from tests.support.paths import STORED_MODELS

DAYS = [dt.date(2000, 1, 1), dt.date(2020, 1, 2), dt.date(2020, 1, 1), dt.date(2020, 1, 9)]
TIMESTAMPS = pd.to_datetime(pd.Series(DAYS))
DATE_COLUMNS = {
    "date objects": pd.Series(DAYS),
    "seconds": TIMESTAMPS.astype("M8[s]"),
    "nanoseconds": TIMESTAMPS.astype("M8[ns]"),
    "time zone": TIMESTAMPS.dt.tz_localize("Europe/Oslo"),
    "durations": TIMESTAMPS - TIMESTAMPS[0],
}
OFFSETS = [0, 101, 100, 40]
IDENTIFIERS = [2**60 + offset for offset in OFFSETS]


def to_polars(columns):
    return pytest.importorskip("polars").DataFrame(columns)


def to_arrow(columns):
    return pytest.importorskip("pyarrow").table(columns)


def to_rows(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


def to_nullable(columns):
    return pd.DataFrame({name: pd.array(values) for name, values in columns.items()})


def to_objects(columns):
    return np.array(to_rows(columns), object)


each_container = pytest.mark.parametrize(
    "make_input", [to_nullable, to_polars, to_arrow, to_rows, to_objects]
)


@pytest.mark.parametrize("kind", DATE_COLUMNS)
def test_gower_donor_is_nearest_in_time(device, kind):
    frame = pd.DataFrame({"day": DATE_COLUMNS[kind], "x": [1, 2, np.nan, 4]})
    model = impute.KNNImputer(n_neighbors=1, metric="gower").set_output(transform="pandas")
    assert_frame_equal(model.fit_transform(frame), frame.fillna({"x": 2}))


@each_container
@pytest.mark.parametrize("keys", [DAYS, IDENTIFIERS], ids=["dates", "identifiers"])
@pytest.mark.parametrize("metric", ["gower", "nan_euclidean"])
def test_donors_and_output_are_exact(make_input, keys, metric):
    X = make_input({"key": [*keys, None], "x": [1, 2, None, 4, 4]})
    actual = impute.KNNImputer(n_neighbors=1, metric=metric).fit_transform(X)
    assert actual.tolist() == to_rows({"key": [*keys, keys[3]], "x": [1, 2, 2, 4, 4]})


@pytest.mark.parametrize("kind", DATE_COLUMNS)
@pytest.mark.parametrize(
    "model",
    [impute.SimpleImputer(strategy="median"), impute.EMImputer(), impute.KNNImputer(n_neighbors=2)],
    ids=repr,
)
def test_missing_dates_are_interpolated(model, kind):
    first = DATE_COLUMNS[kind][1]
    days = pd.Series(
        [first + dt.timedelta(2 * n) for n in range(9)], dtype=DATE_COLUMNS[kind].dtype
    )
    expected = pd.DataFrame({"day": days, "x": [0.0, 1, 2, 3, 4, 5, 6, 7, 8]})
    frame = expected.assign(day=days.where(days.index != 4))
    model.set_output(transform="pandas").fit(frame)
    actual = pickle.loads(pickle.dumps(model)).transform(frame)
    assert abs(actual["day"][4] - days[4]) < dt.timedelta(minutes=1)
    assert_frame_equal(actual.drop(index=4), expected.drop(index=4))


def test_date_arrays_and_polars_dates_keep_their_dtype():
    days = np.array([["2020-01-01"], ["NaT"], ["2020-01-05"]], "M8[D]")
    expected = np.array([["2020-01-01"], ["2020-01-03"], ["2020-01-05"]], "M8[D]")
    assert_array_equal(impute.SimpleImputer().fit_transform(days), expected, strict=True)
    for unit in "D", "ms", "ns":
        frame = to_polars({"day": days[:, 0].astype(f"M8[{unit}]")})
        actual = impute.SimpleImputer().set_output(transform="polars").fit_transform(frame)
        assert actual.equals(to_polars({"day": expected[:, 0]}).cast(frame.schema))


@each_container
def test_identifiers_stay_distinct(make_input):
    X = make_input({"id": IDENTIFIERS, "x": [0.5] * 4})
    differences = abs(np.subtract.outer(OFFSETS, OFFSETS))
    assert_allclose(pairwise_distances(X, metric="gower"), differences / 101 / 2)
    for options in {"metric": "hamming"}, {"metric": "gower", "types": {0: "nominal"}}:
        assert_array_equal(pairwise_distances(X, **options), (differences > 0) / 2)
    assert_allclose(pairwise_distances(X, metric="ordinal")[0], [0, 1, 2 / 3, 1 / 3])
    assert KModes(1).fit(X).categories_[0].tolist() == sorted(IDENTIFIERS)
    assert impute.DropMissingColumns().fit_transform(X)[:, 0].tolist() == IDENTIFIERS


@each_container
def test_identifiers_beside_missing_values(make_input):
    first, second = IDENTIFIERS[1:3]
    X = make_input({"id": [first] * 3 + [second] * 4 + [None], "x": [*"aaabbbbb"]})
    for model in (
        impute.HotDeckImputer(groups=1),
        impute.SimpleImputer(strategy="most_frequent", categorical_strategy="constant"),
        impute.SimpleImputer(strategy="median", categorical_strategy="constant"),
    ):
        assert model.fit_transform(X)[:, 0].tolist() == [first] * 3 + [second] * 5
    X = make_input({"id": [first] * 3 + [second] * 3 + [None]})
    labels = ROCK(2, theta=0.5, input_type="categories").fit_predict(X)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1, -1]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_identifiers_in_integer_arrays(device, dtype):
    ids = np.iinfo(dtype).max - np.array([[1], [2], [2], [0]], dtype)
    assert_array_equal(pairwise_distances(ids, metric="hamming"), ids != ids.T)
    assert_array_equal(pairwise_distances(ids, [[7]], metric="hamming"), np.ones((4, 1)))
    model = impute.SimpleImputer(strategy="most_frequent", missing_values=ids[3, 0])
    assert_array_equal(model.fit_transform(ids), ids[[0, 1, 2, 1]], strict=True)
    search = NearestNeighbors(n_neighbors=1, metric="gower").fit(ids)
    assert pickle.loads(pickle.dumps(search)).kneighbors(ids)[1].ravel().tolist() == [0, 1, 1, 3]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, to_polars])
@pytest.mark.parametrize("kind", ["nanoseconds", "decimals"])
def test_other_values_beyond_float64_stay_distinct(make_frame, kind):
    values = np.array(IDENTIFIERS, "M8[ns]")
    frame = make_frame(
        {"a": values if kind != "decimals" else [*map(decimal.Decimal, IDENTIFIERS)]}
    )
    assert_allclose(pairwise_distances(frame, metric="gower")[0], np.array(OFFSETS) / 101)
    assert_array_equal(pairwise_distances(frame, metric="hamming"), 1 - np.eye(4))


def test_models_of_version_0_1_on_mixed_tables_predict_the_same():
    """Its imputers stored dates as categories, and its metrics stored them as seconds."""
    path = STORED_MODELS / "format1_tables.pickle"
    rows, cases = pickle.loads(path.read_bytes())
    for model, expected in cases:
        for actual_row, expected_row in zip(model.transform(rows), expected, strict=True):
            assert actual_row.tolist() == [
                pytest.approx(x, rel=1e-12) if isinstance(x, float) else x for x in expected_row
            ], model
