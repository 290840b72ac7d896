"""Builds and loads the runtime and translated kernels."""

import ctypes
import functools
import platform
import subprocess
from pathlib import Path

from .cache import get_cached_file

RUNTIME = Path(__file__).parent / "runtime"
COMMON_FLAGS = [
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-pipe",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-plt",
]
# Fortified longjmp and shadow stacks both reject jumps between coroutines.
RUNTIME_FLAGS = [
    "-O2",
    "-frounding-math",
    "-fno-semantic-interposition",
    "-U_FORTIFY_SOURCE",
    "-fcf-protection=none",
]
# Kernels find the runtime and libm in the process, so linking them reads no library.
KERNEL_FLAGS = ["-Og", "-w", "-nostdlib", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"]


@functools.cache
def load_runtime():
    sources = [str(path) for path in sorted(RUNTIME.glob("*.cpp"))]
    text = [path.read_text() for path in sorted(RUNTIME.iterdir())]
    return ctypes.CDLL(build_library(RUNTIME_FLAGS, text, sources), mode=ctypes.RTLD_GLOBAL)


def load_translated(source):
    load_runtime()
    text = [(RUNTIME / "runtime.h").read_text(), source]
    return ctypes.CDLL(build_library(KERNEL_FLAGS, text, [f"-I{RUNTIME}", "-xc++", "-"], source))


def build_library(flags, text, input_arguments, standard_input=""):
    command = ["g++", *COMMON_FLAGS, *get_processor_flags(), *flags]

    def run_compiler(path):
        arguments = [*command, *input_arguments, "-o", path]
        process = subprocess.run(
            arguments, input=standard_input, capture_output=True, text=True, check=False
        )
        if process.returncode:
            raise RuntimeError(f"g++ failed:\n{process.stderr[:4000]}")

    return str(get_cached_file([platform.machine(), *command, *text], ".so", run_compiler))


@functools.cache
def get_processor_flags():
    """Return -mfma if supported; without it, x86 calls a library for each fused multiply-add."""
    cpuinfo = Path("/proc/cpuinfo")
    has_fma = cpuinfo.exists() and "fma" in cpuinfo.read_text().split()
    return ["-mfma"] if has_fma and platform.machine() == "x86_64" else []
