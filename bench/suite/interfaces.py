"""The interfaces through which gpuclust is called."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from bench.suite.cases import identity
from gpuclust import accel

BLOCKS = 4


class Interface(NamedTuple):
    """Contexts for all libraries and for gpuclust alone, and input and result conversions."""

    context: Callable = contextlib.nullcontext
    gpuclust_context: Callable = contextlib.nullcontext
    prepare_input: Callable = identity
    fetch_result: Callable = identity
    min_runs: int = 1


@contextlib.contextmanager
def _install_accelerator():
    accel.install()
    try:
        yield
    finally:
        accel.uninstall()
    for calls in accel.calls():
        if calls.reason:
            print(f"{calls.name} fell back: {calls.reason}")


@contextlib.contextmanager
def _start_cluster():
    """Start two workers in this process, so that its CPU time includes theirs."""
    from dask.distributed import Client, LocalCluster

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    loopback |= {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "scheduler_kwargs": {"dashboard": False},
    }
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with LocalCluster(**workers, **loopback, silence_logs=50) as cluster, Client(cluster):
        yield


def _scatter_sample(sample):
    import dask.array as da
    from dask.distributed import wait

    def persist_blocks(X):
        array = da.from_array(X, chunks=(-(-len(X) // BLOCKS), -1)).persist()
        wait(array)
        return array

    return sample._replace(X=persist_blocks(sample.X), queries=persist_blocks(sample.queries))


def _compute_result(result):
    """Fetch `result`; otherwise the next run would find it cached on the workers."""
    import dask

    return dask.compute(result)


INTERFACES = {
    "direct": Interface(),
    "pipeline": Interface(),
    "accelerator": Interface(gpuclust_context=_install_accelerator),
    # The scheduler's own time varies by half from one run to the next.
    "dask": Interface(
        context=_start_cluster,
        prepare_input=_scatter_sample,
        fetch_result=_compute_result,
        min_runs=7,
    ),
}
