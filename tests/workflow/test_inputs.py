"""The file formats that `embed_file` reads, the columns that it copies, and its input errors."""

import datetime as dt
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuclust.workflow import embed_file
from gpuclust.workflow._inputs import open_input
from tests.workflow.data import NEW_COLUMNS, make_vectors, write_input

pl = pytest.importorskip("polars")


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("gpuclust.workflow._inputs.BATCH_ROWS", 16)
    monkeypatch.setattr("gpuclust.workflow._parquet_output._ROW_GROUP_ROWS", 50)


def write_arrow(X, list_type):
    lists = pa.array(list(X), list_type(pa.from_numpy_dtype(X.dtype)))
    pq.write_table(pa.table({"v": lists}), "in", row_group_size=40)


def write_numpy(X):
    with Path("in").open("wb") as file:
        np.save(file, X)


WRITERS = {
    "pandas": lambda X: pd.DataFrame({"v": list(X)}).to_parquet("in"),
    "polars-array": lambda X: pl.DataFrame({"v": X}).write_parquet("in"),
    "polars-list": lambda X: pl.DataFrame({"v": pl.Series(X).arr.to_list()}).write_parquet("in"),
    "list": lambda X: write_arrow(X, pa.list_),
    "large-list": lambda X: write_arrow(X, pa.large_list),
    "fixed-size-list": lambda X: write_arrow(X, lambda element: pa.list_(element, 16)),
    "tensor": lambda X: pq.write_table(
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), "in"
    ),
    "npy": write_numpy,
    "npy-fortran": lambda X: write_numpy(np.asfortranarray(X)),
    "npy-big-endian": lambda X: write_numpy(X.astype(X.dtype.newbyteorder(">"))),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("writer", WRITERS)
def test_formats_give_the_same_output(writer, dtype):
    np.save("reference.npy", make_vectors())
    WRITERS[writer](make_vectors().astype(dtype))
    embed_file("reference.npy", "expected.parquet")
    embed_file("in", "actual.parquet")
    assert pq.read_table("actual.parquet").equals(pq.read_table("expected.parquet"))


def test_float32_npy_is_not_copied():
    np.save("in.npy", make_vectors())
    assert isinstance(open_input(Path("in.npy"), None, None).read_vectors(False).base, np.memmap)


def test_arrow_columns_and_metadata_are_unchanged():
    columns = {
        "a.b": pa.array([None, 2**63 + 1, 7] * 30, pa.uint64()),
        "a": [{"b": row, "c": ["x"]} for row in range(90)],
        "time": pa.array(range(90), pa.timestamp("ns", "Asia/Tokyo")),
        "date": [dt.date(2020, 1, 1)] * 90,
        "price": [decimal.Decimal("1.10")] * 90,
        "tokens": [list(range(row % 4)) for row in range(90)],
        "bytes": pa.array([b"\xff"] * 90, pa.large_binary()),
        "uuid": pa.array([bytes(16)] * 90, pa.uuid()),
        "null": pa.nulls(90),
        "map": pa.array([[("k", 1)]] * 90, pa.map_(pa.string(), pa.int8())),
    }
    table = write_input(**columns).replace_schema_metadata({"source": "test"})
    required_field = pa.field("id", pa.int16(), nullable=False, metadata={"unit": "none"})
    table = table.append_column(required_field, pa.array(range(90), pa.int16()))
    pq.write_table(table, "in.parquet", row_group_size=40)
    embed_file("in.parquet", "out.parquet")
    expected = pq.ParquetFile("in.parquet").read().drop_columns("vector")
    actual = pq.ParquetFile("out.parquet").read()
    assert actual.column_names == [*expected.column_names, *NEW_COLUMNS]
    assert actual.drop_columns(NEW_COLUMNS).equals(expected, check_metadata=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 190, 2, name="row"),
        pd.Index([f"id{90 - row}" for row in range(90)]),
        pd.MultiIndex.from_product([range(9), list("abcdefghij")], names=["first", None]),
    ],
)
def test_pandas_index_and_dtypes_are_unchanged(index):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S"] * 45 + ["L"] * 45, ["S", "M", "L"], ordered=True),
            "count": pd.array([1, None, 3] * 30, "Int64"),
            "v": pd.array(list(make_vectors()), pd.ArrowDtype(pa.list_(pa.float32()))),
            "month": pd.period_range("2020-01", periods=90, freq="M"),
        },
        index,
    )
    frame.attrs["source"] = "test"
    frame.to_parquet("in.parquet", row_group_size=40)
    embed_file("in.parquet", "out.parquet")
    actual = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(actual.drop(columns=NEW_COLUMNS), frame.drop(columns="v"))
    assert actual.attrs == frame.attrs


def test_pandas_integer_column_names():
    pd.DataFrame({0: list(make_vectors()), 1: range(90)}).to_parquet("in.parquet")
    embed_file("in.parquet", "out.parquet")
    assert list(pd.read_parquet("out.parquet")) == ["1", *NEW_COLUMNS]


def test_polars_dtypes_are_unchanged():
    frame = pl.DataFrame(
        {
            "v": make_vectors(),
            "text": ["a", None, "é"] * 30,
            "level": pl.Series(["low", "high"] * 45, dtype=pl.Enum(["low", "mid", "high"])),
            "kind": pl.Series(["b", "a"] * 45, dtype=pl.Categorical),
        }
    )
    frame.write_parquet("in.parquet", row_group_size=40)
    embed_file("in.parquet", "out.parquet", text_column="kind")
    actual = pl.read_parquet("out.parquet")["text", "level", "kind"]
    assert actual.schema == frame.drop("v").schema
    assert actual.equals(frame.drop("v"))


def test_partitioned_directory():
    table = write_input(row=range(90), part=["b", "a", "c"] * 30)
    pq.write_to_dataset(table, "parts", ["part"])
    Path("parts/_SUCCESS").touch()
    embed_file("parts", "out.parquet", text_column="text")
    actual, expected = pd.read_parquet("out.parquet"), pd.read_parquet("parts")
    pd.testing.assert_frame_equal(actual.iloc[:, :3], expected.drop(columns="vector"))
    np.save("in.npy", make_vectors()[actual["row"]])
    np.testing.assert_array_equal(actual[["x", "y"]], embed_file("in.npy", "npy.parquet").embedding)


def test_directory_whose_files_have_different_columns():
    Path("parts").mkdir()
    table = write_input("parts/0.parquet", note=pa.nulls(90))
    pq.write_table(table.slice(0, 0), "parts/1.parquet")
    write_input("parts/2.parquet", note=["a"] * 90, extra=range(90))
    embed_file("parts", "out.parquet")
    actual = pq.read_table("out.parquet")
    assert actual["note"].to_pylist() == [None] * 90 + ["a"] * 90
    assert actual["extra"].to_pylist() == [None] * 90 + list(range(90))


def test_column_and_prefix():
    table = write_input(x=range(90), other=[[1.0, 2.0]] * 90)
    embed_file("in.parquet", "out.parquet", column="vector", prefix="map_")
    actual = pq.read_table("out.parquet")
    assert actual.column_names == ["text", "x", "other", *(f"map_{name}" for name in NEW_COLUMNS)]
    assert actual["other"].equals(table["other"])


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (None, "is null"),
        ([1.0] * 15, "has length 15, but row 0 has length 16"),
        ([], "has length 0"),
        ([1.0] * 15 + [None], "has a null, NaN or infinite element"),
        ([np.inf] * 16, "has a null, NaN or infinite element"),
        ([1e60] * 16, "has values outside the range of float32"),
        ([1e-60] * 16, "has values outside the range of float32"),
    ],
)
def test_invalid_vector(forbid_analysis, vector, message):
    vectors = make_vectors().tolist()
    vectors[57] = vector
    write_input(vector=vectors)
    with pytest.raises(ValueError, match=f"Row 57 of column 'vector' {message}"):
        embed_file("in.parquet", "out.parquet")
    assert not Path("out.parquet").exists()


def test_null_in_a_fixed_size_list(forbid_analysis):
    vectors = pl.Series([[1.0, 2.0], None, [3.0, 4.0]], dtype=pl.Array(pl.Float32, 2))
    pl.DataFrame({"v": vectors}).write_parquet("in.parquet")
    with pytest.raises(ValueError, match="Row 1 of column 'v' is null"):
        embed_file("in.parquet", "out.parquet")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"other": [[1.0]] * 3}, {}, r"\['vector', 'other'\] all hold vectors.*--column"),
        ({"vector": ["[1, 2]"] * 3}, {}, r"No column holds lists.*'vector' \(string\)"),
        ({"vector": pa.array([[]] * 3, pa.list_(pa.float32()))}, {}, "Row 0 .* empty list"),
        ({"vector": pa.array([], pa.list_(pa.float32()))}, {}, "has no rows"),
        ({}, {"column": "typo"}, r"no column 'typo'.*\['text', 'vector'\]"),
        ({}, {"column": "text"}, "Column 'text' has type string"),
        ({}, {"text_column": "typo"}, "no column 'typo'"),
        ({"id": range(3)}, {"text_column": "id"}, "'id' has type int64"),
        ({"y": range(3), "cluster_3": range(3)}, {}, r"\['y', 'cluster_3'\].*--prefix"),
        ({"keywords_0": range(3)}, {"text_column": "text"}, "keywords_0"),
        ({}, {"metric": "cosin"}, "'metric'.*'cosine'"),
        ({}, {"metric": "precomputed"}, "must hold vectors"),
        ({}, {"duplicate_threshold": -1}, "'duplicate_threshold'"),
        ({}, {"random_state": -1}, "'random_state'"),
        ({}, {"device": "gpu"}, "device must be"),
    ],
)
def test_invalid_columns_or_options(forbid_analysis, columns, options, message):
    write_input(**columns)
    with pytest.raises(ValueError, match=message):
        embed_file("in.parquet", "out.parquet", **options)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(5), r"shape \(5,\)"),
        (np.ones((0, 5)), r"shape \(0, 5\)"),
        (np.ones((5, 2), complex), "complex128"),
        (np.ones((5, 2), object), "Cannot read in.npy"),
        (np.where(np.arange(40)[:, None] == 33, np.nan, 1), "Row 33 of in.npy has a null, NaN"),
    ],
)
def test_invalid_npy(forbid_analysis, array, message):
    np.save("in.npy", array)
    with pytest.raises(ValueError, match=message):
        embed_file("in.npy", "out.parquet")


def test_invalid_files(forbid_analysis):
    write_input()
    Path("truncated.parquet").write_bytes(Path("in.parquet").read_bytes()[:-20])
    Path("in.csv").write_text("a,b\n1,2\n")
    np.save("in.npy", make_vectors())
    for name in ("empty", "mixed", "incomplete"):
        Path(name).mkdir()
    write_input("mixed/0.parquet", note=[1, 2])
    write_input("mixed/1.parquet", note=["a", "b"])
    pq.write_table(write_input("incomplete/0.parquet").select(["text"]), "incomplete/1.parquet")
    messages = {
        "in.csv": r"unsupported file type \(\.csv\)",
        "truncated.parquet": "Cannot read truncated.parquet as Parquet",
        "empty": "no Parquet files",
        "mixed": "note.*int64.*string",
        "incomplete": "1.parquet has no column 'vector'",
        "absent.parquet": "absent.parquet is not an existing file",
    }
    for name, message in messages.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            embed_file(name, "out.parquet")
    with pytest.raises(ValueError, match="--text-column do not apply"):
        embed_file("in.npy", "out.parquet", text_column="text")
