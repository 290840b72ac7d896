"""Calls a translated kernel the way `cupy.RawKernel` calls a real one."""

import ctypes
import struct
import threading

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .builder import load_runtime, load_translated
from .errors import KernelFaultError, UnsupportedPtxError
from .parser import parse_entry
from .translator import PARAMETER_SLOT, translate_kernel

SCALAR_KINDS = {"f": "f", "s": "iub", "u": "iub", "b": "fiub"}
LAUNCH = ctypes.CFUNCTYPE(
    ctypes.c_char_p,
    *(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p),
    *(ctypes.c_uint32, ctypes.c_uint32, ctypes.c_bool, ctypes.c_bool, ctypes.c_uint32),
    ctypes.c_uint32,
)

# The runtime has one set of coroutines, as a stream runs one kernel at a time.
runtime_lock = threading.Lock()


def get_max_thread_accesses():
    """Return the largest number of global memory accesses by one thread of the last launch."""
    return ctypes.c_uint64.in_dll(load_runtime(), "max_thread_accesses").value


class Kernel:
    """The one entry of a PTX module, ready to run on the CPU."""

    def __init__(self, ptx):
        entry = parse_entry(ptx)
        if any(parameter.size > PARAMETER_SLOT for parameter in entry.parameters):
            raise UnsupportedPtxError("a kernel parameter is an aggregate")
        self.ptx, self.name = ptx, entry.name
        self.parameters, self.max_threads = entry.parameters, entry.max_threads
        self.library = load_translated(translate_kernel(entry))
        self.program = ctypes.addressof(ctypes.c_char.in_dll(self.library, "program"))
        self.launch = LAUNCH(("launch", load_runtime()))

    def __call__(
        self, grid, block, args, *, shared_mem=0, reverse=False, interleave=False, seconds=120
    ):
        """Run to completion. An array is passed as a pointer that may access only its own bytes.

        `reverse` runs blocks and threads from last to first, which exposes missing barriers.
        `interleave` lets a block's other threads run before each global access, which exposes
        updates that should have been atomic.
        """
        blocks = check_extent(grid, "grid", 2**31 - 1)
        threads = check_extent(block, "block", self.max_threads)
        packed, regions = self.pack_arguments(args)
        with runtime_lock:
            fault = self.launch(
                self.program,
                packed,
                regions,
                blocks,
                threads,
                reverse,
                interleave,
                seconds,
                shared_mem,
            )
        if fault:
            raise KernelFaultError(self.format_fault(fault.decode()))

    def pack_arguments(self, args):
        if len(args) != len(self.parameters):
            raise TypeError(f"the kernel takes {len(self.parameters)} arguments, not {len(args)}")
        slots, regions = [], []
        for position, (value, parameter) in enumerate(zip(args, self.parameters, strict=True)):
            if isinstance(value, np.ndarray):
                start, end = byte_bounds(value)
                if value.size:
                    regions.append(struct.pack("QQ", start, end - start))
                value = np.uint64(value.ctypes.data)  # noqa: PLW2901
            if not is_compatible(value, parameter):
                raise TypeError(f"argument {position} is {value!r}, for a .{parameter.type}")
            slots.append(value.tobytes().ljust(PARAMETER_SLOT, b"\0"))
        return b"".join(slots), b"".join([*dict.fromkeys(regions), struct.pack("QQ", 0, 0)])

    def format_fault(self, fault):
        line = fault.rpartition(" ")[2]
        statement = self.ptx.split("\n")[int(line) - 1] if line.isdigit() else ""
        return f"{fault}: {' '.join(statement.split())}\nkernel: {self.name[:200]}"


def is_compatible(value, parameter):
    return (
        isinstance(value, np.generic)
        and value.itemsize == parameter.size
        and value.dtype.kind in SCALAR_KINDS[parameter.type[0]]
    )


def check_extent(shape, name, limit):
    first, *others = shape
    if any(extent != 1 for extent in others):
        raise UnsupportedPtxError(f"the {name} {shape} has more than one dimension")
    if not 1 <= first <= limit:
        raise ValueError(f"the {name} size {first} is not between 1 and {limit}")
    return int(first)
