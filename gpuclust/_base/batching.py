"""Enlarges batches on a GPU, which a batch sized for a CPU's cache would underutilize."""

from gpuclust._arrays import Array, Tuning, get_device
from gpuclust._base.memory import get_usable_memory, limit_batch_size

_MAX_GROWTH = Tuning(cpu=1, gpu=64)
_MEMORY_FRACTION = 1 / 16


def scale_batch_size(like: Array, size: int, item_bytes: float, n_items: int) -> int:
    """Return the batch size for `n_items` on the device of `like`, given the CPU's `size`."""
    device, max_size = get_device(like), _MAX_GROWTH.get_for(like) * size
    if min(n_items, max_size) <= size:
        return size
    budget = _MEMORY_FRACTION * get_usable_memory(device, max_size * item_bytes / _MEMORY_FRACTION)
    grown_size = int(max(size, min(max_size, budget / item_bytes)))
    return limit_batch_size(device, grown_size, item_bytes, size)
