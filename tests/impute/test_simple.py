"""SimpleImputer, MissingIndicator and dropping, against scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from gpuclust.impute import DropMissingColumns, MissingIndicator, SimpleImputer, drop_missing
from tests.support.missing_data import insert_missing, make_mixed_frame, to_polars

INTEGERS = np.random.default_rng(0).integers(-3, 4, (41, 12))
X = insert_missing(INTEGERS * (np.arange(12) % 3 + 0.5))
STRATEGIES = ["mean", "median", "most_frequent", "constant"]


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_agrees_with_scikit_learn(device, strategy, convert):
    options = {"strategy": strategy, "add_indicator": True}
    actual_model = SimpleImputer(**options).fit(convert(X[:30]))
    expected_model = sklearn.impute.SimpleImputer(**options).fit(X[:30])
    assert_allclose(actual_model.statistics_, expected_model.statistics_.astype(float), atol=1e-14)
    actual = actual_model.transform(convert(X))
    assert scipy.sparse.issparse(actual) == (convert is not np.asarray)
    assert_allclose(
        scipy.sparse.csr_array(actual).toarray(), expected_model.transform(X), atol=1e-14
    )
    assert_array_equal(actual_model.get_feature_names_out(), expected_model.get_feature_names_out())
    assert_array_equal(actual_model.inverse_transform(actual)[:30], X[:30])


def test_function_as_strategy(device):
    for convert in (np.asarray, scipy.sparse.csr_array):
        assert_allclose(SimpleImputer(strategy=np.std).fit(convert(X)).statistics_, np.nanstd(X, 0))


def test_markers_and_integers(device):
    options = {"missing_values": -3, "strategy": "most_frequent"}
    actual = SimpleImputer(**options).fit_transform(INTEGERS)
    assert_array_equal(
        actual, sklearn.impute.SimpleImputer(**options).fit_transform(INTEGERS), strict=True
    )
    narrow = np.array([[1], [-999.9], [3]], "f4")
    assert SimpleImputer(missing_values=np.float64(-999.9)).fit_transform(narrow)[1] == 2
    with pytest.raises(ValueError, match=r"contains NaN.*column 0"):
        SimpleImputer(missing_values=-1).fit([[np.nan], [1]])


@pytest.mark.parametrize("options", [{"strategy": "most_frequent"}, {"groups": "id"}])
def test_identifiers_are_never_rounded(options):
    frame = pd.DataFrame({"id": 2**60 + np.array([1, 2, 2, 2]), "x": [5, 7, 7, -1]})
    model = SimpleImputer(missing_values=-1, **options)
    expected = [[2**60 + 1, 5], *[[2**60 + 2, 7]] * 3]
    for data in (frame, frame.astype({"id": "category"})):
        assert model.fit_transform(data).tolist() == expected
    with pytest.raises(ValueError, match="beyond 2"):
        model.fit(frame.astype({"id": float, "x": object}))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
def test_every_missing_marker_in_text(missing):
    rows = [[missing, "a"], ["b", missing], ["b", "c"]]
    for data in (rows, pd.DataFrame(rows, dtype=object)):
        assert_array_equal(MissingIndicator().fit_transform(data), np.eye(3, 2))
        actual = SimpleImputer(strategy="most_frequent").fit_transform(data)
        assert actual.tolist() == [["b", "a"], ["b", "a"], ["b", "c"]]


def test_mean_of_offset_float32():
    data = insert_missing(np.random.default_rng(0).normal(size=(100_000, 2)) + 1e5, dtype="f4")
    assert_allclose(SimpleImputer().fit(data).statistics_, np.nanmean(data.astype("f8"), 0))


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_empty_columns(device, convert):
    data = convert(np.array([[1, np.nan, np.nan], [3, np.nan, 4]]))
    with pytest.warns(UserWarning, match=r"without any observed values: \[1\]"):
        actual = SimpleImputer().fit_transform(data)
    assert scipy.sparse.csr_array(actual).toarray().tolist() == [[1, 4], [3, 4]]
    assert SimpleImputer(keep_empty_features=True).fit(data).statistics_.tolist() == [2, 0, 4]


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent"])
def test_within_groups(device, strategy):
    frame = pd.DataFrame(X[:, :4], columns=list("pqrs"))
    frame["a"], frame["b"] = np.array(["u", "v", "w"])[np.arange(41) % 3], np.arange(41) % 2
    model = SimpleImputer(strategy=strategy, groups=["a", "b"]).set_output(transform="pandas")
    statistic = (lambda column: column.mode()[0]) if strategy == "most_frequent" else strategy
    expected = frame.fillna(frame.groupby(["a", "b"]).transform(statistic))
    assert_frame_equal(model.fit_transform(frame), expected)
    assert model.groups_ == sorted(frame.groupby(["a", "b"]).groups)
    unseen = frame[:3].assign(p=np.nan, a=["new", None, "u"], b=[0, 0, 7])
    assert_allclose(model.transform(unseen)["p"], frame["p"].agg(statistic))


def test_empty_group_uses_column_statistic():
    rows = [[0, 1], [0, 3], [1, np.nan], [2, 8]]
    assert SimpleImputer(groups=0).fit_transform(rows)[2, 1] == 4
    with pytest.raises(ValueError, match="'groups' names 'kind'"):
        SimpleImputer(groups="kind").fit(rows)


def test_mixed_frames_keep_their_types():
    frame = make_mixed_frame()[0]
    with pytest.raises(ValueError, match=r"(?s)non-numeric.*column 'kind'.*categorical_strategy"):
        SimpleImputer().fit(frame)
    model = SimpleImputer(strategy="median", categorical_strategy="most_frequent")
    fills = frame.mode().iloc[0].to_dict() | frame.median(numeric_only=True).to_dict()
    expected = frame.astype({"count": float}).fillna(fills)
    assert model.fit_transform(frame).tolist() == expected.to_numpy(object).tolist()
    assert_frame_equal(model.set_output(transform="pandas").transform(frame), expected)
    data = to_polars(frame)
    actual = model.set_output(transform="polars").fit_transform(data)
    assert actual.to_dict(as_series=False) == expected.to_dict("list")
    assert actual.drop("count").schema == data.drop("count").schema


def test_constant_becomes_a_category_and_is_invertible():
    frame = make_mixed_frame()[0]
    model = SimpleImputer(strategy="constant", add_indicator=True).set_output(transform="pandas")
    actual = model.fit_transform(frame)
    assert actual["grade"].cat.categories.tolist() == ["low", "high", "missing_value"]
    assert (actual["size"][frame["size"].isna()] == 0).all()
    assert_array_equal(pd.isna(model.inverse_transform(actual)), frame.isna())


def test_numbers_stored_as_objects_are_invertible():
    rows = np.array([[1, None], [2, 5], [2, 5]], object)
    model = SimpleImputer(strategy="most_frequent", add_indicator=True)
    assert_array_equal(model.inverse_transform(model.fit_transform(rows)), rows.astype(float))


@pytest.mark.parametrize("sparse", [True, False, "auto"])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_indicator(device, convert, sparse):
    data = np.column_stack([np.ones(len(X)), X])
    model = MissingIndicator(sparse=sparse)
    actual = model.fit_transform(convert(data))
    is_sparse = convert is not np.asarray if sparse == "auto" else sparse
    assert_array_equal(actual.toarray() if is_sparse else actual, np.isnan(X), strict=True)
    with pytest.raises(ValueError, match=r"features \[0\] have missing values in transform"):
        model.transform(convert(data * np.nan))


def test_dropping_from_frames():
    frame = make_mixed_frame()[0].assign(whole=1, rare=[1.0] + [np.nan] * 119)
    assert_frame_equal(drop_missing(frame), frame.dropna())
    assert_frame_equal(drop_missing(frame, "columns"), frame.dropna(axis=1))
    actual, indices = drop_missing(frame, max_fraction=1 / 7, return_indices=True)
    assert_frame_equal(actual, frame.dropna(thresh=6))
    assert_frame_equal(actual, frame.iloc[indices])
    model = DropMissingColumns(0.5).set_output(transform="pandas")
    assert_frame_equal(model.fit_transform(frame), frame.drop(columns="rare"))
    data = to_polars(frame)
    assert drop_missing(data, max_fraction=1 / 7).equals(data[indices])
    assert model.set_output(transform="polars").fit_transform(data).equals(data.drop("rare"))


def test_dropping_on_a_gpu(cuda):
    actual, indices = drop_missing(cuda.xp.asarray(X), max_fraction=0.1, return_indices=True)
    assert_array_equal(indices.get(), np.flatnonzero(np.isnan(X).sum(axis=1) <= 1))
    assert_array_equal(actual.get(), X[indices.get()])
    actual = DropMissingColumns(0.2).fit_transform(cuda.xp.asarray(X))
    assert_array_equal(actual.get(), X[:, np.isnan(X).mean(axis=0) <= 0.2])


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("shape", [(600, 300), (70_000, 9)])
def test_large_tables_are_counted_and_checked_in_any_layout(shape, layout):
    data = np.where(np.random.default_rng(0).random(shape) < 0.6, np.nan, 1.0)
    data = np.repeat(data, 2, 1)[:, ::2] if layout == "strided" else data.copy(layout)
    for along, axis in enumerate(["rows", "columns"]):
        _, indices = drop_missing(data, axis, max_fraction=0.6, return_indices=True)
        assert_array_equal(indices, np.flatnonzero(np.isnan(data).mean(axis=1 - along) <= 0.6))
    data[-1, 7] = np.inf
    with pytest.raises(ValueError, match="infinity: column 7"):
        drop_missing(data)


def test_a_sparse_mean_that_overflows_raises():
    data = scipy.sparse.csr_matrix([[1.7e308], [-1.7e308], [1.7e308], [np.nan]])
    with pytest.raises(ValueError, match="overflows"):
        SimpleImputer().fit(data)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("marker", [np.nan, -1])
def test_dropping_a_frames_rows_matches_pandas(marker, dtype):
    values = np.random.default_rng(0).random((70_000, 17)).astype(dtype)
    frame = pd.DataFrame(np.where(values < 0.05, marker, values), np.arange(70_000)[::-1])
    frame.columns.name, frame.attrs = "gene", {"unit": "g"}
    expected = frame[(values >= 0.05).all(axis=1)]
    actual = drop_missing(frame, missing_values=marker)
    pd.testing.assert_frame_equal(actual, expected)
    assert actual.attrs == frame.attrs
    assert drop_missing(frame.iloc[:0:-1] * np.nan).shape == (0, 17)
