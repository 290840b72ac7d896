"""The SIMD widths of the CPU that numba compiles for (see NUMBA_CPU_NAME, NUMBA_CPU_FEATURES)."""

from llvmlite import binding
from numba.core import codegen, config

CPU_NAME: str = config.CPU_NAME or binding.get_host_cpu_name()
_listed: str = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
FEATURES = tuple(sorted(name[1:] for name in _listed.split(",") if name.startswith("+")))

# The tile keeps 6 rows by PANEL columns in registers: 12 of them on x86, 24 on NEON.
if "avx512bw" in FEATURES:
    SIMD, LANES, PANEL = "AVX-512", 16, 32
elif "avx2" in FEATURES:
    SIMD, LANES, PANEL = "AVX2", 8, 16
elif binding.get_process_triple().startswith(("aarch64", "arm64")):
    SIMD, LANES, PANEL = "NEON", 4, 16
else:
    SIMD, LANES, PANEL = "128-bit", 4, 8

BYTE_PRODUCTS = SIMD.startswith("AVX")
