"""Checks each computed block against the metadata that its Dask array declares."""

from typing import Any

from gpuclust._arrays import is_sparse
from gpuclust._base.containers import check_unmasked, fill_masked, unwrap_array
from gpuclust._base.memory import working_dtype


def _format_block(block_info: Any) -> str:
    row_index, column_index = block_info[0]["chunk-location"]
    is_whole_rows = block_info[0]["num-chunks"][1] == 1
    return f"block {row_index if is_whole_rows else (row_index, column_index)} of X"


def check_block_shape(block: Any, block_info: Any = None) -> Any:
    """Return a block, or raise a `ValueError` if its shape is not the declared one."""
    expected = tuple(int(stop - start) for start, stop in block_info[0]["array-location"])
    if (actual := getattr(block, "shape", None)) != expected:
        raise ValueError(
            f"The computed {_format_block(block_info)} has shape {actual}, but X.chunks declares "
            f"{expected}. Call X.compute_chunk_sizes(), or pass the right `chunks` to map_blocks."
        )
    return block


def check_training_block(
    block: Any, block_info: Any = None, *, is_declared_sparse: bool, allow_nan: bool
) -> Any:
    """Also check the dtype, sparse indices and mask. With `allow_nan`, masked values become NaN."""
    name, declared = _format_block(block_info), block_info[None]["dtype"]
    block = unwrap_array(check_block_shape(block, block_info), name)
    is_real = block.dtype.kind in "biuf"
    is_compatible = is_real and working_dtype(block.dtype) == working_dtype(declared)
    if is_real and not is_compatible and block.dtype.itemsize < declared.itemsize:
        block, is_compatible = block.astype(working_dtype(declared)), True
    if not is_compatible or is_sparse(block) != is_declared_sparse:
        raise ValueError(
            f"The computed {name} is a {type(block).__name__} of {block.dtype}, but X declares "
            f"{'sparse' if is_declared_sparse else 'dense'} blocks of {declared}. Pass the right "
            "`dtype` or `meta` to map_blocks or from_delayed."
        )
    return fill_masked(block) if allow_nan else check_unmasked(block, name)
