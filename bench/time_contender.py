"""Times one library on one job, in this process, and prints the outcome as JSON."""

import json
import resource
import sys
import time
import warnings
from functools import partial

from bench.data import load_dataset
from bench.jobs import load_jobs

LONG_SECONDS = 6


def get_peak_gigabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def time_library(job, name, peer_quality):
    peers = job.peers | job.gpu_peers
    run = (
        peers[name]
        if name in peers
        else partial(lambda peer, X: job.run_gpuclust(X, peer), peer_quality)
    )
    X, labels = load_dataset(job.data, job.rows)
    run(job.prepare(X[: job.warm_up_rows], name))
    X, times = job.prepare(X, name), []
    # A short run may include compilation that the warm-up missed; a long one varies little.
    while not times or (len(times) < max(job.repeats, 2) and sum(times) < LONG_SECONDS):
        result = None
        start = time.perf_counter()
        result = run(X)
        times.append(time.perf_counter() - start)
    peak = get_peak_gigabytes()
    return {"seconds": min(times), "peak_gb": peak, "quality": job.quality(X, labels, result)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(time_library(load_jobs()[sys.argv[1]], sys.argv[2], json.loads(sys.argv[3]))))
