"""Times gpuclust alone on each job: pytest bench [-k NAME] [--benchmark-compare]."""

import pytest

from bench.data import load_dataset
from bench.jobs import load_jobs

JOBS = load_jobs()


@pytest.mark.parametrize("name", JOBS)
def test_speed(benchmark, name):
    job = JOBS[name]
    X, labels = load_dataset(job.data, job.rows)
    job.run_gpuclust(job.prepare(X[: job.warm_up_rows], "gpuclust"), {})
    X = job.prepare(X, "gpuclust")
    result = benchmark.pedantic(job.run_gpuclust, (X, {}), rounds=job.repeats)
    benchmark.extra_info.update(job.quality(X, labels, result))
    assert benchmark.extra_info
