"""Small inputs for `embed_file`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NEW_COLUMNS = ["x", "y", "cluster_0", "cluster_1", "cluster_2", "cluster_3", "duplicate_group"]
TOPICS = ["piano violin", "football tennis", "planet comet"]


def make_vectors(row_count=90):
    """Return vectors that float16 represents exactly. Row `i` is in group `i % 3`."""
    noise = np.random.default_rng(0).normal(size=(row_count, 16))
    return (noise + 10 * np.eye(16)[np.arange(row_count) % 3]).astype(np.float16).astype(np.float32)


def write_input(path="in.parquet", **columns):
    """Write the vectors as "vector", with a text column. `columns` are added or replace those."""
    row_count = len(next(iter(columns.values()), range(90)))
    texts = [f"The {TOPICS[row % 3]}" for row in range(row_count)]
    table = pa.table({"text": texts, "vector": list(make_vectors(row_count))} | columns)
    pq.write_table(table, path, row_group_size=40)
    return table
