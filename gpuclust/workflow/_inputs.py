"""The two input formats. Opening one reads only its metadata."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from gpuclust._base.progress import track_progress
from gpuclust._base.streaming import split_range
from gpuclust.workflow._vectors import BATCH_ROWS, convert_vectors, get_element_type, stack_lists

_PARQUET_MAGIC = b"PAR1"
# Without a buffer size, pyarrow loads a column's entire row group before it decodes a batch.
_READ_BUFFER_BYTES = 2**20
_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()


class NpyInput:
    """A memory-mapped matrix. It has no other columns."""

    def __init__(self, path: Path) -> None:
        self.path, self.paths, self.schema = path, [path], pa.schema([])
        matrix = self._map_file()
        if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
            raise ValueError(
                f"{path} has shape {matrix.shape} and dtype {matrix.dtype}; expected a non-empty "
                "2D array of real numbers, with one vector in each row."
            )
        self.row_count = len(matrix)

    def _map_file(self) -> np.ndarray:
        try:
            return np.asarray(np.load(self.path, mmap_mode="r"))
        except (EOFError, ValueError) as error:
            raise ValueError(f"Cannot read {self.path} as a numeric array: {error}") from None

    def read_vectors(self, verbose: bool) -> np.ndarray:
        """Return the vectors as float32: the memory map itself, if it has that layout."""
        matrix = self._map_file()
        is_usable = matrix.dtype == np.float32 and matrix.flags.c_contiguous
        vectors = matrix if is_usable else np.empty(matrix.shape, np.float32)
        for rows in track_progress(split_range(len(matrix), BATCH_ROWS), "Reading", verbose):
            batch = convert_vectors(matrix[rows], rows.start, str(self.path))
            if not is_usable:
                vectors[rows] = batch
        return vectors

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield one batch with every row and no column."""
        yield pa.record_batch({"row": pa.nulls(self.row_count)}).select([])


def _check_column_name(schema: pa.Schema, name: str) -> pa.DataType:
    if name not in schema.names:
        raise ValueError(f"The input has no column {name!r}. Its columns are {schema.names}.")
    return schema.field(name).type


def _select_vector_column(schema: pa.Schema, column: str | None) -> str:
    if column is not None:
        if get_element_type(data_type := _check_column_name(schema, column)) is None:
            raise ValueError(f"Column {column!r} has type {data_type}; expected lists of numbers.")
        return column
    types = {field.name: get_element_type(field.type) for field in schema}
    names = [name for name, element_type in types.items() if element_type is not None]
    # Beside a column of floats, lists of integers are usually token IDs.
    names = [name for name in names if pa.types.is_floating(types[name])] or names
    if not names:
        columns = ", ".join(f"{field.name!r} ({field.type})" for field in schema)
        raise ValueError(f"No column holds lists of numbers. The columns are {columns}.")
    if len(names) > 1:
        raise ValueError(f"The columns {names} all hold vectors. Select one with --column.")
    return names[0]


def _drop_column(schema: pa.Schema, column: str) -> pa.Schema:
    """Remove a column, and the parts of pandas' metadata that would contradict the output."""
    schema = schema.remove(schema.get_field_index(column))
    if (metadata := schema.pandas_metadata) is None:
        return schema
    metadata["columns"] = [c for c in metadata["columns"] if c.get("field_name") != column]
    # pandas would try to parse the names of the new columns as numbers, dates or tuples.
    levels = metadata.get("column_indexes", [])
    if len(levels) != 1 or levels[0]["numpy_type"] not in ("object", "str", "string"):
        metadata["column_indexes"] = []
    return schema.with_metadata(schema.metadata | {b"pandas": json.dumps(metadata)})


def _open_dataset(path: Path) -> ds.FileSystemDataset:
    """Open a file or directory as `pyarrow.parquet.read_table` does, but with all its columns."""
    partitioning = ds.HivePartitioning.discover(infer_dictionary=True) if path.is_dir() else None
    try:
        dataset = ds.dataset(path, format="parquet", partitioning=partitioning)
        schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
        if not schemas:
            raise ValueError(f"The directory {path} has no Parquet files.")
        return dataset.replace_schema(pa.unify_schemas([dataset.schema, *schemas]))
    except pa.ArrowException as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from None


class ParquetInput:
    """A Parquet file or directory. `schema` describes its columns other than the vectors."""

    def __init__(self, path: Path, column: str | None, text_column: str | None) -> None:
        self._dataset = dataset = _open_dataset(path)
        self.paths, self.row_count = [path, *map(Path, dataset.files)], dataset.count_rows()
        self.column = _select_vector_column(dataset.schema, column)
        self.schema = _drop_column(dataset.schema, self.column)
        if text_column is not None:
            data_type = _check_column_name(dataset.schema, text_column)
            value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
            if value_type not in _TEXT_TYPES:
                raise ValueError(f"Text column {text_column!r} has type {data_type}, not string.")
        if not self.row_count:
            raise ValueError(f"{path} has no rows.")

    def _iter_vector_batches(self) -> Iterator[pa.Array]:
        for path in self._dataset.files:
            with pq.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
                if self.column not in file.schema_arrow.names:
                    raise ValueError(f"{path} has no column {self.column!r}.")
                for batch in file.iter_batches(BATCH_ROWS, columns=[self.column]):
                    yield batch[self.column]

    def read_vectors(self, verbose: bool) -> np.ndarray:
        """Return the vectors as a float32 matrix, decoding one batch at a time."""
        vectors, start, source = np.empty((0, 0), np.float32), 0, f"column {self.column!r}"
        options = {"total": -(-self.row_count // BATCH_ROWS)}
        for lists in track_progress(self._iter_vector_batches(), "Reading", verbose, options):
            batch = stack_lists(lists, vectors.shape[1] or None, start, source)
            if not start:
                vectors = np.empty((self.row_count, batch.shape[1]), np.float32)
            vectors[start : start + len(batch)] = convert_vectors(batch, start, source)
            start += len(batch)
        return vectors

    def iter_batches(self, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order, with the columns `names` or else those of `schema`."""
        scan_options = ds.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False
        )
        for fragment in self._dataset.get_fragments():
            # A scan reads ahead without a limit, so each one covers a single row group.
            for row_group in fragment.split_by_row_group():
                yield from row_group.to_batches(
                    self._dataset.schema,
                    columns={name: ds.field(name) for name in names or self.schema.names},
                    fragment_scan_options=scan_options,
                )

    def read_texts(self, column: str, max_length: int) -> pa.ChunkedArray:
        """Return the first `max_length` characters of each string in `column`."""
        chunks = (batch[column].cast(pa.large_string()) for batch in self.iter_batches([column]))
        return pa.chunked_array([pc.utf8_slice_codeunits(c, 0, max_length) for c in chunks])


type Input = NpyInput | ParquetInput


def open_input(path: Path, column: str | None, text_column: str | None) -> Input:
    """Return the reader for `path`. A file's format is identified by its first bytes."""
    if path.is_dir():
        return ParquetInput(path, column, text_column)
    if not path.is_file():
        raise FileNotFoundError(f"The input {path} is not an existing file or directory.")
    with path.open("rb") as file:
        header = file.read(len(np.lib.format.MAGIC_PREFIX))
    if header.startswith(_PARQUET_MAGIC):
        return ParquetInput(path, column, text_column)
    if header != np.lib.format.MAGIC_PREFIX:
        raise ValueError(
            f"{path} has an unsupported file type ({path.suffix or 'no suffix'}): its content is "
            "neither Parquet nor a NumPy array. Convert it to Parquet with a column of lists, or "
            "save the vectors with numpy.save."
        )
    if column is not None or text_column is not None:
        raise ValueError(f"{path} is a .npy file, so --column and --text-column do not apply.")
    return NpyInput(path)
