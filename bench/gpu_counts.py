"""Counts the GPU calls of small runs of the headline jobs: python -m bench.gpu_counts.

It runs on the tests' PTX emulator and fake CuPy, so it needs no GPU and gives no timings.
"""

import collections
import contextlib
from unittest import mock

import numpy as np

import gpuclust
from bench.gpu_jobs import HEADLINES
from bench.gpu_profile import get_kernel_name
from gpuclust_kernels.backends.cuda import target
from tests.support import fake_cupy, ptx_emulator
from tests.support.gpu_fixtures import EmulatedGpu, record_launches
from tests.support.ptx_emulator.no_driver import mock_driver

ROWS, STEPS = 700, 10
CAPABILITY = "90"
# Lowered, so that small inputs take the code paths of large ones.
THRESHOLDS = {
    "_solvers.kmeans.dense_dataset._MIN_PROBE_WORK": 0,
    "_search.exact.dispatch.MIN_ROWS_FOR_IVF": 100,
    "_search.exact.dispatch._MIN_QUERIES_FOR_IVF": 10,
    "_search.exact.dispatch._IVF_LIST_SIZE": 32,
    "_search.approximate.ivf_graph._LIST_SIZE": 20,
    "_search.approximate.ivf_graph.MIN_LISTS": 2,
    "manifold._tsne.estimator._MIN_APPROXIMATE_ROWS": 100,
}
COLUMNS = "Launches", "CuPy calls", "Allocations", "Syncs", "KiB up", "KiB down", "Peak KiB"


def make_rows(n_rows, n_features):
    """Return rows near an eight-dimensional nonlinear manifold."""
    random = np.random.default_rng(0)
    angles = random.normal(size=(n_rows, 8)) @ random.normal(size=(8, n_features))
    return np.sin(angles / 4).astype(np.float32)


def count_operations(job, rows, steps):
    counters, X = fake_cupy.counters, make_rows(rows, job.shape[1])
    counters.reset()
    before = counters.live_bytes
    with record_launches() as launches:
        job.run(X, steps)
    sizes = counters.uploads.bytes, counters.downloads.bytes, counters.peak_bytes - before
    calls = counters.launches, counters.operations, counters.allocations, counters.synchronizations
    return np.array([*calls, *np.divide(sizes, 1024)]), launches


def print_row(*values):
    texts = (value if isinstance(value, str) else f"{round(value, 1):,g}" for value in values)
    print("|", " | ".join(texts), "|", flush=True)


def print_heading(*values):
    print_row(*values)
    print("|---" * len(values) + "|")


def find_hot_kernels(launches):
    """Yield each tile, and each kernel that ran at every step, with a name."""
    times = collections.Counter((launch.kernel, launch.signature) for launch in launches)
    for launch in launches:
        if launch.name == "TileKernel":
            yield get_kernel_name(*launch[:2]), launch
        elif times[launch.kernel, launch.signature] >= 2 * STEPS:
            yield launch.name, launch


def main():
    hot = {}
    print_heading("Job", "Run", *COLUMNS)
    for job in (job for job in HEADLINES if job.target_seconds and job.shape[0] == 10**6):
        base, launches = count_operations(job, ROWS, STEPS)
        print_row(job.name, f"{ROWS} rows" + f", {STEPS} steps" * bool(job.steps), *base.round())
        print_row("", f"{2 * ROWS:,} rows", *count_operations(job, 2 * ROWS, STEPS)[0].round())
        if job.steps:
            longer, launches = count_operations(job, ROWS, 2 * STEPS)
            print_row("", "each further step", *((longer - base) / STEPS)[:-1], "")
        hot = dict(find_hot_kernels(launches)) | hot
    print()
    print_heading("Kernel", "Registers", "Shared bytes", "Stack bytes", "float64 instructions")
    for name, launch in hot.items():
        report = ptx_emulator.assemble_ptx(target.get_ptx(*launch[:2], CAPABILITY))
        shared_bytes = report.shared_bytes + target.get_dynamic_shared_bytes(
            launch.kernel, CAPABILITY
        )
        sizes = report.registers, shared_bytes, report.stack_bytes
        print_row(f"`{name}`", *sizes, report.float64_instructions)


@contextlib.contextmanager
def emulate_gpu():
    fake_cupy.machine.compute_capability = CAPABILITY
    mock_driver(divmod(int(CAPABILITY), 10))
    with contextlib.ExitStack() as stack:
        for name, value in THRESHOLDS.items():
            stack.enter_context(mock.patch(f"gpuclust.{name}", value))
        stack.enter_context(
            mock.patch.object(target.loader, "load_kernel", EmulatedGpu().load_kernel)
        )
        with fake_cupy.install_modules(), gpuclust.config_context(device="cuda"):
            yield


if __name__ == "__main__":
    with emulate_gpu():
        main()
