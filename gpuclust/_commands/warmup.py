"""Fills the compile cache for the default device."""

import time

import numpy as np

from gpuclust._arrays import get_device_name, resolve_device
from gpuclust._commands.families import FAMILIES, sample_points
from gpuclust._config import config_context
from gpuclust_kernels.runtime import compile_cache

# Large enough that the neighbor searches take their large-input code paths.
_N_SAMPLES = 9000


def run_command() -> int:
    """Run each family of kernels on float32 and float64 rows."""
    # "auto" runs small input on the CPU even where there is a GPU.
    names = ["cpu"] if get_device_name(None) == "auto" else []
    for name in dict.fromkeys([*names, resolve_device(None).name]):
        print(f"Compiling for {name} into {compile_cache.get_directory()}")
        for family in FAMILIES:
            start = time.perf_counter()
            with config_context(device=name):
                for dtype in (np.float32, np.float64):
                    family.run(sample_points(_N_SAMPLES, dtype))
            print(f"  {family.name}: {time.perf_counter() - start:.1f} s")
    return 0
