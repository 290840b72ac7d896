"""Reports versions and hardware, and checks the GPU's kernels against the CPU's."""

import platform
from importlib import metadata

import numpy as np

from gpuclust import __version__, config_context
from gpuclust._arrays import get_gpu_error, resolve_device
from gpuclust._commands.families import FAMILIES, Family, sample_points
from gpuclust_kernels.backends.cpu import simd_features
from gpuclust_kernels.runtime import compile_cache, thread_pool

_PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "cupy")
_N_SAMPLES = 1500


def _find_mismatch(family: Family, X: np.ndarray) -> str | None:
    with config_context(device="cpu"):
        expected = family.run(X)
    try:
        with config_context(device="cuda"):
            relative_error = np.abs(family.run(X) - expected).max() / np.abs(expected).max()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return (
        None
        if relative_error <= family.tolerance
        else f"differs from the CPU by {relative_error:.2g}"
    )


def run_command() -> int:
    """Print the report. Return exit status 1 if a family of kernels fails on the GPU."""
    print(f"gpuclust {__version__} on Python {platform.python_version()}, {platform.platform()}")
    installed = {(package.name, package.version) for package in metadata.distributions()}
    for name, version in sorted(pair for pair in installed if pair[0].startswith(_PACKAGES)):
        print(f"  {name} {version}")
    simd = f"{simd_features.SIMD}, {simd_features.LANES} float32 lanes"
    print(f"CPU: {simd_features.CPU_NAME}, {simd}, {thread_pool.count_cores()} threads")
    print(f"Compile cache: {compile_cache.get_directory()}")
    if problem := get_gpu_error():
        print(f"GPU: none usable, because {problem}")
        return 0
    device = resolve_device("cuda")
    gpu = device.xp.cuda.Device(device.gpu)
    model = device.xp.cuda.runtime.getDeviceProperties(device.gpu)["name"].decode()
    print(f"GPU: {model}, sm_{gpu.compute_capability}, {gpu.mem_info[1] / 2**30:.0f} GiB")
    X, failed = sample_points(_N_SAMPLES, np.float32), False
    for family in FAMILIES:
        mismatch = _find_mismatch(family, X)
        print(f"  {family.name}: {'FAILED, ' + mismatch if mismatch else 'agrees with the CPU'}")
        failed |= mismatch is not None
    return int(failed)
