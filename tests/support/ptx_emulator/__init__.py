"""Executes PTX on the CPU, so that the GPU's kernels are tested where there is no GPU.

PTX is parsed (``parser``), turned into C++ (``translator``, ``instructions``, ``operands``), built
with g++ (``builder``) and run with one coroutine per thread (``launcher``, ``runtime/``).
Blocks run sequentially, so a race between two blocks is not detected.
"""

from .assembler import Assembly, assemble_ptx
from .errors import KernelFaultError, UnsupportedPtxError
from .launcher import Kernel

__all__ = ["Assembly", "Kernel", "KernelFaultError", "UnsupportedPtxError", "assemble_ptx"]
