"""Writes the input's columns together with the new ones."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from gpuclust.workflow._analysis import LAYER_COUNT, Analysis
from gpuclust.workflow._inputs import Input

# Batches are concatenated until they reach either limit.
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 2**17, 2**26


def build_output_schema(input_schema: pa.Schema, prefix: str, has_keywords: bool) -> pa.Schema:
    """Append the new columns to `input_schema`. Raise a `ValueError` if a name is taken."""
    types = {"x": pa.float32(), "y": pa.float32()}
    types |= {f"cluster_{layer}": pa.int32() for layer in range(LAYER_COUNT)}
    types |= {"duplicate_group": pa.int32()}
    if has_keywords:
        types |= {f"keywords_{layer}": pa.string() for layer in range(LAYER_COUNT)}
    fields = [pa.field(prefix + name, data_type) for name, data_type in types.items()]
    if conflicts := [field.name for field in fields if field.name in input_schema.names]:
        raise ValueError(
            f"The input already has the output columns {conflicts}. Rename them, or give the new "
            "columns a prefix with --prefix."
        )
    return pa.schema([*input_schema, *fields], input_schema.metadata)


def _iter_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, row_count, byte_count = [], 0, 0
    for batch in batches:
        pending.append(batch)
        row_count, byte_count = row_count + batch.num_rows, byte_count + batch.nbytes
        if row_count >= _ROW_GROUP_ROWS or byte_count >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending, row_count, byte_count = [], 0, 0
    if row_count:
        yield pa.Table.from_batches(pending)


def write_parquet(
    file: BinaryIO,
    source: Input,
    schema: pa.Schema,
    analysis: Analysis,
    keywords: list[dict[int, list[str]]] | None,
) -> None:
    """Stream the batches of `source` to `file`, with the columns of `build_output_schema`."""
    numeric_columns = [*analysis.embedding.T, *analysis.clusters, analysis.duplicate_groups]
    descriptions = [
        pa.array([", ".join(layer[label]) for label in range(len(layer))], pa.string())
        for layer in keywords or []
    ]
    start = 0
    with pq.ParquetWriter(file, schema) as writer:
        for table in _iter_row_groups(source.iter_batches()):
            rows = slice(start, start + table.num_rows)
            columns = [*table.columns, *(pa.array(column[rows]) for column in numeric_columns)]
            columns += [
                text.take(analysis.clusters[i, rows]) for i, text in enumerate(descriptions)
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
            start = rows.stop
