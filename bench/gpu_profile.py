"""Profiles a call on a GPU: by kernel, and by Python function."""

import collections
import cProfile
import pstats
import time
from pathlib import Path
from unittest import mock

from gpuclust_kernels.backends.cuda import target
from gpuclust_kernels.runtime.kernel import TileKernel, TupleType

MIN_FRACTION_SHOWN = 0.01


def get_kernel_name(kernel, signature):
    if not isinstance(kernel, TileKernel):
        return kernel.function.__name__
    state = signature[-1].cls.__name__ if isinstance(signature[-1], TupleType) else "an array"
    return f"tile of {kernel.score.step.__name__} into {state}"


def time_kernels(function):
    """Return `{kernel: [milliseconds, launches]}` by CUDA events, the slowest kernel first."""
    from cupy import cuda

    events, original = collections.defaultdict(list), target.load_runner

    def load_timed_runner(kernel, signature):
        launch = original(kernel, signature)

        def launch_between_events(*arguments):
            start, stop = cuda.Event(), cuda.Event()
            start.record()
            launch(*arguments)
            stop.record()
            events[get_kernel_name(kernel, signature)].append((start, stop))

        return launch_between_events

    with mock.patch.object(target, "load_runner", load_timed_runner):
        function()
    cuda.runtime.deviceSynchronize()
    totals = {
        name: [round(sum(cuda.get_elapsed_time(*pair) for pair in pairs), 2), len(pairs)]
        for name, pairs in events.items()
    }
    return dict(sorted(totals.items(), key=lambda item: -item[1][0]))


def time_functions(function):
    """Return lines of cumulative ms, self ms, calls and name. Each call synchronizes the GPU."""
    from cupy.cuda.runtime import deviceSynchronize

    def read_synchronized_clock():
        deviceSynchronize()
        return time.perf_counter()

    profile = cProfile.Profile(read_synchronized_clock)
    profile.runcall(function)
    entries = sorted(pstats.Stats(profile).stats.items(), key=lambda item: -item[1][3])
    threshold = MIN_FRACTION_SHOWN * entries[0][1][3] / 2
    return [
        f"{cumulative * 1e3:8.1f} {exclusive * 1e3:8.1f} {calls:6}  {Path(path).stem}.{name}"
        for (path, _, name), (_, calls, exclusive, cumulative, _) in entries
        if cumulative > threshold and ("gpuclust/" in path or exclusive > threshold)
    ]
