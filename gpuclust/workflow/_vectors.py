"""Converts batches of vectors to float32, with errors that name the row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The number of vectors that are decoded and validated at a time.
BATCH_ROWS = 2048


def get_element_type(data_type: pa.DataType) -> pa.DataType | None:
    """Return the element type of a list or tensor of numbers, or None for any other type."""
    data_type = getattr(data_type, "storage_type", data_type)
    if not isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    element_type = data_type.value_type
    is_numeric = pa.types.is_floating(element_type) or pa.types.is_integer(element_type)
    return element_type if is_numeric else None


def stack_lists(lists: pa.Array, length: int | None, first_row: int, source: str) -> np.ndarray:
    """Return lists of `length` numbers, by default that of the first, as a matrix.

    Null elements become NaN. `first_row` and `source` locate the batch in error messages.
    """
    lists = getattr(lists, "storage", lists)
    if lists.null_count:
        row = first_row + pc.index(lists.is_null(), True).as_py()
        raise ValueError(f"Row {row} of {source} is null. Drop the rows that have no vector.")
    lengths = pc.list_value_length(lists).to_numpy()
    length = int(lengths[0]) if length is None else length
    if not length:
        raise ValueError(f"Row {first_row} of {source} is an empty list.")
    if len(mismatches := np.flatnonzero(lengths != length)):
        raise ValueError(
            f"Row {first_row + mismatches[0]} of {source} has length {lengths[mismatches[0]]}, but "
            f"row 0 has length {length}. All vectors must have the same length."
        )
    return np.reshape(lists.flatten().to_numpy(zero_copy_only=False), (len(lists), length))


def convert_vectors(vectors: np.ndarray, first_row: int, source: str) -> np.ndarray:
    """Return `vectors` as finite float32 values, without a copy if they already are."""
    with np.errstate(over="ignore", under="ignore"):
        converted = vectors.astype(np.float32, copy=False)
    is_valid = np.isfinite(converted).all(axis=1)
    if vectors.dtype.itemsize > converted.dtype.itemsize:
        is_zero = ~converted.any(axis=1)
        is_valid[is_zero] = ~vectors[is_zero].any(axis=1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        cause = "a null, NaN or infinite element"
        if np.isfinite(vectors[index]).all():
            cause = "values outside the range of float32"
        raise ValueError(f"Row {first_row + index} of {source} has {cause}.")
    return converted
