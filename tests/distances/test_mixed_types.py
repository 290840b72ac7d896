"""Gower, ordinal ranks and simple matching on data frames, against R and worked values."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

from gpuclust.metrics import pairwise_distances
from tests.support.paths import DATA

needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the reference data")
SIZES = ["small", "medium", "large", "huge"]
PEOPLE = {
    "age": [20, 30, None, 60],
    "town": ["a", "b", "a", None],
    "size": ["small", "large", "medium", "small"],
    "member": [True, None, False, False],
    "born": [dt.date(2000, 1, day) for day in (1, 3, 5, 9)],
}
# Each pair's mean over the columns that both rows have.
PEOPLE_DISTANCES = [
    (1 / 4 + 1 + 1 + 1 / 4) / 4,
    (0 + 1 / 2 + 1 + 1 / 2) / 4,
    (1 + 0 + 1 + 1) / 4,
    (1 + 1 / 2 + 1 / 4) / 3,
    (3 / 4 + 1 + 3 / 4) / 3,
    (1 / 2 + 0 + 1 / 2) / 3,
]


def make_people():
    types = {"age": "Int64", "member": "boolean", "size": pd.CategoricalDtype(SIZES, ordered=True)}
    return pd.DataFrame(PEOPLE).astype(types | {"born": "datetime64[ns]"})


def compute_gower(X, **parameters):
    return squareform(pairwise_distances(X, metric="gower", **parameters))


def load_reference(name):
    return json.loads((DATA / "reference" / f"{name}.json").read_text())["result"]


def test_gower_on_pandas(device):
    frame = make_people()
    assert_allclose(compute_gower(frame), PEOPLE_DISTANCES)
    pd.testing.assert_frame_equal(frame, make_people())


def test_gower_on_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(PEOPLE, schema_overrides={"size": pl.Enum(SIZES), "town": pl.Categorical})
    assert_allclose(compute_gower(frame), PEOPLE_DISTANCES)


def test_gower_on_lists():
    assert_allclose(
        compute_gower(list(zip(*PEOPLE.values(), strict=True)), levels={2: SIZES}), PEOPLE_DISTANCES
    )


@needs_data
def test_gower_on_flowers_equals_r():
    frame, expected = (
        pd.read_csv(DATA / "reference/inputs/flower.csv"),
        load_reference("gower_flower"),
    )
    types = ["nominal"] * 4 + ["ordinal"] * 2 + ["numeric"] * 2
    assert_allclose(compute_gower(frame, types=types), expected["default"], rtol=1e-13)
    assert_allclose(
        compute_gower(frame, types=types, weights=range(1, 9)), expected["weights_1_to_8"]
    )
    types[0] = types[2] = "asymmetric"
    assert_allclose(compute_gower(frame, types=types), expected["asymm_1_3"], rtol=1e-13)


@needs_data
def test_gower_on_penguins_equals_r():
    expected = load_reference("gower_penguins")
    frame = pd.read_csv(DATA / "tables/penguins.csv").iloc[np.array(expected["rows_1based"]) - 1]
    assert_allclose(compute_gower(frame.iloc[:, :7]), expected["d"], rtol=1e-12)


def test_gower_between_two_tables_uses_both_ranges():
    expected = pairwise_distances(make_people(), metric="gower")
    assert_array_equal(
        pairwise_distances(make_people()[:3], make_people()[3:], "gower"), expected[:3, 3:]
    )


def test_gower_without_shared_columns_is_nan():
    actual = pairwise_distances([[1, None, 5], [None, "a", None], [3, "a", 5]], metric="gower")
    assert_array_equal(actual[0], [0, np.nan, 0.5])


def test_ordinal_ranks():
    assert_allclose(
        pairwise_distances(make_people()[["size"]], metric="ordinal")[0], [0, 2 / 3, 1 / 3, 0]
    )
    actual = pairwise_distances([[1, 5], [100, 7], [2, 7]], metric="ordinal", p=2)
    assert_allclose(actual[0], [0, 2**0.5, 1.25**0.5])


def test_simple_matching_of_labels():
    X = pd.DataFrame({"a": ["x", "x", "y"], "b": [1.5, 2, 2], "c": [True, False, True]})
    assert_allclose(squareform(pairwise_distances(X, metric="hamming")), [2 / 3, 2 / 3, 2 / 3])
    assert_allclose(pairwise_distances([["a", "b"]], np.array([["a", "c"]]), "matching"), [[0.5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"town": "numeric"}}, "'town' should be numeric"),
        ({"types": {"town": "ordinal"}}, "'town' has no order"),
        ({"types": {"age": "asymmetric"}}, "'age' must hold booleans"),
        ({"types": {"age": "ratio"}}, "'types' parameter"),
        ({"types": ["numeric"]}, "one entry for each column"),
        ({"weights": {"height": 2}}, "'height', which is not a column"),
        ({"weights": [0] * 5}, "all zero"),
        ({"levels": {"town": ["a"]}}, "'b', which is not among its levels"),
        ({"ranges": {"age": (5, 1)}}, "low, high"),
        ({"Y": make_people().iloc[:, ::-1]}, "different columns"),
        ({"metric": "hamming"}, "missing values"),
    ],
)
def test_bad_tables(options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(make_people(), **{"metric": "gower"} | options)


@pytest.mark.parametrize(
    ("X", "message"),
    [([[1, "a"], [2]], "equal length"), ([[np.inf]], "infinity"), (np.empty((0, 2)), "0 sample")],
)
def test_bad_rows(X, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X, metric="gower")
