"""Runs NVIDIA's assembler on a PTX module, and reports its resource usage."""

import functools
import importlib.metadata
import re
import shutil
import subprocess
from dataclasses import dataclass

from .cache import get_cached_file

FLOAT64_INSTRUCTION = re.compile(
    r"^\s*(?:@!?%\w+\s+)?(?!ld\.|st\.|mov\.|selp\.)[a-z][\w.]*\.f64\b", re.M
)


@dataclass(frozen=True)
class Assembly:
    """`float64_instructions` counts the PTX's arithmetic and conversions, not loads or moves."""

    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int
    float64_instructions: int


@functools.cache
def find_ptxas():
    """Return the pinned wheel's assembler, else the one on `PATH`, else None."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    in_wheel = (str(file.locate()) for file in files if file.name == "ptxas")
    return next(in_wheel, None) or shutil.which("ptxas")


def assemble_ptx(ptx, sm=None):
    """Assemble for `sm` (75, or (7, 5); by default the module's own target)."""
    ptx = ptx.rstrip("\0")
    if sm is None:
        sm = re.search(r"\.target\s+sm_(\w+)", ptx)[1]
    elif isinstance(sm, tuple):
        sm = f"{sm[0]}{sm[1]}"
    report = run_ptxas(ptx, f"sm_{sm}")

    def find_numbers(pattern):
        return [int(number) for number in re.findall(pattern, report)]

    return Assembly(
        registers=max(find_numbers(r"Used (\d+) registers")),
        spill_bytes=sum(find_numbers(r"(\d+) bytes spill")),
        stack_bytes=max(find_numbers(r"(\d+) bytes stack frame")),
        shared_bytes=sum(find_numbers(r"(\d+) bytes smem")),
        float64_instructions=len(FLOAT64_INSTRUCTION.findall(ptx)),
    )


def run_ptxas(ptx, architecture):
    if find_ptxas() is None:
        raise FileNotFoundError("ptxas is not installed")

    def run_assembler(path):
        source = path.with_suffix(".ptx")
        source.write_text(ptx)
        output = path.with_suffix(".cubin")
        command = [find_ptxas(), "--verbose", f"--gpu-name={architecture}", source, "-o", output]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise RuntimeError(f"ptxas rejects the module for {architecture}:\n{process.stderr}")
        path.write_text(process.stdout + process.stderr)

    return get_cached_file(
        [get_ptxas_version(), architecture, ptx], ".ptxas", run_assembler
    ).read_text()


@functools.cache
def get_ptxas_version():
    return subprocess.check_output([find_ptxas(), "--version"], text=True)
