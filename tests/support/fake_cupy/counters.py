"""Counts of the device operations of the code under test."""

import weakref
from dataclasses import dataclass, field


@dataclass
class Transfers:
    count: int = 0
    bytes: int = 0
    largest: int = 0

    def record(self, size):
        self.count += 1
        self.bytes += size
        self.largest = max(self.largest, size)


@dataclass
class Counters:
    """Totals since the last `reset`. Every download is also a synchronization."""

    uploads: Transfers = field(default_factory=Transfers)
    downloads: Transfers = field(default_factory=Transfers)
    synchronizations: int = 0
    #: Launches of compiled kernels; CuPy's own functions count as `operations`.
    launches: int = 0
    operations: int = 0
    #: Floating-point scatter-adds, whose last bits differ from run to run on a GPU.
    unordered_sums: int = 0
    allocations: int = 0
    fft_plans: int = 0
    live_bytes: int = 0
    peak_bytes: int = 0

    def reset(self):
        vars(self).update(vars(Counters(live_bytes=self.live_bytes, peak_bytes=self.live_bytes)))


counters = Counters()
allocations = {}


def reset_allocations():
    """Stop counting arrays that earlier tests left for the garbage collector."""
    allocations.clear()
    counters.live_bytes = 0


def record_download(size):
    counters.downloads.record(size)
    counters.synchronizations += 1


def record_allocation(values, allocate):
    """Count the memory that a NumPy array views, once, until it is freed."""
    while hasattr(values.base, "nbytes") and hasattr(values.base, "base"):
        values = values.base
    key, size = id(values), values.nbytes
    if key in allocations or values.base is not None:
        return

    def release_allocation(_reference):
        del allocations[key]
        counters.live_bytes -= size

    pointer = allocate(size)
    allocations[key] = weakref.ref(values, release_allocation), pointer
    counters.allocations += 1
    counters.live_bytes += size
    counters.peak_bytes = max(counters.peak_bytes, counters.live_bytes)
