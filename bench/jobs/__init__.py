"""The jobs of `bench.compare`. Each module here lists its jobs in `JOBS`."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Job:
    """One task on one data set.

    `run_gpuclust(X, peer_quality)` and each of `peers(X)` return a result, which `quality(X,
    labels, result)` scores. They import their library when called, each in a separate process.
    `prepare(X, library)` replaces `X` before the timing. Jobs with the same `headline` are one task
    on unrelated data sets, of which the lowest ratio is reported.
    """

    name: str
    data: str
    run_gpuclust: Callable
    peers: dict[str, Callable]
    quality: Callable
    target: float
    rows: int | None = None
    repeats: int = 3
    warm_up_rows: int = 12_000
    gpu_peers: dict[str, Callable] = dataclasses.field(default_factory=dict)
    headline: str | None = None
    prepare: Callable = lambda X, _library: X


def load_jobs():
    modules = [
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    ]
    return {job.name: job for module in modules for job in module.JOBS}
