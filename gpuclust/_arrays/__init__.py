"""The array layer: devices, transfers, and operations that differ between NumPy and CuPy."""

from gpuclust._arrays.devices import (
    Cost,
    Device,
    get_device,
    get_device_name,
    get_gpu_error,
    resolve_device,
    use_device,
)
from gpuclust._arrays.linalg import map_blocks, matmul
from gpuclust._arrays.transfers import (
    Array,
    Csr,
    get_namespace,
    is_on_gpu,
    is_sparse,
    to_csr_matrix,
    to_host,
)
from gpuclust._arrays.tuning import Tuning

__all__ = [
    "Array",
    "Cost",
    "Csr",
    "Device",
    "Tuning",
    "get_device",
    "get_device_name",
    "get_gpu_error",
    "get_namespace",
    "is_on_gpu",
    "is_sparse",
    "map_blocks",
    "matmul",
    "resolve_device",
    "to_csr_matrix",
    "to_host",
    "use_device",
]
